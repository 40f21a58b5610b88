"""A recorded pool as arrays, through which a whole batch of episodes steps at once."""

from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from puppeteer.estimators.estimates import Readings
from puppeteer.estimators.hindsight import in_hindsight
from puppeteer.recording.replay import Recorded
from puppeteer.router.answers.extraction import signature
from puppeteer.router.policy.estimates import Estimates
from puppeteer.router.policy.network import Observation
from puppeteer.router.workflows.pool import state as rules
from puppeteer.router.workflows.pool.features import observe
from puppeteer.router.workflows.pool.state import Pool, State
from puppeteer.router.workflows.pool.workflow import PoolWorkflow

# A reader's step is found by a hash of its agent and of the steps that it read, newest first.
_SALTS = np.random.default_rng(0).integers(2**63, size=64, dtype=np.uint64) * np.uint64(2) + np.uint64(1)


@dataclass
class ReplayState(State):
    """The state, with what only a replay knows. No feature reads these."""

    origin: np.ndarray  # [episodes]: the place in the batch that it started in
    task: np.ndarray  # [episodes]
    row: np.ndarray  # [episodes, steps]: the recorded step; -1 for one not yet taken
    price: np.ndarray  # [episodes, agents]: relative to the recorded cost


class Replay:
    """Arrays over steps end with a blank entry, so that row -1 has no score, no cost and no answer."""

    def __init__(self, pool: Pool, estimates: Estimates, recorded: Recorded, readings: Readings) -> None:
        self.pool, self.estimates, self.recorded, self.readings = pool, estimates, recorded, readings
        steps = recorded.steps
        self.score = np.append(steps["score"].to_numpy(), 0)
        self.cost = np.append(steps["cost"].to_numpy() / pool.cost_unit, 0)
        sign = cache(partial(signature, kind=pool.extractor))
        self.signature = np.array([*map(sign, steps["answer"]), 0], np.uint64)

    @property
    def workflow(self) -> PoolWorkflow:
        return PoolWorkflow(self.pool, self.estimates)

    def tasks(self, *splits: str, covered: bool = False) -> np.ndarray:
        """The tasks of some splits; with `covered`, only those for which every step that can occur is recorded."""
        tasks = self.recorded.tasks
        return np.flatnonzero(tasks["split"].is_in(splits) & (tasks["covered"] | (not covered)))

    def start(
        self,
        tasks: np.ndarray,
        weight: float | np.ndarray,
        budget: float | np.ndarray = np.inf,
        available: bool | np.ndarray = True,
        price: float | np.ndarray = 1.0,
        decline: bool | np.ndarray = False,
    ) -> ReplayState:
        prior, cost = self.readings.prior[tasks], self.readings.cost[tasks] * price
        state = rules.start(self.pool, prior, cost, weight, budget, available, decline)
        origin, prices = np.arange(len(tasks)), np.full(prior.shape, price)
        return ReplayState(**vars(state), origin=origin, task=tasks, row=state.agent.copy(), price=prices)

    def observe(self, episodes: ReplayState) -> tuple[Observation, np.ndarray]:
        """What the policy observes, without the calls that the recording misses; and `next_rows`."""
        obs, rows = observe(self.pool, self.estimates, episodes), self.next_rows(episodes)
        return obs._replace(mask=self.recorded_only(obs.mask, rows)), rows

    def next_rows(self, episodes: ReplayState) -> np.ndarray:
        """[episodes, agents]: the recorded step that each call would give, or -1 for a miss."""
        rows = self.first[episodes.task[:, None], np.arange(len(self.pool.agents)), episodes.made]
        if self.pool.has_readers:
            keys, found = self._read
            for agent in np.flatnonzero(self.pool.readers):
                read = rules.was_read(self.pool, episodes, np.full(len(episodes), self.pool.reads_latest[agent]))
                age = read[:, ::-1].cumsum(1)[:, ::-1]
                key = (_mixed((episodes.row + 1) * read) * _SALTS[age]).sum(1) + np.uint64(agent)
                at = np.searchsorted(keys[:-1], key)
                rows[:, agent] = np.where(keys[at] == key, found[at], -1)
        return rows

    def recorded_only(self, mask: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The mask without the calls that the recording misses."""
        mask = mask.copy()
        mask[:, : rows.shape[1]] &= rows >= 0
        mask[:, -1] |= ~mask.any(1)
        return mask

    def call(self, episodes: ReplayState, agent: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Step every episode in place, and return what each call cost."""
        each = np.arange(len(episodes))
        cost = self.cost[row] * episodes.price[each, agent]
        episodes.row[each, episodes.step] = row
        skill, evidence = self.estimates.skill[agent], self.readings.evidence[row]
        rules.add_reply(self.pool, episodes, agent, self.signature[row], skill, evidence, cost)
        return cost

    def returned(self, episodes: ReplayState, index: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The step whose answer a stop `action` returns in the episodes at `index`, or -1 for none."""
        step = action - len(self.pool.agents)
        return np.where(step < self.pool.steps, episodes.row[index, step % self.pool.steps], -1)

    @cached_property
    def training_tasks(self) -> np.ndarray:
        return self.tasks("train")

    @cached_property
    def training_score(self) -> np.ndarray:
        """The score that training rewards: see hindsight.py. Nothing is ever measured by it."""
        return np.append(in_hindsight(self.pool, self.estimates, self.recorded, self.readings, self.signature), 0)

    @cached_property
    def first(self) -> np.ndarray:
        """[tasks, agents, samples + 1]: the steps that read the task alone."""
        task, agent, sample = (self.recorded.steps[column].to_numpy() for column in ("task", "agent", "sample"))
        samples = min(max(self.pool.calls), self.pool.steps)
        rows = np.flatnonzero(~self.pool.readers[agent] & (sample < samples))
        first = np.full((len(self.recorded.tasks), len(self.pool.agents), samples + 1), -1, np.int32)
        first[task[rows], agent[rows], sample[rows]] = rows
        return first

    @cached_property
    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        steps = self.recorded.steps
        rows = np.flatnonzero(self.pool.readers[steps["agent"].to_numpy()])
        read = steps["read"].gather(rows)
        keys = steps["agent"].to_numpy()[rows].astype(np.uint64)
        for age in range(1, self.pool.last_k + 1):
            keys += _mixed(read.list.get(-age, null_on_oob=True).fill_null(-1).to_numpy() + 1) * _SALTS[age]
        order = np.argsort(keys)
        return np.append(keys[order], np.uint64(0)), np.append(rows[order], -1)


def _mixed(values: np.ndarray) -> np.ndarray:
    spread = values.astype(np.uint64) * _SALTS[0]
    return spread ^ (spread >> np.uint64(31))
