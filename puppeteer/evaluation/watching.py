"""Keeping some of a pipeline's test episodes whole as they are played, so that looking into them costs no call."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from puppeteer.evaluation.accounts import Account, Turn
from puppeteer.evaluation.diagnostics import partners
from puppeteer.recording.runner import Start
from puppeteer.router import Call, Step
from puppeteer.router.policy.network import View
from puppeteer.router.workflows.pipeline.context import Context
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.pipeline.features import WORKFLOWS, layout
from puppeteer.router.workflows.pipeline.router import PipelineRouter

WATCHED = 300  # test tasks, for each weight


class WatchedEpisode(PipelineEpisode):
    def __init__(self, desk: Context, weight: float, by_rule: bool) -> None:
        self.seen: list[View] = []
        self._turns: list[Turn] = []
        self._decided: list[str] = []
        super().__init__(desk, weight, None, by_rule)

    def take(self, action: int) -> None:
        assert self.pending
        self.seen.append(self.pending)
        self._decided.append(layout(self.desk.pipeline).actions[action])
        super().take(action)

    def add(self, call: Call, step: Step) -> None:
        decided, self._decided = tuple(self._decided), []
        self._turns.append(Turn(step.agent, step.text, step.answer, step.cost, role=call.role, decided=decided))
        super().add(call, step)

    def account(self) -> Account:
        end = self.answered_by
        returned = Turn(end.agent, end.text, end.answer, 0) if end else None
        return Account(tuple(self._turns), returned, tuple(self._decided), self.audit)


@dataclass(frozen=True)
class Watched(Start):
    """A start that keeps the episode which the stage begins from it."""

    begun: list[WatchedEpisode] = field(default_factory=list)

    def begin(self, router: PipelineRouter, by_rule: bool = False) -> WatchedEpisode:
        desk = router.desk(self.task.question, self.budget, self.unavailable, self.prices)
        self.begun.append(WatchedEpisode(desk, router.checked_weight(self.weight), by_rule))
        return self.begun[-1]


def swayed_in(router: PipelineRouter, episodes: Sequence[WatchedEpisode]) -> np.ndarray:
    """[episodes]: whether a decision changes when what it knows of the replies is that of another task's episode.

    Playing on from there would cost calls. Decisions are exchanged only with their like: of the same kind, as far
    into an episode, and with the same legal actions.
    """
    names = router.layout
    kinds = [at for at, name in enumerate(names.context) if name.startswith("deciding ")]
    facts = [names.context.index(name) for name in (*WORKFLOWS[router.pipeline.kind].FACTS, "invalid replies")]
    rule = names.row.index("leader")  # the rules' action, which follows from the replies too
    alike = defaultdict(list)
    for index, episode in enumerate(episodes):
        for place, seen in enumerate(episode.seen):
            alike[place, seen.context[0, kinds].tobytes(), seen.mask.tobytes()].append((index, seen))
    changed = np.zeros(len(episodes), bool)
    for decisions in alike.values():
        whose, views = zip(*decisions, strict=True)
        seen, other = View(*map(np.concatenate, zip(*views, strict=True))), partners(len(views))
        chosen = router.choose(seen)
        seen.context[:, facts], seen.rows[:, rule] = seen.context[other][:, facts], seen.rows[other, rule]
        changed[list(whose)] |= router.choose(seen) != chosen
    return changed
