"""One question in use. The episode decides; its caller makes the calls and reports the replies."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from . import pool as workflow
from .answers import canonical, extract, signature
from .errors import PuppeteerError
from .estimates import Estimates
from .features import view
from .network import View
from .paths import branch, winner
from .pool import Pool, State


@dataclass(frozen=True)
class Step:
    agent: str
    text: str  # the reply, then its tool's output if there is one
    answer: str | None
    cost: float  # in the prices' unit


@dataclass(frozen=True)
class Call:
    """A call that the episode waits for."""

    agent: str
    question: str
    read: tuple[Step, ...] = ()  # the earlier steps that the agent is to see, oldest first
    sample: int = 0  # which of its replies to this same input is wanted
    path: int = 0

    @property
    def messages(self) -> list[dict[str, str]]:
        """The question and what the agent reads, for an agent that has no prompt of its own."""
        parts = [self.question, *(f"[{step.agent}]\n{step.text}" for step in self.read)]
        return [{"role": "user", "content": "\n\n".join(parts)}]


@dataclass
class _Path:
    state: State
    steps: list[Step] = field(default_factory=list)
    action: int | None = None  # decided, and not yet carried out; a stop stays here


class Episode:
    """Made by `Router.start`. Use it from one thread at a time."""

    def __init__(
        self,
        pool: Pool,
        estimates: Estimates,
        choose: Callable[[View], np.ndarray],
        question: str,
        cost_weight: float,
        budget: float | None = None,
        unavailable: Iterable[str] = (),
        price_factors: Mapping[str, float] | None = None,
    ) -> None:
        if not isinstance(question, str):
            raise PuppeteerError(f"the question must be text, not {type(question).__name__}")
        self.pool, self.estimates, self._choose, self.question = pool, estimates, choose, question
        prior, cost = estimates.of_questions([question])
        for agent, factor in (price_factors or {}).items():
            cost[0, pool.index(agent)] *= _amount(f"the price factor of {agent}", factor)
        available = pool.without(unavailable)
        limit = math.inf if budget in (None, math.inf) else _amount("the budget", budget) / pool.cost_unit / pool.paths
        self._paths = [
            _Path(workflow.start(pool, prior, cost, cost_weight, limit, available)) for _ in range(pool.paths)
        ]
        self.steps: list[Step] = []  # of all paths, as they were observed

    def next_calls(self) -> list[Call]:
        """The calls to make now, in parallel; none once the episode is over. Asking again gives the same calls."""
        if len(self._paths) > 1 and all(path.action is None and not path.steps for path in self._paths):
            seen = view(self.pool, self.estimates, self._paths[0].state)
            first = branch(
                self.pool, seen.mask, len(self._paths), lambda _, mask: self._choose(seen._replace(mask=mask))
            )
            for path, action in zip(self._paths, first[0], strict=True):
                path.action = int(action)
        for path in self._paths:
            if path.action is None:
                path.action = int(self._choose(view(self.pool, self.estimates, path.state))[0])
        return [call for index in range(len(self._paths)) if (call := self._waiting(index))]

    def next_agent(self) -> str | None:
        """The agent to call now, or None once the episode is over."""
        return next((call.agent for call in self.next_calls()), None)

    def observe(self, agent: str | Call, reply: str, cost: float | None = None, answer: str | None = None) -> None:
        """Report the reply to a call.

        `cost` is in the prices' unit; without it, the router's estimate is counted. Give `answer` if you have
        extracted it yourself, and "" if there is none; without it, the router reads the reply.
        """
        call = self._asked(agent)
        if not isinstance(reply, str):
            raise PuppeteerError(
                f'the reply of {call.agent} must be text, not {type(reply).__name__}; pass "" for none'
            )
        if cost is None:
            cost = float(self._paths[call.path].state.cost[0, self.pool.index(call.agent)]) * self.pool.cost_unit
        self.add(call, Step(call.agent, reply, self._read(call.agent, reply, answer), _amount("the cost", cost)))

    def add(self, call: Call, step: Step) -> None:
        """`observe`, for a step whose answer is already in canonical form."""
        pool, path, index = self.pool, self._paths[self._asked(call).path], np.array([self.pool.index(call.agent)])
        evidence = np.zeros(1)
        if step.answer:
            prior, asked = path.state.prior[0, index], np.zeros(1, int)
            evidence = self.estimates.of_replies([step.text], [step.answer], index, prior, [self.question], asked)
        signed = np.array([signature(step.answer, pool.extractor)], np.uint64)
        paid = np.array([step.cost / pool.cost_unit])
        workflow.observe(pool, path.state, index, signed, self.estimates.skill[index], evidence, paid)
        path.action = None
        path.steps.append(step)
        self.steps.append(step)

    def fail(self, agent: str | Call) -> None:
        """Report that a call got no reply. Its agent is unavailable from now on, and the episode goes on without it."""
        call = self._asked(agent)
        for path in self._paths:
            path.state.available[0, self.pool.index(call.agent)] = False
        self._paths[call.path].action = None

    @property
    def answered_by(self) -> Step | None:
        """The step whose answer is returned; None if the episode ended without one."""
        if calls := self.next_calls():
            raise PuppeteerError(f"the episode is not over: it waits for {calls[0].agent}; call observe() or fail()")
        steps = [
            [*path.steps, None][min((path.action or 0) - len(self.pool.agents), len(path.steps))]
            for path in self._paths
        ]
        signatures = [signature(step.answer if step else None, self.pool.extractor) for step in steps]
        return steps[winner(self.pool, np.array([signatures], np.uint64))[0]]

    @property
    def answer(self) -> str | None:
        step = self.answered_by
        return step.answer if step else None

    @property
    def cost(self) -> float:
        """Of every call so far, on every path, in the prices' unit."""
        return math.fsum(step.cost for step in self.steps)

    def _waiting(self, index: int) -> Call | None:
        pool, path = self.pool, self._paths[index]
        if path.action is None or path.action >= len(pool.agents):
            return None
        if not pool.readers[path.action]:
            return Call(pool.agents[path.action], self.question, (), int(path.state.made[0, path.action]), index)
        read = np.flatnonzero(workflow.was_read(pool, path.state, pool.reads_latest[[path.action]]))
        return Call(pool.agents[path.action], self.question, tuple(path.steps[step] for step in read), 0, index)

    def _asked(self, agent: str | Call) -> Call:
        calls = self.next_calls()
        for call in calls:
            if agent in (call, call.agent):
                return call
        name = self.pool.agents[self.pool.index(agent.agent if isinstance(agent, Call) else agent)]
        waiting = f"it waits for {', '.join(call.agent for call in calls)}" if calls else "it is over"
        raise PuppeteerError(f"the episode did not ask for {name}: {waiting}")

    def _read(self, agent: str, reply: str, answer: str | None) -> str | None:
        if answer is not None:
            return canonical(self.pool.extractor, str(answer))
        if self.pool.extractor is None:
            raise PuppeteerError('this router has no answer extractor; pass answer= to observe(), "" if there is none')
        if agent in self.pool.given_by:
            raise PuppeteerError(
                f"the answer of {agent} cannot be read from its reply, as when it is a program's output; "
                'pass answer= to observe(), "" if there is none'
            )
        return extract(self.pool.extractor, reply)


def _amount(what: str, value: object) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= value < math.inf:
        raise PuppeteerError(f"{what} must be a number, 0 or more, not {value!r}")
    return float(value)
