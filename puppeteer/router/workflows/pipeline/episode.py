"""An episode of a pipeline: it drives the workflow's generator from one decision or batch of calls to the next."""

from collections.abc import Callable

import numpy as np

from ...episode import BaseEpisode, Call, Step
from ...errors import PuppeteerError
from ...policy.network import View
from ..pool.episode import answer_in
from .context import Choice, Context
from .ending import Ending, one_line
from .features import WORKFLOWS, layout, view


class PipelineEpisode(BaseEpisode):
    """Without `choose`, it halts at each decision: `next_calls` is empty, `pending` is set, and `take` goes on.

    With `by_rule`, it takes the rules' actions without working out what a policy would see, and cannot explain them.
    """

    def __init__(
        self, desk: Context, weight: float, choose: Callable[[View], np.ndarray] | None, by_rule: bool = False
    ) -> None:
        super().__init__(desk.question, layout(desk.pipeline).actions)
        self.desk, self.weight, self._choose, self._by_rule = desk, weight, choose, by_rule
        self.workflow = WORKFLOWS[desk.pipeline.kind](desk)
        self.pending: View | None = None
        self._work = self.workflow.run()
        self._choice: Choice | None = None
        self._batch: list[Call] = []
        self._replies: dict[int, Step | None] = {}  # by the call's path
        self._ending: Ending | None = None
        self._advance(None)

    def next_calls(self) -> list[Call]:
        while self._choose and self.pending:
            self.take(int(self._choose(self.pending)[0]))
        return [call for call in self._batch if call.path not in self._replies]

    def take(self, action: int) -> None:
        if self.pending is None or self._choice is None:
            raise PuppeteerError("the episode waits for no decision")
        barred, names = self._choice.barred, self._actions
        self._note(self.pending, action, lambda other: barred.get(names[other], "not part of this decision"))
        self._advance(names[action])

    @property
    def tokens(self) -> int:
        return round(sum(tokens for _, tokens in self.desk.used))

    @property
    def audit(self) -> str:
        """How the answer came about: the plan with its sources, or the claims with their evidence and verdicts."""
        dropped = (one_line(f"Dropped at the gate: {fault}") for fault in self.desk.dropped)
        return "\n".join([*self.workflow.trail(), *dropped])

    def _advance(self, given: str | list[Step | None] | None) -> None:
        self.pending, self._batch, self._replies = None, [], {}
        try:
            wanted = self._work.send(given)
            while self._by_rule and isinstance(wanted, Choice):
                wanted = self._work.send(wanted.rule)
        except StopIteration as done:
            self._ending = done.value
            return
        if isinstance(wanted, Choice):
            self._choice, self.pending = wanted, view(self.desk, self.weight, wanted)
        else:
            self._batch = wanted

    def _apply(self, call: Call, step: Step | None) -> None:
        self._replies[call.path] = step
        if len(self._replies) == len(self._batch):
            self._advance([self._replies[asked.path] for asked in self._batch])

    def _returned(self) -> Step | None:
        if self._ending is None:
            return None
        return Step(self._ending.agent, *self._ending.written(self.desk.pipeline.extractor), 0.0)

    def _estimate(self, call: Call) -> float:
        return self.desk.estimate(call.role, call.agent)

    def _read(self, call: Call, reply: str, answer: str | None) -> str | None:
        """The gate reads the pipeline's own replies. Those to a pool's calls are read as that pool's router would."""
        if call.prompt:
            return None
        pool = next(router.pool for router in self.desk.pools.values() if call.agent in router.agents)
        return answer_in(pool, call.agent, reply, answer)
