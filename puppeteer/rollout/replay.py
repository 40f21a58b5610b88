"""A recorded pool as arrays, through which a whole batch of episodes steps at once."""

from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import repeat

import numpy as np

from puppeteer.estimators.cut_offs import capped_cost, token_columns
from puppeteer.estimators.estimates import Readings
from puppeteer.estimators.hindsight import in_hindsight
from puppeteer.estimators.verdicts import verdict_rows
from puppeteer.recording.replay import Recorded
from puppeteer.router.answers.extraction import unfitting
from puppeteer.router.answers.structured import answer_fits
from puppeteer.router.policy.estimates import Estimates
from puppeteer.router.policy.network import Observation
from puppeteer.router.workflows.pool.features import observe
from puppeteer.router.workflows.pool.pool import Pool
from puppeteer.router.workflows.pool.state import State, logged_reads, start, step_bits, was_read
from puppeteer.router.workflows.pool.transition import Results, advance
from puppeteer.router.workflows.pool.workflow import PoolWorkflow

# A reader's step is found by a hash of its agent and of the steps that it read, newest first.
_SALTS = np.random.default_rng(0).integers(2**63, size=64, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
_PRIMES = (1009, 1013, 1019, 1021, 1031, 1033, 1039, 1049, 1051, 1061, 1063, 1069, 1087, 1091, 1093, 1097)


@dataclass
class ReplayState(State):
    """The state, with what only a replay knows. No feature reads these."""

    origin: np.ndarray  # [episodes]: the place in the batch that it started in
    task: np.ndarray  # [episodes]
    row: np.ndarray  # [episodes, steps]: the recorded step; -1 for one not yet taken
    price: np.ndarray  # [episodes, agents]: relative to the recorded cost
    order: np.ndarray  # [episodes, 2]: an agent's nth call gets the sample at the first, plus n times the second


class Replay:
    """Arrays over steps end with a blank entry, so that row -1 has no score, no cost and no answer."""

    def __init__(self, pool: Pool, estimates: Estimates, recorded: Recorded, readings: Readings) -> None:
        self.pool, self.estimates, self.recorded, self.readings = pool, estimates, recorded, readings
        steps = recorded.steps
        self.agent = np.append(steps["agent"].to_numpy(), -1)
        self.score = np.append(steps["score"].to_numpy(), 0)
        self.cost = np.append(steps["cost"].to_numpy() / pool.cost_unit, 0)
        self._seconds = np.append(steps["seconds"].to_numpy(), 0)
        self.verdict = np.append(steps["verdict"].fill_null(0.5).to_numpy(), 0.5)  # an unreadable one says nothing
        tokens, price = token_columns(recorded)
        self.tokens, self._token_price = np.append(tokens, np.nan), np.append(price / pool.cost_unit, 0)
        questions = recorded.tasks["question"].gather(steps["task"]) if pool.key_words else repeat("")
        self.signature = np.array([*map(cache(pool.signature), steps["answer"], questions), 0], np.uint64)
        for row, (task, *reply) in enumerate(steps.select("task", "text", "answer").rows() if pool.checks_fit else ()):
            if not answer_fits(recorded.requests.get(task, ""), *reply):
                self.signature[row] = unfitting(int(self.signature[row]))
        self._able = np.ones((len(recorded.tasks), len(pool.agents)), bool)
        for task, question in recorded.requests.items():
            self._able[task] = pool.able(question.needs)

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
        cut_offs: bool | np.ndarray = True,
    ) -> ReplayState:
        """A caller that honours no cut-off is taken to count no tokens either."""
        pool, count = self.pool, len(tasks)
        prices = np.full((count, len(pool.agents)), price)
        prior, cost = self.estimates.of_options(pool, self.readings.prior[tasks], self.readings.cost[tasks])
        available = self._able[tasks] & available if self.recorded.requests else available
        state = start(pool, prior, cost * prices[:, pool.option_agent], weight, budget, available, decline, cut_offs)
        state.may_cut &= self._can_cut
        order = np.tile([0, 1], (count, 1))
        return ReplayState(
            **vars(state), origin=np.arange(count), task=tasks, row=state.agent.copy(), price=prices, order=order
        )

    def shuffle_samples(self, episodes: ReplayState, rng: np.random.Generator) -> None:
        """Have each episode meet an agent's samples in an order of its own, since any order was as likely."""
        if max(self.pool.calls[agent] for agent in self.pool.answerers) > 1:
            whole = self._covered[episodes.task]
            episodes.order[whole, 0] = rng.integers(2**20, size=whole.sum())
            episodes.order[whole, 1] = rng.choice(_PRIMES, whole.sum())

    def observe(self, episodes: ReplayState) -> tuple[Observation, np.ndarray]:
        """What the policy observes, without the calls that the recording misses; and `next_rows`."""
        obs, rows = observe(self.pool, self.estimates, episodes), self.next_rows(episodes)
        return obs._replace(mask=self.recorded_only(obs.mask, rows)), rows

    def next_rows(self, episodes: ReplayState) -> np.ndarray:
        """[episodes, options]: the recorded step that each call would give, or -1 for a miss."""
        pool, sample = self.pool, episodes.made
        if self.first.shape[2] > 1:
            sample = (episodes.order[:, :1] + sample * episodes.order[:, 1:]) % pool.call_limits
        rows = self.first[
            episodes.task[:, None], np.arange(len(pool.agents)), np.minimum(sample, self.first.shape[2] - 1)
        ]
        for agent in pool.revisers:
            if pool.reads[agent] == "logged":
                bits, again = logged_reads(pool, episodes, agent)
                read, age = bits[:, None] & step_bits(pool) != 0, np.ones(1, int)
            else:
                read, again = (
                    was_read(pool, episodes, np.full(len(episodes), pool.reads_latest[agent])),
                    np.zeros(1, int),
                )
                age = read[:, ::-1].cumsum(1)[:, ::-1]
            keys, found = self._read
            key = (_mixed((episodes.row + 1) * read) * _SALTS[age]).sum(1) + np.uint64(agent)
            at = np.minimum(np.searchsorted(keys[:-1], key) + np.maximum(again, 0), len(keys) - 1)
            rows[:, agent] = np.where(keys[at] == key, found[at], -1)
        if len(pool.options) > len(pool.agents):
            rows = rows[:, pool.option_agent]
        if pool.checkers:
            drafts = np.where(episodes.target >= 0, np.take_along_axis(episodes.row, episodes.target, 1), -1)
            rows[:, pool.checks] = self._verdicts[drafts, np.arange(len(pool.checks)) % len(pool.checkers)]
        return rows

    def recorded_only(self, mask: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The mask without the calls that the recording misses."""
        mask = mask.copy()
        mask[:, : rows.shape[1]] &= rows >= 0
        mask[:, -1] |= ~mask.any(1)
        return mask

    def call(self, episodes: ReplayState, option: np.ndarray, row: np.ndarray) -> np.ndarray:
        """Step every episode in place, and return what each call cost."""
        pool, each = self.pool, np.arange(len(episodes))
        agent, tokens, evidence = pool.option_agent[option], self.tokens[row], self.readings.evidence[row]
        cost, cut = (
            self.cost_of(row, pool.option_cap[option]) * episodes.price[each, agent],
            tokens > pool.option_cap[option],
        )
        evidence = self.estimates.with_tokens(evidence, agent, np.where(episodes.may_cut.any(1), tokens, np.nan))
        replying = np.flatnonzero(pool.option_check[option] < 0) if pool.checkers else each
        episodes.row[replying, episodes.step[replying]] = row[replying]
        advance(
            pool,
            self.estimates,
            episodes,
            Results(option, cost, self.signature[row] * ~cut, evidence, cut, self.verdict[row]),
        )
        return cost

    def cost_of(self, row: np.ndarray, cap: np.ndarray) -> np.ndarray:
        """Of recorded steps under these caps, at the recorded prices."""
        if not self.pool.cut_offs:
            return self.cost[row]
        return capped_cost(self.cost[row], self.tokens[row], self._token_price[row], cap)

    def seconds_of(self, row: np.ndarray, option: np.ndarray) -> np.ndarray:
        """Likewise; NaN where a step was not timed. A cut-off call takes its share of the whole call's time."""
        return self._seconds[row] * np.fmin(self.pool.option_cap[option] / self.tokens[row].clip(1), 1)

    def returned(self, episodes: ReplayState, index: np.ndarray, action: np.ndarray) -> np.ndarray:
        """The step whose answer a stop `action` returns in the episodes at `index`, or -1 for none."""
        step = action - len(self.pool.options)
        return np.where(step < self.pool.steps, episodes.row[index, step % self.pool.steps], -1)

    @cached_property
    def training_tasks(self) -> np.ndarray:
        return self.tasks("train")

    @cached_property
    def training_score(self) -> np.ndarray:
        """The score that training rewards: see hindsight.py. Nothing is ever measured by it."""
        evidence = self.estimates.with_tokens(self.readings.evidence, self.agent[:-1], self.tokens[:-1])
        readings = replace(self.readings, evidence=evidence)
        return np.append(in_hindsight(self.pool, self.estimates, self.recorded, readings, self.signature), 0)

    @cached_property
    def first(self) -> np.ndarray:
        """[tasks, agents, samples]: the steps that read the task alone, or -1."""
        task, agent, sample = (self.recorded.steps[column].to_numpy() for column in ("task", "agent", "sample"))
        samples = max(calls for calls, reader in zip(self.pool.calls, self.pool.readers, strict=True) if not reader)
        rows = np.flatnonzero(~self.pool.readers[agent] & (sample < samples))
        first = np.full((len(self.recorded.tasks), len(self.pool.agents), samples), -1, np.int32)
        first[task[rows], agent[rows], sample[rows]] = rows
        return first

    @cached_property
    def _can_cut(self) -> np.ndarray:
        """[agents]. A router may be played on a recording without the token counts or the prices that a cap needs."""
        agents, saves = len(self.pool.agents), (self.tokens * self._token_price > 0)[:-1]
        known = np.bincount(self.agent[:-1], saves, agents) >= 0.9 * np.bincount(self.agent[:-1], minlength=agents)
        return known | ~np.isin(np.arange(agents), self.pool.option_agent[self.pool.capped])

    @cached_property
    def _covered(self) -> np.ndarray:
        return self.recorded.tasks["covered"].to_numpy()

    @cached_property
    def _verdicts(self) -> np.ndarray:
        return verdict_rows(self.pool, self.recorded)

    @cached_property
    def _read(self) -> tuple[np.ndarray, np.ndarray]:
        """The revisers' steps, sorted by their keys. Steps with the same key are further samples."""
        rows = np.flatnonzero(np.isin(self.agent, self.pool.revisers))
        read, keys = self.recorded.steps["read"].gather(rows), self.agent[rows].astype(np.uint64)
        logged = np.array(self.pool.reads)[self.agent[rows]] == "logged"  # these are found whatever the order
        for age in range(1, read.list.len().to_numpy().max(initial=0) + 1):
            earlier = read.list.get(-age, null_on_oob=True).fill_null(-1).to_numpy() + 1
            keys += _mixed(earlier) * _SALTS[np.where(logged, 1, min(age, len(_SALTS) - 1))]
        order = np.argsort(keys, stable=True)
        return np.append(keys[order], np.uint64(0)), np.append(rows[order], -1)


def _mixed(values: np.ndarray) -> np.ndarray:
    spread = values.astype(np.uint64) * _SALTS[0]
    return spread ^ (spread >> np.uint64(31))
