"""An episode of the pool workflow: one path or several, each calling agents until it stops with an answer."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from . import pool as workflow
from .answers import canonical, extract, signature
from .episode import BaseEpisode, Call, Step, amount
from .errors import PuppeteerError
from .estimates import Estimates
from .features import view
from .network import View
from .paths import branch, winner
from .pool import Pool, State


@dataclass
class _Path:
    state: State
    steps: list[Step] = field(default_factory=list)
    action: int | None = None  # decided, and not yet carried out; a stop stays here


class Episode(BaseEpisode):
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
        super().__init__(question, pool.actions)
        self.pool, self.estimates, self._choose = pool, estimates, choose
        prior, cost = estimates.of_questions([question])
        for agent, factor in (price_factors or {}).items():
            cost[0, pool.index(agent)] *= amount(f"the price factor of {agent}", factor)
        available = pool.without(unavailable)
        limit = math.inf if budget in (None, math.inf) else amount("the budget", budget) / pool.cost_unit / pool.paths
        self._paths = [
            _Path(workflow.start(pool, prior, cost, cost_weight, limit, available)) for _ in range(pool.paths)
        ]

    def next_calls(self) -> list[Call]:
        if len(self._paths) > 1 and all(path.action is None and not path.steps for path in self._paths):
            branch(self.pool, workflow.legal(self.pool, self._paths[0].state), len(self._paths), self._decide)
        for index, path in enumerate(self._paths):
            if path.action is None:
                self._decide(index)
        return [call for index in range(len(self._paths)) if (call := self._waiting(index))]

    def _decide(self, index: int, mask: np.ndarray | None = None) -> np.ndarray:
        path = self._paths[index]
        seen = view(self.pool, self.estimates, path.state)
        seen = seen if mask is None else seen._replace(mask=mask)
        action, barred, taken = self._act(path.state, seen), workflow.barred(self.pool, path.state), len(path.steps)

        def why(masked: int) -> str:
            agents = len(self.pool.agents)
            if masked < agents:
                held = [reason for reason, where in barred.items() if np.broadcast_to(where, (1, agents))[0, masked]]
                return ", ".join(held) or "taken by another path"
            if masked - agents >= taken:
                return "no such step yet"
            return "same as an earlier answer" if path.steps[masked - agents].answer else "the step gave no answer"

        self._note(seen, int(action[0]), why, index)
        path.action = int(action[0])
        return action

    def _act(self, state: State, seen: View) -> np.ndarray:
        return self._choose(seen)

    def _apply(self, call: Call, step: Step | None) -> None:
        pool, path, index = self.pool, self._paths[call.path], np.array([self.pool.index(call.agent)])
        if step is None:
            for other in self._paths:
                other.state.available[0, index] = False
            path.action = None
            return
        evidence = np.zeros(1)
        if step.answer:
            prior, asked = path.state.prior[0, index], np.zeros(1, int)
            evidence = self.estimates.of_replies([step.text], [step.answer], index, prior, [self.question], asked)
        signed = np.array([signature(step.answer, pool.extractor)], np.uint64)
        paid = np.array([step.cost / pool.cost_unit])
        workflow.observe(pool, path.state, index, signed, self.estimates.skill[index], evidence, paid)
        path.action = None
        path.steps.append(step)

    def _returned(self) -> Step | None:
        steps = [
            [*path.steps, None][min((path.action or 0) - len(self.pool.agents), len(path.steps))]
            for path in self._paths
        ]
        signatures = [signature(step.answer if step else None, self.pool.extractor) for step in steps]
        return steps[winner(self.pool, np.array([signatures], np.uint64))[0]]

    def _estimate(self, call: Call) -> float:
        return float(self._paths[call.path].state.cost[0, self.pool.index(call.agent)]) * self.pool.cost_unit

    def _waiting(self, index: int) -> Call | None:
        pool, path = self.pool, self._paths[index]
        if path.action is None or path.action >= len(pool.agents):
            return None
        if not pool.readers[path.action]:
            return Call(pool.agents[path.action], self.question, (), int(path.state.made[0, path.action]), index)
        read = np.flatnonzero(workflow.was_read(pool, path.state, pool.reads_latest[[path.action]]))
        return Call(pool.agents[path.action], self.question, tuple(path.steps[step] for step in read), 0, index)

    def _asked(self, agent: str | Call) -> tuple[int, Call]:
        self.pool.index(agent.agent if isinstance(agent, Call) else agent)  # names the agents, after a misspelling
        return super()._asked(agent)

    def _read(self, call: Call, reply: str, answer: str | None) -> str | None:
        return answer_in(self.pool, call.agent, reply, answer)


def answer_in(pool: Pool, agent: str, reply: str, answer: str | None) -> str | None:
    if answer is not None:
        return canonical(pool.extractor, str(answer))
    if pool.extractor is None:
        raise PuppeteerError('this router has no answer extractor; pass answer= to observe(), "" if there is none')
    if agent in pool.given_by:
        raise PuppeteerError(
            f"the answer of {agent} cannot be read from its reply, as when it is a program's output; "
            'pass answer= to observe(), "" if there is none'
        )
    return extract(pool.extractor, reply)
