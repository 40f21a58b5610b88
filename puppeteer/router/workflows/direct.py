"""A request that is unlike the training tasks. What the policy learned says nothing of it, so one agent answers it."""

import math

from ..answers.extraction import extract
from ..episode import Call, Decision, Episode, Step
from ..messages import Question
from .protocol import Candidate, Conditions, Workflow


class DirectEpisode(Episode):
    """It calls the most accurate agent that is not masked, and returns that reply. If one fails, it goes on."""

    def __init__(self, workflow: Workflow, question: Question, conditions: Conditions) -> None:
        super().__init__(workflow, question, conditions)
        self.unlike = tuple(sorted(question.needs - set(workflow.seen)))
        self._candidates = {one.agent: one for one in workflow.candidates(question, conditions)}
        self._down = set(conditions.unavailable)

    def next_calls(self) -> list[Call]:
        able = (one.agent for one in self._candidates.values() if not self._barred(one))
        return [] if self.steps or (agent := next(able, None)) is None else [Call(agent, self.question)]

    def explain(self) -> list[Decision]:
        masked = {f"call {agent}": why for agent, one in self._candidates.items() if (why := self._barred(one))}
        called = [f"call {call.agent}" for call in self.calls or self.next_calls()]
        return [Decision(action, {action: 1.0}, masked) for action in called or ["no answer"]]

    def _barred(self, one: Candidate) -> str | None:
        budget, deadline = (
            math.inf if cap is None else cap for cap in (self.conditions.budget, self.conditions.deadline)
        )
        reasons = {
            f"cannot take {' or '.join(sorted(one.lacks & self.question.needs))}": one.lacks & self.question.needs,
            "unavailable": one.agent in self._down,
            "over budget": one.cost * (1 - 1e-5) > budget,
            "past the deadline": one.seconds > deadline,
        }
        return ", ".join(reason for reason, holds in reasons.items() if holds) or None

    def _apply(self, call: Call, step: Step | None) -> None:
        if step is None:
            self._down.add(call.agent)

    def _returned(self) -> Step | None:
        return next((step for step in self.steps if step.text or step.tool_calls), None)

    def _estimate(self, call: Call) -> float:
        return self._candidates[call.agent].cost

    def _read(self, call: Call, reply: str, answer: str | None) -> str | None:
        """The training tasks' kind of answer does not apply either."""
        if answer is not None:
            return str(answer) or None
        return extract("json" if self.question.response_format else "text", reply)
