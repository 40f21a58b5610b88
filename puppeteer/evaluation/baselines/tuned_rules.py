"""The strongest fixed policies for a pipeline, tuned for each cost weight on validation tasks."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from puppeteer.recording.runner import Scored
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.pipeline.workflow import PipelineWorkflow

Changes = tuple[tuple[str, Any], ...]  # to the settings, sorted
_ACTION = "at "  # a change whose name starts with this sets the action of a kind of decision
_PART = 50  # episodes, after each lot of which a move may be given up
_ANCHORS = 3  # weights from which the search is run; every weight then picks among all that was tried


class _Trace(NamedTuple):
    """What is kept of an episode."""

    score: float
    cost: float
    others: frozenset[tuple[str, str]]  # each kind of decision that it met, with each legal action that it did not take


def with_changes(workflow: PipelineWorkflow, style: str, changes: Changes) -> PipelineWorkflow:
    actions = {name.removeprefix(_ACTION): value for name, value in changes if name.startswith(_ACTION)}
    settings = {name: value for name, value in changes if not name.startswith(_ACTION)}
    return workflow.fixed(style, **settings, **({"actions": actions} if actions else {}))


def described(changes: Changes) -> str:
    said = (f"{name}: {value}" if name.startswith(_ACTION) else f"{name}={value}" for name, value in changes)
    return ", ".join(said) or "as in env.yaml"


class RulesTuner:
    """It moves along one axis at a time, until no move helps."""

    def __init__(self, collector: CallCollector, style: str) -> None:
        self.collector, self.style, self.workflow = collector, style, cast(PipelineWorkflow, collector.workflow)
        self._traces: dict[Changes, list[_Trace | None]] = {}
        self._means: dict[Changes, tuple[float, float]] = {}
        self._given_up: set[tuple[Changes, float]] = set()
        self._try(())

    def means(self, changes: Changes = ()) -> tuple[float, float]:
        """The mean score, and the mean cost in cost units."""
        return self._means[changes]

    def settings(self, weights: Sequence[float]) -> list[Changes]:
        """For each weight, the best agents and thresholds. None passes one of the environment's hard limits."""
        workflow = self.workflow
        axes = [[{"below_strongest": rank} for rank in range(max(map(len, workflow.roles.values())))]]
        axes += workflow.pipeline.alternatives(workflow) if self.style == "rules" else []
        for weight in _anchors(weights):
            before = None
            while before != (before := self._best(weight)):
                for alternatives in axes:
                    start = self._best(weight)
                    for alternative in alternatives:
                        self._try(self._merged(start, alternative))
        return list(map(self._best, weights))

    def actions(self, weights: Sequence[float]) -> list[Changes]:
        """For each weight, the best single action for each kind of decision, wherever that action is legal.

        It goes on from the best that has been tried, so after `settings` it has the tuned thresholds too.
        """
        for weight in reversed(_anchors(weights)):
            before = None
            while before != (before := self._best(weight)):
                for kind in dict.fromkeys(kind for kind, _ in self._untaken(before)):
                    start = self._best(weight)
                    for move in self._untaken(start):
                        if move[0] == kind:
                            self._try(self._merged(start, {_ACTION + kind: move[1]}), start, move, weight)
        return list(map(self._best, weights))

    def _untaken(self, changes: Changes) -> list[tuple[str, str]]:
        return sorted({move for trace in self._traces[changes] if trace for move in trace.others})

    def _best(self, weight: float) -> Changes:
        return max(self._means, key=lambda changes: self._means[changes][0] - weight * self._means[changes][1])

    def _merged(self, changes: Changes, more: Mapping[str, Any]) -> Changes:
        merged = dict(changes) | dict(more)
        return tuple(
            sorted((name, value) for name, value in merged.items() if value != self.workflow.settings.get(name))
        )

    def _try(
        self, changes: Changes, start: Changes = (), move: tuple[str, str] | None = None, weight: float = 0
    ) -> None:
        """Where the changes are one `move` from `start`, only the episodes that it alters are played again.

        A move is given up, at this weight, once a part of those episodes shows it to be worse.
        """
        if changes in self._means or (changes, weight) in self._given_up:
            return
        tasks, workflow = self.collector.validation, with_changes(self.workflow, self.style, changes)
        before = self._traces.get(start) or [None] * len(tasks)
        replaced = move is None or any(name == _ACTION + move[0] for name, _ in start)
        again = [index for index, trace in enumerate(before) if replaced or trace is None or move in trace.others]
        traces, gains, played = list(before), list[float](), []
        for part in np.array_split(again, -(-len(again) // _PART) if move and again else 1):
            if len(gains) > 1 and np.mean(gains) + np.std(gains) / len(gains) ** 0.5 < 0:
                self._given_up.add((changes, weight))
                return
            played = self.collector.play(workflow, None, [tasks[index] for index in part])
            for index, one in zip(part.tolist(), played, strict=True):
                traces[index] = one and _trace(one)
                if (new := traces[index]) and (old := before[index]):
                    gains.append(new.score - old.score - weight * (new.cost - old.cost) / workflow.cost_unit)
        if not (kept := [trace for trace in traces if trace]):
            self.collector.runner.finished(played)
        cost = sum(trace.cost for trace in kept) / workflow.cost_unit
        self._traces[changes], self._means[changes] = traces, (sum(t.score for t in kept) / len(kept), cost / len(kept))


def _trace(one: Scored) -> _Trace:
    choices = cast(PipelineEpisode, one.episode).choices
    others = ((choice.kind, action) for choice, taken, _ in choices for action in choice.options if action != taken)
    return _Trace(one.score, one.episode.cost, frozenset(others))


def _anchors(weights: Sequence[float]) -> list[float]:
    return [weights[anchor * (len(weights) - 1) // (_ANCHORS - 1)] for anchor in range(_ANCHORS)]
