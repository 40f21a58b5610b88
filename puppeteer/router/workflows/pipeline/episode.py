"""An episode of a pipeline: it drives the generator from one decision or batch of calls to the next."""

import math
from typing import TYPE_CHECKING

from ...answers.extraction import canonical, extract
from ...episode import Call, Episode, Step
from ...errors import PuppeteerError
from ...policy.encoder import in_background
from ...policy.network import Observation
from ..pool.episode import answer_in
from ..protocol import Choose, Conditions
from .context import Choice, Context, as_calls
from .features import observe, rules_action
from .final_answer import FinalAnswer, one_line

if TYPE_CHECKING:
    from .workflow import PipelineWorkflow


class PipelineEpisode(Episode):
    """With `halts` set, it waits at each decision: `next_calls` is empty, `pending` is set, and `take` goes on."""

    def __init__(
        self, workflow: "PipelineWorkflow", question: str, conditions: Conditions, choose: Choose | None
    ) -> None:
        super().__init__(workflow, question, conditions)
        budget = math.inf if conditions.budget is None else conditions.budget
        self.context = Context(workflow, question, budget, set(conditions.unavailable), conditions.price_factors)
        self.context.deadline = math.inf if conditions.deadline is None else conditions.deadline
        self.pipeline = workflow.pipeline(self.context)
        self.halts = False
        self.choices: list[tuple[Choice, str, int]] = []  # each decision, its action, and the steps before it
        self._choose, self._work = choose, self.pipeline.run()
        self._choice: Choice | None = None
        self._observation: Observation | None = None
        self._batch: list[Call] = []
        self._replies: dict[int, Step | None] = {}  # by the call's path
        self._answer: FinalAnswer | None = None
        self._advance(None)

    def next_calls(self) -> list[Call]:
        while self._choice and not self.halts:
            if self._choose or self.router:
                self.take(int((self._choose or rules_action)(self._observed(self._choice))[0]))
            else:  # nobody will ask for an explanation, so the rules need no observation
                self._decided(self._choice, self._choice.rule)
        return [call for call in self._batch if call.path not in self._replies]

    @property
    def pending(self) -> Observation | None:
        """What the policy observes of the decision that the episode waits for."""
        return self._choice and self._observed(self._choice)

    def take(self, action: int) -> None:
        if (choice := self._choice) is None:
            raise PuppeteerError("the episode waits for no decision")
        names = self.workflow.layout.actions
        self._note(self._observed(choice), action, lambda at: choice.barred.get(names[at], "not part of this decision"))
        self._decided(choice, names[action])

    @property
    def tokens(self) -> int:
        return round(sum(tokens for _, tokens in self.context.used))

    @property
    def audit(self) -> str:
        """How the answer came about: the plan with its sources, or the claims with their evidence and verdicts."""
        dropped = (one_line(f"Dropped at the gate: {fault}") for fault in self.context.dropped)
        return "\n".join([*self.pipeline.trail(), *dropped])

    async def read_ahead(self, step: Step | None = None) -> None:
        if (estimates := self.workflow.estimates) and estimates.heads:
            await in_background(self.context.evidence, step or Step("", "", None, 0))

    def _observed(self, choice: Choice) -> Observation:
        self._observation = self._observation or observe(self.context, self.conditions.cost_weight, choice)
        return self._observation

    def _decided(self, choice: Choice, action: str) -> None:
        self.choices.append((choice, action, len(self.steps)))
        self._advance(action)

    def _advance(self, given: str | list[Step | None] | None) -> None:
        self._choice, self._observation, self._batch, self._replies = None, None, [], {}
        try:
            wanted = self._work.send(given)
        except StopIteration as done:
            if not isinstance(done.value, FinalAnswer | None):
                raise PuppeteerError(
                    f"{self.workflow.kind}.run returned a {type(done.value).__name__}; return a FinalAnswer, or None"
                ) from None
            self._answer = done.value
            return
        if isinstance(wanted, Choice):
            action = self.context.workflow.settings.get("actions", {}).get(wanted.kind)
            self._choice = wanted._replace(rule=action) if action in wanted.options else wanted
        else:
            self._batch = as_calls(wanted)

    def _apply(self, call: Call, step: Step | None) -> None:
        self._replies[call.path] = step
        if len(self._replies) == len(self._batch):
            self.context.seconds += max((step.seconds or 0) if step else 0 for step in self._replies.values())
            self._advance([self._replies[asked.path] for asked in self._batch])

    def _returned(self) -> Step | None:
        if self._answer is None:
            return None
        return Step(self._answer.agent, *self._answer.written(self.context.workflow.extractor), 0.0)

    def _estimate(self, call: Call) -> float:
        return self.context.estimate(call.role, call.agent)

    def _read(self, call: Call, reply: str, answer: str | None) -> str | None:
        """The gate reads a reply to a schema. One to a pool's call is read as that pool's router would read it."""
        workflow = self.context.workflow
        if not call.prompt:
            inner = next(router.workflow for router in workflow.pools.values() if call.agent in router.agents)
            return answer_in(inner.pool, call.agent, reply, answer)
        if call.schema or not workflow.info[call.agent].model:
            return None
        return extract(workflow.extractor, reply) if answer is None else canonical(workflow.extractor, str(answer))
