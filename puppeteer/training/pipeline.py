"""`puppeteer train` for a pipeline. Its episodes branch too widely to be recorded first, so it always trains live.

A pilot of the rules gives the cost unit. The untrained network follows the rules, and the rounds go on from there.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from puppeteer.evaluation.evaluate import write_results
from puppeteer.evaluation.pipeline import Splits, episodes_in_trial, pipeline_trial
from puppeteer.models.function import Function
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import rules_router
from puppeteer.recording.estimate import episode_cost
from puppeteer.recording.runner import Choose, Stage, Start, measured_rules, open_stage
from puppeteer.recording.spending import agreed_limit
from puppeteer.rollout.prepare import hash_questions
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pipeline.router import PipelineRouter
from puppeteer.tasks.task import Task
from puppeteer.training import run_folder
from puppeteer.training.ppo import GroupPPO
from puppeteer.training.rounds import Ended, Rounds, drawn_starts, live_fingerprint
from puppeteer.training.settings import TrainSettings
from puppeteer.training.trainer import chosen_device, one_thread, warm_router

log = logging.getLogger(__name__)

_BUDGETS = (0.1, 1.0)  # in cost units: those of training run from the first to twice the second


class PipelineRun:
    def __init__(self, env: Environment, settings: TrainSettings, out: Path, command: str) -> None:
        self.env, self.settings, self.out, self.command = env, settings, out, command
        self.online = settings.simulation if env.simulated else settings.online
        _refuse_idle_settings(settings, "simulation" if env.simulated else "online")
        self.rules = rules_router(env)
        splits = Splits.of(env, settings.eval)
        self.trained_on = np.union1d(self.rules.trained_on, hash_questions(task.question for task in splits.train))
        splits = splits.without(self.trained_on)
        self.splits = replace(splits, test=splits.test[: self.online.test_tasks])
        if not splits.train:
            raise PuppeteerError("there are no training tasks; add tasks, or give some the split train")

    def run(self, callables: Mapping[str, Function] | None) -> dict[str, Any]:
        limit = agreed_limit(self.env, self.settings.max_spend, self._estimate)
        with run_folder.locked(self.out), one_thread():
            return asyncio.run(self._run(max_spend=limit, callables=callables))

    def _estimate(self) -> float:
        """As if each episode cost what one of the rules does, and a group's shared half their calls."""
        online = self.online
        training = len(self.splits.train[: online.pilot]) + online.rounds * online.groups * online.group_size / 2
        return (training + episodes_in_trial(self.splits)) * episode_cost(self.env)

    async def _run(self, **options: Any) -> dict[str, Any]:
        settings, out = self.settings, self.out
        data = {"training_data": self.rules.fingerprint + live_fingerprint(self.env, self.splits.train)}
        run_folder.check_claim(out, settings.identity() | data)
        async with open_stage(self.env, self.rules, settings.concurrency, **options) as stage:
            log.info("Running the rules on a pilot")
            rules = await measured_rules(stage, self.rules, self.splits.train[: self.online.pilot])
            run_folder.write_config(out, settings.model_dump(mode="json") | data)
            router, facts = await self._learn(stage, rules)
            router.save(out / "router")  # the evaluation may yet run into max_spend
            log.info("The router is in %s; comparing it with the fixed policies", out / "router")
            result = await pipeline_trial(stage, router, self.splits, settings.eval)
        router.changed(curve=result.curve).save(out / "router")
        if stage.caller:
            facts |= {"calls_made": stage.caller.calls_made, "spent": stage.caller.spent}
        log.info("The report is in %s", out / "report.html")
        return write_results(result.trial, result, self.env.name, out, settings.eval, **result.facts, live=facts)

    async def _learn(self, stage: Stage, rules: PipelineRouter) -> tuple[PipelineRouter, dict[str, Any]]:
        settings, pipeline = self.settings, rules.pipeline
        device = chosen_device(settings.device)
        algorithm = settings.algorithm
        if self.env.simulated:
            algorithm = algorithm.model_copy(update={"epochs": settings.simulation.epochs})
        learner = GroupPPO(rules.layout, settings.policy, algorithm, settings.seed, device)
        progress = run_folder.Progress(self.out, learner)
        if settings.warm_start and learner.round == 0:
            earlier = warm_router(settings, pipeline.kind)
            learner.network.adopt(earlier.network, earlier.layout)

        async def play(starts: Sequence[Start], choose: Choose) -> list[Ended | None]:
            return [
                Ended(one.score, np.array(one.costs) / pipeline.cost_unit, np.arange(len(one.costs)) + 1)
                if one
                else None
                for one in await stage.in_step(rules, starts, choose)
            ]

        # A tool is left as it is: no decision could make up for its absence.
        agents = [name for name in pipeline.agents if pipeline.seats[name].model]
        costs, (low, high) = np.resize(_BUDGETS, len(agents)), np.sqrt(settings.conditions.weight_range)

        def draw(tasks: Sequence[Task], rng: np.random.Generator) -> list[Start]:
            """An episode costs about one unit, so low weights all call for the same, and the longest, episodes.
            Weights are therefore uniform in their square root, not in their logarithm."""
            starts = drawn_starts(settings, agents, costs, pipeline.cost_unit, tasks, rng)
            return [replace(start, weight=rng.uniform(low, high) ** 2) for start in starts]

        facts = await Rounds(learner, settings, self.online, 0, self.splits.train, draw, play, stage.batch).run(
            progress
        )
        trained = {"network": learner.network.arrays(), "weight_range": settings.conditions.weight_range}
        return rules.changed(**trained, trained_on=self.trained_on, command=self.command), facts


def _refuse_idle_settings(settings: TrainSettings, section: str) -> None:
    plain = TrainSettings()
    idle = [
        name for name in ("folds", "paths", "online", "simulation") if getattr(settings, name) != getattr(plain, name)
    ]
    idle += [
        f"algorithm.{name}"
        for name in ("rounds", "groups", "group_size", "imitation", *["epochs"] * (section == "simulation"))
        if getattr(settings.algorithm, name) != getattr(plain.algorithm, name)
    ]
    if idle := [name for name in idle if name != section]:
        raise PuppeteerError(
            f"{idle[0]} has no effect on this pipeline; its training is set by {section}.rounds, {section}.groups "
            f"and {section}.group_size"
        )
