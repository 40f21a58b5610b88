"""A pipeline's test tasks and fixed policies. Their calls go through the recording."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import Any, cast

import numpy as np
import polars as pl

from puppeteer.evaluation.accounts import Account, pipeline_account
from puppeteer.evaluation.baselines.tuned_rules import Changes, RulesTuner, described, with_changes
from puppeteer.evaluation.diagnostics import swayed_decisions
from puppeteer.evaluation.settings import EvalSettings
from puppeteer.evaluation.trial import LEARNED, RULES, TUNED_ACTIONS, TUNED_RULES, Baseline, Part, Trial
from puppeteer.evaluation.weight_choice import Validation
from puppeteer.recording.replay import Recorded, task_table
from puppeteer.recording.runner import Start
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.rollout.pilot import Splits
from puppeteer.rollout.play import Outcomes
from puppeteer.router import Router
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.pipeline.workflow import PipelineWorkflow
from puppeteer.router.workflows.pool.pool import Pool
from puppeteer.router.workflows.protocol import Choose, Conditions
from puppeteer.tasks.task import Task

_WATCHED = 300  # test tasks whose episodes are kept whole, for each weight, so that looking into them costs no call
# About how many episodes of the rules a trial costs for each task, given that its policies share many calls.
_PER_TUNING_TASK, _PER_TEST_TASK = 25, 7


def episodes_in_trial(splits: Splits) -> int:
    return _PER_TUNING_TASK * len(splits.tuning) + _PER_TEST_TASK * len(splits.test)


def paid_weights(weights: Sequence[float], cost_weights: Sequence[float] = ()) -> list[float]:
    """Each weight costs episodes, and those far below the highest all call for the same ones."""
    return [weight for weight in weights if weight in cost_weights or 10 * weight >= weights[-1]]


class CallTestbed:
    """Its table of steps has one for each agent, which stands for all its calls, and one for each answer returned."""

    def __init__(self, router: Router, collector: CallCollector, splits: Splits, settings: EvalSettings) -> None:
        self.router, self.collector, self.settings, self._test = router, collector, settings, splits.test
        self._tuning = splits.tuning
        self.workflow: PipelineWorkflow = router.workflow
        self.tasks, self.tuned_on, self.watched = np.arange(len(splits.test)), len(splits.tuning), _WATCHED
        self.left_out = {"without a reply or a score": 0, "trained on": splits.leaked}
        self.pool = Pool(tuple(self.workflow.info), (), (), cost_unit=self.workflow.cost_unit)
        self._steps: dict[tuple[str, str | None], int] = {(name, None): at for at, name in enumerate(self.pool.agents)}
        self._watched: dict[float, dict[int, PipelineEpisode]] = {}
        self._usage: dict[str, list[Counter[str]]] = defaultdict(list)
        self._fixed, self._tuner = cache(self._play_fixed), cache(lambda style: RulesTuner(collector, style))

    @cached_property
    def recorded(self) -> Recorded:
        """It is first asked for once every policy has played."""
        cells = [(self.pool.index(name), answer) for name, answer in self._steps]
        steps = pl.DataFrame(cells, {"agent": pl.Int32, "answer": pl.String}, orient="row")
        return Recorded(task_table(self._test), steps, (), self.workflow.extractor)

    def weights(self, wanted: Sequence[float]) -> list[float]:
        return paid_weights(wanted, self.settings.cost_weights)

    def play(self, choose: Choose | None, weight: float, watched: bool = False) -> Outcomes:
        played = self._play(self.workflow, choose, self._test, Conditions(self.router.checked_weight(weight)))
        if watched:
            self._watched[weight] = played[1]
        if watched and weight in self.settings.cost_weights:
            self._usage[LEARNED].append(played[2])
        return played[0]

    def validation(self, choose: Choose | None, weights: Sequence[float]) -> Validation | None:
        """After training, the recording has all these calls: they gave the router's curve, and tune the rules."""
        if not (tasks := self._tuning):
            return None
        conditions = [Conditions(self.router.checked_weight(weight)) for weight in weights]
        own = [self._play(self.workflow, choose, tasks, one)[0] for one in conditions]
        return own, self._play(with_changes(self.workflow, RULES, ()), None, tasks, Conditions(0.0))[0]

    def ablations(self, choose: Choose | None, weight: float, played: Outcomes) -> dict[Part, Outcomes]:
        if self.collector.runner.caller:
            return {}
        called = [self.pool.agents[row] for row in np.unique(played.rows[played.rows >= 0])]
        weight = self.router.checked_weight(weight)
        return {
            ("agent", name): self._play(self.workflow, choose, self._test, Conditions(weight, unavailable=[name]))[0]
            for name in called
        }

    def baselines(self, weights: Sequence[float]) -> Iterator[Baseline]:
        def baseline(name: str, style: str, tuned: Sequence[Changes]) -> Baseline:
            played = [self._fixed(style, changes) for changes in tuned]
            self._usage[name] = [played[weights.index(weight)][1] for weight in self.settings.cost_weights]
            return Baseline(name, [outcomes for outcomes, _ in played], list(map(described, tuned)))

        yield baseline(RULES, RULES, [()] * len(weights))
        for style in self.settings.baselines:
            if style in self.workflow.pipeline.STYLES:
                tuned = self._tuner(style).settings(weights) if self.tuned_on else [()] * len(weights)
                yield baseline(style, style, tuned)
        if self.tuned_on:
            yield baseline(TUNED_RULES, RULES, self._tuner(RULES).settings(weights))
            yield baseline(TUNED_ACTIONS, RULES, self._tuner(RULES).actions(weights))

    def variants(self, choose: Choose | None, weights: Sequence[float]) -> Iterator[Baseline]:
        return iter(())

    def reference(self) -> tuple[str, Outcomes]:
        return RULES, self._fixed(RULES, ())[0]

    def swayed(self, choose: Choose | None, weight: float, played: Outcomes) -> np.ndarray | None:
        episodes = list(self._watched[weight].values())
        return swayed_decisions(self.workflow, choose, episodes) if choose and episodes else None

    def account(self, weight: float, played: Outcomes, at: int, task: int) -> Account | None:
        episode = self._watched[weight].get(task)
        return pipeline_account(episode) if episode else None

    def facts(self, trial: Trial) -> dict[str, Any]:
        self.watched = int((trial.tasks < _WATCHED).sum())
        facts: dict[str, Any] = {"pipeline": self.workflow.kind, "simulation": self.collector.runner.caller is None}
        facts["usage"] = {name: _per_episode(sum(totals, Counter())) for name, totals in self._usage.items()}
        return facts

    def _play_fixed(self, style: str, changes: Changes) -> tuple[Outcomes, Counter[str]]:
        outcomes, _, usage = self._play(with_changes(self.workflow, style, changes), None, self._test, Conditions(0.0))
        return outcomes, usage

    def _play(
        self, workflow: PipelineWorkflow, choose: Choose | None, tasks: Sequence[Task], conditions: Conditions
    ) -> tuple[Outcomes, dict[int, PipelineEpisode], Counter[str]]:
        """The outcomes, the first episodes themselves, and the totals of what all of them used."""
        starts, policy = [Start(task, conditions) for task in tasks], (lambda obs, _: choose(obs)) if choose else None
        played = self.collector.loop.run(self.collector.runner.play(workflow, starts, policy))
        longest = max(len(one.episode.steps) for one in self.collector.runner.finished(played))
        rows, returned = np.full((len(played), 1, max(longest, 2)), -1, np.int32), np.full(len(played), -1)
        (score, cost), episodes, usage = np.full((2, len(played)), np.nan), dict[int, PipelineEpisode](), Counter[str]()
        seconds = np.full(len(played), np.nan)
        for at, one in enumerate(played):
            if one is None:
                continue
            episode = cast(PipelineEpisode, one.episode)
            rows[at, 0, : len(episode.steps)] = [self._steps[step.agent, None] for step in episode.steps]
            if end := episode.answered_by:
                returned[at] = self._steps.setdefault((end.agent, end.answer), len(self._steps))
            score[at], cost[at] = one.score, episode.cost / workflow.cost_unit
            seconds[at] = episode.context.seconds if episode.context.waits else np.nan
            episodes |= {at: episode} if at < _WATCHED else {}
            usage.update(episodes=1, calls=len(episode.steps), tokens=episode.tokens)
            usage.update(gate_failures=episode.context.invalid, dropped_messages=len(episode.context.dropped))
            usage[f"stopped: {episode.pipeline.stopped}"] += 1
        return Outcomes(rows, returned, score, cost, seconds=seconds), episodes, usage


def _per_episode(totals: Counter[str]) -> dict[str, Any]:
    means = {name: total / totals["episodes"] for name, total in totals.most_common()}
    stopped = {name.removeprefix("stopped: "): share for name, share in means.items() if name.startswith("stopped: ")}
    counted = ("calls", "tokens", "gate_failures", "dropped_messages")
    return {name: means.get(name, 0.0) for name in counted} | {"stopped": stopped}
