"""The state of a batch of a pool's episodes, and how a call changes it.

Training, replay, live runs and shipped routers all go through this code, some with a batch of one.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np

from ...answers.key_words import keys_agree
from .pool import TARGETS, Pool

# What a reply adds to the tally of its answer. An echo is agreement that was not independent: the agent had read the
# answer, or had given it before.
VOTE = ("count", "skill", "prior", "evidence", "reader", "echo")


@dataclass
class State:
    """It holds no text, no score and no gold answer. Costs are in cost units. A step is a reply; a verdict is not."""

    weight: np.ndarray  # [episodes]
    budget: np.ndarray  # [episodes]: what is left; inf with no limit
    may_decline: np.ndarray  # [episodes]
    available: np.ndarray  # [episodes, agents]
    may_cut: np.ndarray  # [episodes, agents]: whether the caller will honour a cut-off
    prior: np.ndarray  # [episodes, options]: the logit of a right answer, from the question alone
    cost: np.ndarray  # [episodes, options]: the estimate for a call
    made: np.ndarray  # [episodes, agents]: calls so far
    step: np.ndarray  # [episodes]: replies so far
    cut: np.ndarray  # [episodes]: how many of those hit their cut-off
    checks: np.ndarray  # [episodes]: verdicts so far
    draft: np.ndarray  # [episodes]: the latest step that gave an answer, or -1
    agent: np.ndarray  # [episodes, steps]: -1 for a step not yet taken
    level: np.ndarray  # [episodes, steps]: the length of the chain of readers that ends here
    read: np.ndarray  # [episodes, steps]: a bit for each step that this one read, where it read as it was logged
    signature: np.ndarray  # [episodes, steps]: 0 for no answer
    slot: np.ndarray  # [episodes, steps]: the step that first gave this step's answer; -1 for no answer
    vote: np.ndarray  # [episodes, steps, VOTE]: zeros for no answer
    # Only a pool with checkers has room in these.
    verdict: np.ndarray  # [episodes, steps, checkers]: from -1 for wrong to 1 for right; NaN where there is none
    belief: np.ndarray  # [episodes, steps]: see belief.py
    target: np.ndarray  # [episodes, checks]: the step that each of `pool.checks` would read, or -1

    def __len__(self) -> int:
        return len(self.step)

    def take(self, episodes: np.ndarray) -> Self:
        """A copy of some episodes, by their indices, which may repeat."""
        return type(self)(*(array.take(episodes, 0) for array in vars(self).values()))

    def put(self, episodes: np.ndarray, other: Self) -> None:
        """Replace some episodes, in place, with those of another batch."""
        for array, values in zip(vars(self).values(), vars(other).values(), strict=True):
            array[episodes] = values

    def only(self, episode: int) -> Self:
        """A batch of one that shares these arrays."""
        return type(self)(*[array[episode : episode + 1] for array in vars(self).values()])

    @classmethod
    def joined(cls, batches: Iterable[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(batch).values() for batch in batches), strict=True)))


def start(
    pool: Pool,
    prior: np.ndarray,
    cost: np.ndarray,
    weight: float | np.ndarray,
    budget: float | np.ndarray = np.inf,
    available: bool | np.ndarray = True,
    decline: bool | np.ndarray = False,
    cut_offs: bool | np.ndarray = True,
) -> State:
    episodes, checked = len(prior), pool.steps if pool.checkers else 0
    history, by_agent = (episodes, pool.steps), (episodes, len(pool.agents))
    return State(
        np.full(episodes, weight, np.float32),
        np.full(episodes, budget, np.float64),
        np.full(episodes, decline, bool),
        np.full(by_agent, available, bool),
        np.full(by_agent, cut_offs, bool),
        prior.astype(np.float32),
        cost.astype(np.float32),
        made=np.zeros(by_agent, np.int8),
        step=np.zeros(episodes, np.intp),
        cut=np.zeros(episodes, np.int8),
        checks=np.zeros(episodes, np.intp),
        draft=np.full(episodes, -1),
        agent=np.full(history, -1),
        level=np.zeros(history, np.int8),
        read=np.zeros((episodes, pool.steps if pool.logged else 0), np.uint64),
        signature=np.zeros(history, np.uint64),
        slot=np.full(history, -1),
        vote=np.zeros((*history, len(VOTE)), np.float32),
        verdict=np.full((episodes, checked, len(pool.checkers)), np.nan, np.float32),
        belief=np.zeros((episodes, checked), np.float32),
        target=np.full((episodes, len(TARGETS) * len(pool.checkers)), -1),
    )


def add_reply(
    pool: Pool, state: State, agent: np.ndarray, signature: np.ndarray, skill: np.ndarray, evidence: np.ndarray
) -> None:
    """Add one reply to every episode, in place. Each argument after the state is [episodes]."""
    each, step = np.arange(len(state)), state.step
    answered, reader = signature != 0, pool.readers[agent]
    if pool.revisers:
        read = (state.level * was_read(pool, state, pool.reads_latest[agent])).max(1)
        state.level[each, step] = reader * (read + 1)
        for logged, *_ in pool.logged:
            if logged in pool.revisers and (own := agent == logged).any():
                state.read[own, step[own]] = logged_reads(pool, state, logged)[0][own]
    echo = agree(pool, state.signature, signature[:, None]) & ((state.agent == agent[:, None]) | reader[:, None])
    vote = np.array([answered, skill, state.prior[each, agent], evidence, reader, echo.any(1)], np.float32)
    state.vote[each, step] = (vote * answered).T
    state.agent[each, step] = agent
    state.signature[each, step] = signature
    # Similar texts vote together, but each can be returned: a revision may differ from its draft in one sign.
    first = step if pool.tolerance else (state.signature == signature[:, None]).argmax(1)
    state.slot[each, step] = np.where(answered, first, -1)
    state.draft = np.where(answered, step, state.draft)
    state.step = step + 1


def agree(pool: Pool, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether signatures stand for the same answer. A missing answer agrees with nothing."""
    if pool.key_words:
        return keys_agree(first, second)
    if pool.tolerance:
        return (np.bitwise_count(first ^ second) <= pool.tolerance) & (first != 0) & (second != 0)
    return (first == second) & (second != 0)


def was_read(pool: Pool, state: State, latest: np.ndarray) -> np.ndarray:
    """[episodes, steps]: what a reader called now would read: the draft where `latest`, else the last k steps."""
    steps = np.arange(pool.steps)
    age = state.step[:, None] - steps
    return (age > 0) & (age <= pool.last_k) & (~latest[:, None] | (steps == state.draft[:, None]))


def logged_reads(pool: Pool, state: State, agent: int) -> tuple[np.ndarray, np.ndarray]:
    """What an imported agent called now would read, as a bit for each step; and which sample of that it would give.

    It reads the latest replies of the kinds that it was logged with, and whatever those had read of the other kinds.
    The sample is -1 where a reply is lacking, or where the agent has read the same ones as often as it can.
    """
    inputs, repeats = next(rest for logged, *rest in pool.logged if logged == agent)
    bits, chosen, whole = step_bits(pool), np.zeros(state.agent.shape, bool), np.ones(len(state), bool)
    for agents, count in inputs:  # type: ignore[attr-defined]
        fitting = np.isin(state.agent, agents)
        inherited = fitting & (np.bitwise_or.reduce(state.read * chosen, 1)[:, None] & bits != 0)
        free = fitting & ~inherited
        own = inherited | (free & (free[:, ::-1].cumsum(1)[:, ::-1] <= count - inherited.sum(1, keepdims=True)))
        chosen, whole = chosen | own, whole & (own.sum(1) == count)
    read = (bits * chosen).sum(1, dtype=np.uint64)
    sample = ((state.agent == agent) & (state.read == read[:, None])).sum(1)
    return read, np.where(whole & (sample < repeats), sample, -1)


def step_bits(pool: Pool) -> np.ndarray:
    return np.uint64(1) << np.arange(pool.steps, dtype=np.uint64)


def stop_with(pool: Pool, slot: np.ndarray) -> np.ndarray:
    """The action that returns the answer in `slot`, or no answer for -1."""
    return len(pool.options) + slot % (pool.steps + 1)
