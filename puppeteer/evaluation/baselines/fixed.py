"""Policies that learn nothing by reinforcement. They act through the same masks and pay the same costs as a router."""

import numpy as np

from puppeteer.rollout.play import Policy
from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.router.policy.network import best_action
from puppeteer.router.workflows.pool.cascade import or_fallback
from puppeteer.router.workflows.pool.state import State, stop_with


def random_policy(seed: int) -> Policy:
    """Takes any legal action, but stops without an answer only when it must."""
    rng = np.random.default_rng(seed)

    def act(state: State, mask: np.ndarray) -> np.ndarray:
        luck = rng.random(mask.shape)
        luck[:, -1] = -1
        return best_action(luck, mask)

    return act


class Oracle:
    """Knows every score, and takes the cheapest way to the best step. No real policy can do this."""

    def __init__(self, replay: Replay, tasks: np.ndarray, decline: bool = False) -> None:
        self.replay, self.decline, steps = replay, decline, replay.recorded.steps
        task, self.agent, sample = (steps[column].to_numpy() for column in ("task", "agent", "sample"))
        self.rows = np.flatnonzero(
            np.isin(task, tasks) & (sample < replay.pool.steps) & np.isin(self.agent, replay.pool.answerers)
        )
        self.task = task[self.rows]

        def way_to(row: int) -> list[int]:
            reads = replay.pool.reads[self.agent[row]]
            if reads == "task":
                return list(replay.first[task[row], self.agent[row], : sample[row] + 1])
            read = steps["read"][int(row)].to_list()
            return [*dict.fromkeys(step for one in read for step in (way_to(one) if reads != "steps" else [one])), row]

        self.ways = np.full((len(self.rows), replay.pool.steps + 1), -1)  # the steps that lead to each row
        self.ways[:, 0] = self.rows
        for index in np.flatnonzero(replay.pool.readers[self.agent[self.rows]] | (sample[self.rows] > 0)):
            way = way_to(self.rows[index])[: replay.pool.steps]
            self.ways[index, : len(way)] = way

    def at(self, weight: float) -> Policy:
        replay = self.replay
        score = replay.score[self.rows] * (replay.signature[self.rows] != 0)
        worth = score - weight * replay.cost[self.ways].sum(1)
        order = np.argsort(worth)
        order = order[worth[order] > 0] if self.decline else order
        plans = np.full((len(replay.recorded.tasks), self.ways.shape[1]), -1)
        plans[self.task[order]] = self.ways[order]  # the best of a task is written last

        def act(episodes: ReplayState, mask: np.ndarray) -> np.ndarray:
            each, row = np.arange(len(episodes)), plans[episodes.task, episodes.step]
            stop = stop_with(replay.pool, episodes.slot[each, episodes.step - 1])
            action = np.where((row >= 0) & mask[each, self.agent[row]], self.agent[row], stop)
            return or_fallback(replay.pool, episodes, mask, action)

        return act
