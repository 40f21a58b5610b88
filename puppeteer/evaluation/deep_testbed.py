"""The test tasks of a pool that is recorded only to depth 1. Policies that read more deeply make their calls."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from statistics import fmean
from typing import Any

import numpy as np
import polars as pl

from puppeteer.evaluation.accounts import Account, recorded_account
from puppeteer.evaluation.baselines.tuning import Tuner
from puppeteer.evaluation.replay_testbed import ReplayTestbed
from puppeteer.evaluation.trial import ORACLE, Baseline, Part, Trial
from puppeteer.evaluation.weight_choice import Figures, Validation
from puppeteer.recording.replay import STEP_SCHEMA
from puppeteer.recording.runner import Runner, Scored, Start, together
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.rollout.play import Outcomes
from puppeteer.router import Call, Step
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.protocol import Choose, Conditions
from puppeteer.tasks.task import Task

DEEP_CASCADE = "deep cascade"


class DeepTestbed:
    """The baselines of `shallow` are replayed. The steps that are called here follow its steps in one table."""

    def __init__(
        self,
        shallow: ReplayTestbed,
        tuner: Tuner,
        runner: Runner,
        loop: EventLoop,
        tasks: Sequence[Task],
        tuning: Sequence[Task],
        cost_weights: Sequence[float],
    ) -> None:
        """`tasks` are the rows of the shallow recording's tasks. Chains are tuned on `tuning`, at `cost_weights`."""
        self.shallow, self.tuner, self.runner, self.loop = shallow, tuner, runner, loop
        self.router, self.pool, self.tasks = shallow.router, shallow.pool, shallow.tasks
        self.recorded = shallow.recorded
        self.left_out = shallow.left_out | {"without a reply or a score": 0}
        self.watched, self.tuned_on = shallow.watched, shallow.tuned_on
        self._all, self._tuning, self._cost_weights = tasks, tuning, cost_weights
        self._rows: dict[tuple[int, Step], int] = {}
        self._steps: list[dict[str, Any]] = []
        self._tried: dict[Cascade, tuple[float, float]] = {}  # the mean score and cost on the tuning tasks

    def score_steps(self) -> None:
        """Add the steps that were called to `recorded`, once every policy has played and before the runner closes."""
        recorded = self.shallow.recorded
        scores = self.loop.run(together(self.runner.score(self._all[at], step.answer) for at, step in self._rows))
        called = pl.DataFrame(self._steps, STEP_SCHEMA).with_columns(score=pl.Series(scores, dtype=pl.Float64))
        self.recorded = replace(recorded, steps=pl.concat([recorded.steps, called]))

    def weights(self, wanted: Sequence[float]) -> list[float]:
        return list(wanted)

    def play(self, choose: Choose | None, weight: float, watched: bool = False) -> Outcomes:
        return self._outcomes(self._own(choose, [self._all[task] for task in self.tasks], weight), self.pool.paths)

    def validation(self, choose: Choose | None, weights: Sequence[float]) -> Validation | None:
        """The router's curve was measured on these tasks, so the recording has most of these calls."""
        if not self._tuning:
            return None

        def figures(played: Sequence[Scored | None]) -> Figures:
            pairs = [(one.score, one.episode.cost / self.pool.cost_unit) if one else (np.nan, np.nan) for one in played]
            return Figures(*np.array(pairs).T)

        reference = self._follow(Cascade((self.pool.index(self.reference()[0]),)), self._tuning)
        return [figures(self._own(choose, self._tuning, weight)) for weight in weights], figures(reference)

    def ablations(self, choose: Choose | None, weight: float, played: Outcomes) -> dict[Part, Outcomes]:
        return {}

    def baselines(self, weights: Sequence[float]) -> Iterator[Baseline]:
        # An oracle of the shallow steps is no ceiling for a router that takes others.
        yield from (baseline for baseline in self.shallow.baselines(weights) if baseline.name != ORACLE)
        drafters, readers = np.flatnonzero(~self.pool.readers).tolist(), self.pool.revisers
        pairs = [Cascade((draft, reader)) for draft in drafters for reader in readers]
        for weight, cascade in zip(self._cost_weights, self.tuner.cascades(self._cost_weights), strict=True):
            for start in (cascade, self.tuner.best(pairs, weight)):
                self._lengthen(start, readers, weight)
        chosen = [max(self._tried, key=partial(self._utility, weight=weight)) for weight in weights]
        test = [self._all[task] for task in self.tasks]
        played = cache(lambda cascade: self._outcomes(self._follow(cascade, test), 1))
        yield Baseline(DEEP_CASCADE, list(map(played, chosen)), [cascade.describe(self.pool) for cascade in chosen])

    def variants(self, choose: Choose | None, weights: Sequence[float]) -> Iterator[Baseline]:
        return iter(())  # its calls are made without cut-offs to begin with

    def reference(self) -> tuple[str, Outcomes]:
        return self.shallow.reference()

    def swayed(self, choose: Choose | None, weight: float, played: Outcomes) -> np.ndarray | None:
        return None  # playing on from another task's replies would cost calls that serve nothing else

    def account(self, weight: float, played: Outcomes, at: int, task: int) -> Account | None:
        return recorded_account(self.recorded, self.pool.agents, played, at, task)

    def facts(self, trial: Trial) -> dict[str, Any]:
        return self.shallow.facts(trial)

    def _lengthen(self, cascade: Cascade, readers: Sequence[int], weight: float) -> None:
        """Add the best reader at the end for as long as that gains."""
        utility = partial(self._utility, weight=weight)
        longer = [reader for reader in readers if cascade.order.count(reader) < self.pool.calls[reader]]
        longer = longer if len(cascade.order) < self.pool.steps else []
        best = max([cascade, *(replace(cascade, order=(*cascade.order, reader)) for reader in longer)], key=utility)
        if best != cascade:
            self._lengthen(best, readers, weight)

    def _utility(self, cascade: Cascade, weight: float) -> float:
        if cascade not in self._tried:
            played = self.runner.finished(self._follow(cascade, self._tuning))
            self._tried[cascade] = fmean(one.score for one in played), fmean(one.episode.cost for one in played)
        score, cost = self._tried[cascade]
        return score - weight * cost / self.pool.cost_unit

    def _own(self, choose: Choose | None, tasks: Sequence[Task], weight: float) -> list[Scored | None]:
        conditions = Conditions(self.router.checked_weight(weight), decline=self.shallow.decline)
        starts, policy = [Start(task, conditions) for task in tasks], (lambda obs, _: choose(obs)) if choose else None
        return self.loop.run(self.runner.play(self.router.workflow, starts, policy))

    def _follow(self, cascade: Cascade, tasks: Sequence[Task]) -> list[Scored | None]:
        workflow = self.router.workflow.changed(cascades=((1.0, cascade),))
        return self.loop.run(self.runner.play(workflow, [Start(task, Conditions(1.0, paths=1)) for task in tasks]))

    def _outcomes(self, played: Sequence[Scored | None], paths: int) -> Outcomes:
        rows, returned = np.full((len(played), paths, self.pool.max_calls), -1, np.int32), np.full(len(played), -1)
        score, cost = np.full((2, len(played)), np.nan)
        for at, (task, one) in enumerate(zip(self.tasks.tolist(), played, strict=True)):
            if one is None:
                continue
            for call, step in zip(one.episode.calls, one.episode.steps, strict=True):
                rows[at, call.path, (rows[at, call.path] >= 0).sum()] = self._row(task, call, step)
            if end := one.episode.answered_by:
                returned[at] = self._rows[task, end]
            score[at], cost[at] = one.score, one.episode.cost / self.pool.cost_unit
        return Outcomes(rows, returned, score, cost)

    def _row(self, task: int, call: Call, step: Step) -> int:
        if (task, step) not in self._rows:
            self._rows[task, step] = len(self.shallow.recorded.steps) + len(self._steps)
            read = [self._rows[task, earlier] for earlier in call.read]
            place = {"task": task, "agent": self.pool.index(step.agent), "sample": call.sample, "read": read}
            self._steps.append(vars(step) | place)
        return self._rows[task, step]
