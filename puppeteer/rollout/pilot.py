"""A pipeline's pilot: its rules run on some training tasks, which gives the cost unit and the text estimates."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, Self, cast

import numpy as np
import polars as pl

from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import pipeline_agents
from puppeteer.recording.replay import STEP_SCHEMA, Recorded, task_table
from puppeteer.recording.runner import open_runner
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.rollout.prepare import fit_replay, hash_questions
from puppeteer.rollout.replay import Replay
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.pipeline.workflow import PipelineWorkflow
from puppeteer.router.workflows.pool.pool import Pool
from puppeteer.tasks.task import SPLITS, Task, in_hash_order

_TUNING_TASKS = {True: 300, False: 50}  # by whether the models are simulated


@dataclass(frozen=True)
class Splits:
    """Each is in the order of its tasks' hashes, so that its first tasks are a fair sample."""

    train: list[Task]
    tuning: list[Task]  # some validation tasks, or else some training tasks
    test: list[Task]
    leaked: int = 0  # test tasks that were left out, as the router was trained on them

    @classmethod
    def of(cls, env: Environment, tuning_tasks: int | None = None) -> Self:
        tasks = in_hash_order(env.tasks())
        train, validation, test = ([task for task in tasks if task.split == split] for split in SPLITS)
        most = _TUNING_TASKS[env.simulated] if tuning_tasks is None else tuning_tasks
        return cls(train, (validation or train)[:most], test)

    def without(self, trained_on: np.ndarray, most: int | None = None) -> Self:
        """With at most `most` test tasks, none of which has been trained on."""
        leaks = np.isin(hash_questions(task.question for task in self.test), trained_on)
        if leaks.all():
            raise PuppeteerError("there is no test task that the router was not trained on; add some")
        test = [task for task, leak in zip(self.test, leaks, strict=True) if not leak]
        return type(self)(self.train, self.tuning, test[:most], int(leaks.sum()))


def open_collector(
    loop: EventLoop, env: Environment, workflow: PipelineWorkflow, splits: Splits, **calling: Any
) -> CallCollector:
    """It can be used until the loop is closed. `calling` has the options of `open_caller`."""
    runner = loop.enter(open_runner(env, pipeline_agents(workflow, env), **calling))
    return CallCollector(workflow, runner, loop, splits.train, splits.tuning)


def run_pilot(collector: CallCollector, tasks: Sequence[Task], reads_text: bool = True) -> Replay | None:
    """Give the collector's workflow what the rules' episodes on these tasks show.

    Returns those episodes as the replay of a pool whose one agent is the rules, if estimates were fitted on them.
    """
    workflow = cast(PipelineWorkflow, collector.workflow)
    played = collector.play(workflow.fixed(), None, tasks)
    finished, tokens = collector.runner.finished(played), defaultdict(list)
    for one in finished:
        for role, count in cast(PipelineEpisode, one.episode).context.used:
            tokens[role].append(count)
    unit = fmean(one.episode.cost for one in finished) or 1.0

    replay, ends = None, [one.episode.answered_by for one in finished]
    if reads_text and len({one.score for one in finished}) > 1 and any(end and end.answer for end in ends):
        steps = [
            {"task": at, "agent": 0, "sample": 0, "read": [], "score": one.score, "cost": one.episode.cost}
            | {"text": end.text if end else "", "answer": end and end.answer}
            for at, (one, end) in enumerate(zip(finished, ends, strict=True))
        ]
        asked = task_table([task for task, one in zip(tasks, played, strict=True) if one])
        recorded = Recorded(asked.with_columns(split=pl.lit("train")), pl.DataFrame(steps, STEP_SCHEMA), (1,), None)
        replay = fit_replay(Pool(("rules",), ("task",), (1,)), recorded, unit)
        # The estimates are too sure of the tasks that they were fitted on, so the policy trains on the others.
        collector.tasks = collector.tasks[len(tasks) :] or collector.tasks
    means = {role: fmean(counts) for role, counts in tokens.items()}
    collector.workflow = workflow.changed(cost_unit=unit, mean_tokens=means, estimates=replay and replay.estimates)
    return replay
