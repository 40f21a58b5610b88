"""The pool workflow: its actions, the state of a batch of episodes, how a reply changes it, and what is legal.

Training, replay, live runs and shipped routers all go through this code, some with a batch of one.

Actions are numbered: call each agent; then stop with the answer of each step; then stop with none.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from ...answers.extraction import tolerance
from ...errors import PuppeteerError
from ...storage import stored_fields

# What a step adds to the tally of its answer. An echo is agreement that was not independent: the agent had read the
# answer, or had given it before.
VOTE = ("count", "skill", "prior", "evidence", "reader", "echo")


@dataclass(frozen=True)
class Pool:
    """All that a router knows of its agents, beside its estimates."""

    agents: tuple[str, ...]
    reads: tuple[str, ...]  # task, latest or steps
    calls: tuple[int, ...]  # per episode
    max_steps: int = 6
    last_k: int = 5
    depth: int = 1  # of a chain of agents that read one another
    cost_unit: float = 1.0  # in the prices' unit
    extractor: str | None = None
    given_by: tuple[str, ...] = ()  # agents whose answers the extractor cannot read from the reply
    paths: int = 1  # in parallel; see paths.py

    def stored(self) -> dict[str, Any]:
        return stored_fields(self)

    def index(self, agent: str) -> int:
        if agent not in self.agents:
            raise PuppeteerError(f'the router knows no agent "{agent}"; its agents are {", ".join(self.agents)}')
        return self.agents.index(agent)

    def without(self, unavailable: Iterable[str]) -> np.ndarray:
        """[agents]: which are available."""
        available = np.ones(len(self.agents), bool)
        for agent in [unavailable] if isinstance(unavailable, str) else unavailable:
            available[self.index(agent)] = False
        return available

    @cached_property
    def steps(self) -> int:
        """The most calls that an episode can hold."""
        return min(self.max_steps, sum(self.calls))

    @cached_property
    def actions(self) -> tuple[str, ...]:
        answers = (f"answer of step {step + 1}" for step in range(self.steps))
        return (*(f"call {agent}" for agent in self.agents), *answers, "no answer")

    @cached_property
    def call_limits(self) -> np.ndarray:
        return np.array(self.calls)

    @cached_property
    def readers(self) -> np.ndarray:
        return np.array(self.reads) != "task"

    @cached_property
    def reads_latest(self) -> np.ndarray:
        return np.array(self.reads) == "latest"

    @cached_property
    def has_readers(self) -> bool:
        return bool(self.readers.any())

    @cached_property
    def tolerance(self) -> int:
        return tolerance(self.extractor)


@dataclass
class State:
    """A batch of episodes. It holds no text, no score and no gold answer. Costs are in cost units."""

    weight: np.ndarray  # [episodes]
    budget: np.ndarray  # [episodes]: what is left; inf with no limit
    may_decline: np.ndarray  # [episodes]
    available: np.ndarray  # [episodes, agents]
    prior: np.ndarray  # [episodes, agents]: the logit of being right, from the question alone
    cost: np.ndarray  # [episodes, agents]: the estimate for a call
    made: np.ndarray  # [episodes, agents]: calls so far
    step: np.ndarray  # [episodes]: calls so far
    draft: np.ndarray  # [episodes]: the latest step that gave an answer, or -1
    agent: np.ndarray  # [episodes, steps]: -1 for a step not yet taken
    level: np.ndarray  # [episodes, steps]: the length of the chain of readers that ends here
    signature: np.ndarray  # [episodes, steps]: 0 for no answer
    slot: np.ndarray  # [episodes, steps]: the step that first gave this step's answer; -1 for no answer
    vote: np.ndarray  # [episodes, steps, VOTE]: zeros for no answer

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
) -> State:
    episodes, history = len(prior), (len(prior), pool.steps)
    return State(
        np.full(episodes, weight, np.float32),
        np.full(episodes, budget, np.float64),
        np.full(episodes, decline, bool),
        np.full(prior.shape, available, bool),
        prior.astype(np.float32),
        cost.astype(np.float32),
        made=np.zeros(prior.shape, np.int8),
        step=np.zeros(episodes, np.intp),
        draft=np.full(episodes, -1),
        agent=np.full(history, -1),
        level=np.zeros(history, np.int8),
        signature=np.zeros(history, np.uint64),
        slot=np.full(history, -1),
        vote=np.zeros((*history, len(VOTE)), np.float32),
    )


def add_reply(
    pool: Pool,
    state: State,
    agent: np.ndarray,
    signature: np.ndarray,
    skill: np.ndarray,
    evidence: np.ndarray,
    cost: np.ndarray,
) -> None:
    """Add one reply to every episode, in place. Each argument after the state is [episodes]."""
    each, step = np.arange(len(state)), state.step
    answered, reader = signature != 0, pool.readers[agent]
    if pool.has_readers:
        read = (state.level * was_read(pool, state, pool.reads_latest[agent])).max(1)
        state.level[each, step] = reader * (read + 1)
    echo = agree(pool, state.signature, signature[:, None]) & ((state.agent == agent[:, None]) | reader[:, None])
    vote = np.array([answered, skill, state.prior[each, agent], evidence, reader, echo.any(1)], np.float32)
    state.vote[each, step] = (vote * answered).T
    state.agent[each, step] = agent
    state.signature[each, step] = signature
    # Similar texts vote together, but each can be returned: a revision may differ from its draft in one sign.
    first = step if pool.tolerance else (state.signature == signature[:, None]).argmax(1)
    state.slot[each, step] = np.where(answered, first, -1)
    state.draft = np.where(answered, step, state.draft)
    state.made[each, agent] += 1
    state.budget = np.maximum(state.budget - cost, 0)
    state.step = step + 1


def agree(pool: Pool, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether signatures stand for the same answer. A missing answer agrees with nothing."""
    if pool.tolerance:
        return (np.bitwise_count(first ^ second) <= pool.tolerance) & (first != 0) & (second != 0)
    return (first == second) & (second != 0)


def was_read(pool: Pool, state: State, latest: np.ndarray) -> np.ndarray:
    """[episodes, steps]: what a reader called now would read: the draft where `latest`, else the last k steps."""
    steps = np.arange(pool.steps)
    age = state.step[:, None] - steps
    return (age > 0) & (age <= pool.last_k) & (~latest[:, None] | (steps == state.draft[:, None]))


def barred(pool: Pool, state: State) -> dict[str, np.ndarray]:
    """For each reason not to call an agent, where it holds: arrays that broadcast to [episodes, agents]."""
    reasons = {
        "unavailable": ~state.available,
        "out of calls": state.made >= pool.call_limits,
        "step limit": state.step[:, None] >= pool.steps,
        # The margin is for rounding: a budget of exactly one call's cost buys that call.
        "over budget": state.cost * (1 - 1e-5) > state.budget[:, None],
    }
    if pool.has_readers:
        draft = (was_read(pool, state, np.ones(len(state), bool)) & (state.level < pool.depth)).any(1)
        # An agent that has read this draft, and gave no answer, would be sent the same request again.
        since = np.where(np.arange(pool.steps) > state.draft[:, None], state.agent, -1)
        fresh = (since[:, :, None] != np.arange(len(pool.agents))).all(1)
        steps = (state.step > 0) & (state.step <= pool.depth)
        reasons["nothing to read"] = pool.readers & ~np.where(pool.reads_latest, draft[:, None] & fresh, steps[:, None])
    return reasons


def legal(pool: Pool, state: State) -> np.ndarray:
    """[episodes, actions]. Some action is always legal.

    Unless it may decline, an episode can stop with no answer only if it has none, and has a reply or can call no one.
    """
    agents = len(pool.agents)
    mask = np.empty((len(state), len(pool.actions)), bool)
    calls, *others = barred(pool, state).values()
    for reason in others:
        calls = calls | reason
    mask[:, :agents] = ~calls
    mask[:, agents:-1] = state.slot == np.arange(pool.steps)
    mask[:, -1] = state.may_decline | ((state.draft < 0) & ((state.step > 0) | calls.all(1)))
    return mask


def stop_with(pool: Pool, slot: np.ndarray) -> np.ndarray:
    """The action that returns the answer in `slot`, or no answer for -1."""
    return len(pool.agents) + slot % (pool.steps + 1)
