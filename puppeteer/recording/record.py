"""Filling a recording: every step of every task, to the workflow's depth, with the calls that score it.

A pipeline branches too widely for that, so its recording starts with the episodes of its fixed policies.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from itertools import takewhile
from typing import cast

from filelock import AsyncFileLock, Timeout
from tqdm import tqdm

from puppeteer.graders.scores import SCORES
from puppeteer.models.function import Function
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import fixed_policies, pipeline_agents
from puppeteer.recording.branches import Branch, count_steps
from puppeteer.recording.caller import DEFAULT_CONCURRENCY, Caller, Down, Outage, SpendLimit, open_caller
from puppeteer.recording.runner import NO_SCORE, Runner, Start
from puppeteer.recording.steps import StepSource, tasks_to_record
from puppeteer.recording.unreadable import ReplyWatch, Unreadable
from puppeteer.router import Step
from puppeteer.router.workflows.pipeline.workflow import PipelineWorkflow
from puppeteer.tasks.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Summary:
    tasks: int
    covered: int  # tasks with every step recorded
    unscored: int  # steps on which the grader reached no verdict; running again does not change that
    calls_made: int
    calls_estimated: int
    spent: float
    maybe_spent: float
    missing: dict[str, str]  # by task id, why a step has no reply
    stopped: str | None  # why the run ended before its last task, or why its replies are of little use


@dataclass
class _Recorder:
    source: StepSource
    caller: Caller
    policies: Sequence[PipelineWorkflow] = ()
    runner: Runner | None = None
    covered: int = 0
    unscored: int = 0
    missing: dict[str, str] = field(default_factory=dict)
    finished: set[str] = field(default_factory=set)

    async def work(self, queue: Iterator[Task], progress: tqdm) -> None:
        for task in queue:
            whole = await (self._episodes(self.runner, task) if self.runner else self._branches(task))
            self.covered += whole
            self.finished.add(task.task_id)
            progress.set_postfix_str(f"spent {self.caller.spent:.3g}", refresh=False)
            progress.update()

    async def _branches(self, task: Task) -> bool:
        known: dict[Branch, Step | None] = {}
        while branches := self.source.open_branches(task, known):
            async with asyncio.TaskGroup() as group:
                steps = [group.create_task(self._step(task, branch, known)) for branch in branches]
            known.update(zip(branches, (step.result() for step in steps), strict=True))
        for _, scoring in self.source.audits(task):
            try:
                await self.caller.run(scoring)
            except Down:
                raise
            except Outage as outage:
                self.missing[task.task_id] = str(outage)
        return all(known.values())

    async def _episodes(self, runner: Runner, task: Task) -> bool:
        whole = True
        for policy in self.policies:
            if await runner.play(policy, [Start(task)]) == [None]:
                whole = False
                if runner.failure == NO_SCORE:
                    self.unscored += 1
                else:
                    self.missing[task.task_id] = runner.failure
        return whole

    async def _step(self, task: Task, branch: Branch, known: Mapping[Branch, Step | None]) -> Step | None:
        read = branch.steps_read(known)
        try:
            step = await self.caller.run(self.source.perform(task, branch, read))
            # Those graders make no call and always reach a verdict, so there is nothing of theirs to record.
            if step is None or self.source.grader.name in SCORES:
                return step
            if await self.caller.run(self.source.scoring(task, branch, step.answer)) is None:
                self.unscored += 1
                return None
        except Down:
            raise
        except Outage as outage:
            self.missing[task.task_id] = str(outage)
            return None
        return step


async def record(
    env: Environment,
    concurrency: int = DEFAULT_CONCURRENCY,
    max_spend: float | None = None,
    limit: int | None = None,
    callables: Mapping[str, Function] | None = None,
    allow_unreadable: bool = False,
) -> Summary:
    """Make the calls that the recording lacks, for a pilot of `limit` tasks or for all.

    For imported logs, those are the calls and scores that the logs lack, on tasks drawn at random.
    It stops early if most replies hold no answer, or nearly all of one agent's, unless `allow_unreadable`.
    """
    source, tasks = StepSource(env), tasks_to_record(env, limit)
    if env.simulated:
        log.info("%s is a simulation: its replies are free and always the same, so it needs no recording", env.name)
        return Summary(len(tasks), len(tasks), 0, 0, 0, 0.0, 0.0, {}, None)
    stopped, policies = None, fixed_policies(env) if env.spec.pipeline else []
    if not policies:
        count_steps(source.specs, env.spec.workflow)  # refuses a pool that is too deep
    async with (
        _alone(env),
        open_caller(env, concurrency=concurrency, max_spend=max_spend, callables=callables) as caller,
    ):
        watch = ReplyWatch(caller, source.agents.values(), extracts=not policies, logs=bool(env.spec.outcomes))
        watched = caller if allow_unreadable else cast(Caller, watch)
        runner = Runner(env, pipeline_agents(policies[0], env), watched, 2 * concurrency) if policies else None
        recorder = _Recorder(source, watched, policies, runner)
        queue = iter(tasks)
        try:
            with tqdm(total=len(tasks), unit="task", disable=None) as progress:
                async with asyncio.TaskGroup() as group:
                    # Twice the slots, so that a call is always waiting when one comes free.
                    for _ in range(min(2 * concurrency, len(tasks))):
                        group.create_task(recorder.work(queue, progress))
        except ExceptionGroup as failures:
            first: Exception = failures
            while isinstance(first, ExceptionGroup):
                first = first.exceptions[0]
            if not isinstance(first, SpendLimit | Down | Unreadable):
                raise first from first.__cause__
            stopped = str(first)
        finally:
            # Past the first unfinished task, those that needed few calls would be too many, and they are the hard ones.
            if env.spec.outcomes and caller.store:
                caller.store.add_drawn(takewhile(recorder.finished.__contains__, (task.task_id for task in tasks)))
    paid = caller.calls_made, caller.calls_estimated, caller.spent, caller.maybe_spent
    return Summary(len(tasks), recorder.covered, recorder.unscored, *paid, recorder.missing, stopped or watch.finding())


@asynccontextmanager
async def _alone(env: Environment) -> AsyncIterator[None]:
    """Two recorders would go through the same tasks in the same order, and pay for everything twice."""
    lock = AsyncFileLock(env.recording_path.with_suffix(".lock"))
    try:
        await lock.acquire(timeout=0)
    except Timeout:
        log.info("Another `record` is filling %s; waiting for it to end", env.recording_path)
        await lock.acquire()
    try:
        yield
    finally:
        await lock.release()
