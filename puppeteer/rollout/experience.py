"""Whole episodes for the learner, sampled in groups.

The episodes of a group share a task and its conditions, so comparing them removes the noise of the task's difficulty.
Episodes that have acted alike are in the same state, which is stored and scored once, with a count: a group is a tree.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from puppeteer.rollout.play import play
from puppeteer.rollout.replay import Episodes, Replay
from puppeteer.rollout.reward import Reward
from puppeteer.router.policy.network import View
from puppeteer.router.workflows.pool.features import view

Chances = Callable[[View], np.ndarray]  # the policy: [decisions, actions], 0 where masked


@dataclass(frozen=True)
class Experience:
    """Distinct decisions, and what came of each action that was taken in them."""

    view: View
    chances: np.ndarray  # [decisions, actions]: of the policy that acted
    taken: np.ndarray  # [decisions, actions]: by how many episodes
    returns: np.ndarray  # [decisions, actions]: their mean reward from there to the end
    baseline: np.ndarray  # [decisions]: what the other episodes of the group lead one to expect
    episodes: int
    score: float  # the mean over the episodes
    cost: float
    tasks: float = math.inf  # how many the round's were drawn from
    states: Sequence[Episodes] = ()  # of the decisions, in batches, if they were played in a replay


@dataclass
class Trajectories:
    """Decisions as they are made, for episodes not played as a tree: live ones, and those with several paths."""

    policy: Chances
    rng: np.random.Generator
    decisions: list[tuple[np.ndarray, ...]] = field(default_factory=list)

    def choose(self, seen: View, episode: np.ndarray) -> np.ndarray:
        chances = self.policy(seen)
        taken = self.rng.multinomial(1, chances)
        self.decisions.append((*seen, chances, taken, episode))
        return taken.argmax(1)


def scored_episodes(
    decisions: Sequence[tuple[np.ndarray, ...]], returns: np.ndarray, score: np.ndarray, cost: np.ndarray
) -> Experience:
    """`returns`, `score` and `cost` are [groups, size]. An episode with NaN was dropped, and has no decisions."""
    context, rows, mask, chances, taken, episode = map(np.concatenate, zip(*decisions, strict=True))
    finished = ~np.isnan(returns)
    baseline = np.nansum(returns, 1) / np.maximum(finished.sum(1), 1)
    return Experience(
        View(context, rows, mask),
        chances,
        taken,
        taken * returns.ravel()[episode, None],
        baseline[episode // returns.shape[1]],
        int(finished.sum()),
        float(score[finished].mean()),
        float(cost[finished].mean()),
    )


def sample(
    replay: Replay, reward: Reward, policy: Chances, episodes: Episodes, size: int, rng: np.random.Generator
) -> Experience:
    return (sample_groups if replay.pool.paths == 1 else sample_paths)(replay, reward, policy, episodes, size, rng)


def sample_paths(
    replay: Replay, reward: Reward, policy: Chances, episodes: Episodes, size: int, rng: np.random.Generator
) -> Experience:
    """Like `sample_groups`, with parallel paths. Each path is credited with the vote's score and all paths' costs."""
    start = episodes.take(np.arange(len(episodes) * size) // size)
    start.origin = np.arange(len(start))
    made, states = Trajectories(policy, rng), []

    def act(running: Episodes, mask: np.ndarray) -> np.ndarray:
        states.append(running)
        return made.choose(view(replay.pool, replay.estimates, running)._replace(mask=mask), running.origin)

    outcomes = play(replay, act, start, replay.pool.paths)
    agent = replay.recorded.steps["agent"].to_numpy()[outcomes.rows]
    paid = replay.cost[outcomes.rows] * start.price[start.origin[:, None, None], agent]
    charges = reward.of_call(start.weight[:, None, None], paid, np.arange(replay.pool.steps) + 1).sum((1, 2))
    totals = (reward.of_stop(replay.merit[outcomes.returned]) + charges, outcomes.score, outcomes.cost)
    played = scored_episodes(made.decisions, *(total.reshape(-1, size) for total in totals))
    return replace(played, tasks=replay.training_tasks, states=states)


def sample_groups(
    replay: Replay, reward: Reward, policy: Chances, episodes: Episodes, size: int, rng: np.random.Generator
) -> Experience:
    """Play `size` episodes from each of the starting states."""
    agents, total = len(replay.pool.agents), len(episodes) * size
    count = np.full(len(episodes), size)
    levels, states, score, cost = [], [], 0.0, 0.0
    while len(episodes):
        states.append(episodes)
        seen = view(replay.pool, replay.estimates, episodes)
        offered = replay.next_rows(episodes)
        seen = seen._replace(mask=replay.recorded_only(seen.mask, offered))
        chances = policy(seen)
        taken = rng.multinomial(count, chances)
        returns = np.zeros(taken.shape)
        stopped, action = np.nonzero(taken[:, agents:])
        action += agents
        returned = replay.returned(episodes, stopped, action)
        returns[stopped, action] = reward.of_stop(replay.merit[returned])
        score += replay.score[returned] @ taken[stopped, action]
        parent, agent = np.nonzero(taken[:, :agents])
        episodes, count = episodes.take(parent), taken[parent, agent]
        paid = replay.call(episodes, agent, offered[parent, agent])
        returns[parent, agent] = reward.of_call(episodes.weight, paid, episodes.step)
        cost += paid @ count
        levels.append((seen, chances, taken, returns, parent, agent))

    values = [np.zeros(0)]
    for *_, taken, returns, parent, agent in reversed(levels):
        returns[parent, agent] += values[0]
        values.insert(0, np.einsum("da,da->d", taken, returns) / taken.sum(1))
    views, *columns = list(zip(*levels, strict=True))[:4]
    joined = View(*map(np.concatenate, zip(*views, strict=True)))
    chances, taken, returns = map(np.concatenate, columns)
    means = float(score / total), float(cost / total)
    baseline = np.concatenate(values)
    return Experience(joined, chances, taken, returns, baseline, total, *means, replay.training_tasks, states)
