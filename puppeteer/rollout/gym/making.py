"""From an environment's folder to the episodes behind its Gymnasium adapters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from puppeteer.models.function import Function
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from puppeteer.recording.caller import DEFAULT_CONCURRENCY
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.rollout.gym.steppers import CallStepper, PrefetchingStepper, ReplayStepper, Stepper
from puppeteer.rollout.pilot import Splits, open_collector, run_pilot
from puppeteer.rollout.prepare import fit_replay, hash_questions, pool_of, question_hashes
from puppeteer.rollout.replay import Replay
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.rollout.reward import Reward
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.task import Task, in_hash_order

PILOT = 20  # training tasks


@dataclass(frozen=True)
class Source:
    collector: ReplayCollector | CallCollector
    tasks: Sequence[Task] = ()  # of all splits, for a collector that plays call by call

    def stepper(self, split: str, size: int) -> Stepper:
        collector = self.collector
        if isinstance(collector, CallCollector):
            if tasks := [task for task in self.tasks or collector.tasks if task.split == split]:
                return CallStepper(collector, tasks, self.tasks)
        elif len(rows := collector.replay.tasks(split)):
            return PrefetchingStepper(collector, rows) if size == 1 else ReplayStepper(collector, rows, size)
        self.close()
        raise PuppeteerError(f'there are no tasks in the split "{split}"; choose train, validation or test')

    def router(self) -> Router:
        """A router with no network yet, which knows what it is trained on."""
        collector = self.collector
        if isinstance(collector, CallCollector):
            hashes = hash_questions(task.question for task in self.tasks or collector.tasks if task.split == "train")
        else:
            hashes = question_hashes(collector.replay.recorded, collector.replay.training_tasks)
        return Router(collector.workflow, {}, collector.conditions.weight_range, trained_on=np.unique(hashes))

    def close(self) -> None:
        if isinstance(self.collector, CallCollector):
            self.collector.loop.close()


def open_source(
    env: str | Path | Replay | Source,
    reward: Reward | dict[str, Any] | None = None,
    pilot: int = PILOT,
    max_spend: float | None = None,
    callables: Mapping[str, Function] | None = None,
    concurrency: int = DEFAULT_CONCURRENCY,
) -> Source:
    """A pool is replayed from its recording. A pipeline makes the calls that its recording lacks.

    Args:
        reward: The settings of the reward: `alpha`, `step_cost` and `phi`.
        pilot: For a pipeline, the training tasks that its rules run on first, to give the cost unit and the estimates.
        max_spend: For a pipeline, the most that new calls may cost. Paid models need it.
        callables: For a pipeline, a function for each model of kind callable.
        concurrency: For a pipeline, the calls in flight.
    """
    if isinstance(env, Source):
        return env
    reward = reward if isinstance(reward, Reward) else Reward.checked(reward or {}, "reward")
    if isinstance(env, Replay):
        return Source(ReplayCollector(env, reward))
    loaded = load_environment(env)
    if not loaded.spec.pipeline:
        files = sorted([*loaded.folder.glob("*"), *loaded.folder.glob("prompts/*")])
        stamp = tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files)
        return Source(ReplayCollector(_fitted(loaded.folder, stamp), reward))
    loop, splits, workflow = EventLoop(), Splits.of(loaded), rules_router(loaded).workflow
    try:
        calling = {"max_spend": max_spend, "callables": callables, "concurrency": concurrency}
        collector = open_collector(loop, loaded, workflow, splits, **calling)
        collector.reward = reward
        run_pilot(collector, (splits.train or splits.test)[:pilot])
    except BaseException:
        loop.close()
        raise
    return Source(collector, in_hash_order(loaded.tasks()))


@lru_cache(maxsize=2)
def _fitted(folder: Path, _stamp: object) -> Replay:
    """Copies of an environment share one replay, for as long as its files do not change."""
    env = load_environment(folder)
    recorded = read_recorded(env)
    return fit_replay(pool_of(env, recorded), recorded)
