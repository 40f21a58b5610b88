"""Live training: the agents are called as the policy asks for them, so that calls it never wants are never paid for.

Only a pilot and the tasks for evaluation are recorded in full. The pilot gives the cost unit, the estimates and a
first policy. Once the live rounds are over, their calls are trained on again and again, like any recording's.
"""

import asyncio
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
import polars as pl

from puppeteer.models.function import Function
from puppeteer.pool.agents import load_agents
from puppeteer.pool.environment import Environment
from puppeteer.recording.caller import Caller, Down, Outage, agreed_limit, open_caller
from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.record import record
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.recording.runner import Choose, Start, together
from puppeteer.rollout.live import run_episode
from puppeteer.rollout.replay import Replay
from puppeteer.router import Call, Episode, Router, Step
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.network import View
from puppeteer.tasks.task import Task, in_hash_order
from puppeteer.training.rounds import Ended, Rounds, drawn_starts, live_fingerprint
from puppeteer.training.run_folder import Progress
from puppeteer.training.settings import TrainSettings
from puppeteer.training.trainer import Trainer, one_thread

log = logging.getLogger(__name__)

_BACKLOG = 12  # a group may need just one call, and a round waits for its slowest


@dataclass(frozen=True)
class _Part(Environment):
    """An environment with only some of its tasks."""

    chosen: tuple[Task, ...]

    def tasks(self) -> list[Task]:
        return list(self.chosen)


class LiveRun:
    def __init__(self, env: Environment, settings: TrainSettings, callables: Mapping[str, Function] | None) -> None:
        self.env, self.settings, self.callables = env, settings, callables
        self.agents, self.grader = {agent.name: agent for agent in load_agents(env)}, env.grader()
        tasks = in_hash_order(env.tasks())
        train, validation, test = ([t for t in tasks if t.split == split] for split in ("train", "validation", "test"))
        pilot, held_out = settings.online.pilot, settings.online.test_tasks
        self.recorded = _Part(
            env.folder, env.spec, (*train[:pilot], *validation[: settings.online.validation_pilot], *test[:held_out])
        )
        self.tasks = train[pilot:] or train
        self.fingerprint = live_fingerprint(env, train)
        self.max_spend = agreed_limit(env, settings.max_spend, self._estimate)
        self.facts: dict[str, Any] = {"calls_made": 0, "spent": 0.0}
        self._pilot_cost = 0.0
        # By the start that a group shares, for as long as any of its episodes runs.
        self._firsts: WeakValueDictionary[int, Episode] = WeakValueDictionary()

    def _estimate(self) -> float:
        """At most: as if every task that is drawn were recorded in full."""
        return estimate_recording(self._drawn()).cost

    def _drawn(self) -> _Part:
        drawn = self.tasks[: self.settings.online.rounds * self.settings.online.groups]
        return replace(self.recorded, chosen=tuple(dict.fromkeys([*self.recorded.chosen, *drawn])))

    def record_pilot(self) -> Recorded:
        log.info("Recording the pilot and the tasks for evaluation")
        summary = asyncio.run(record(self.recorded, self.settings.concurrency, self.max_spend, None, self.callables))
        if summary.stopped:
            raise PuppeteerError(summary.stopped)
        self.facts = {"calls_made": summary.calls_made, "spent": summary.spent}
        self._pilot_cost = summary.spent + summary.maybe_spent
        return read_recorded(self.recorded)

    def train(self, trainer: Trainer, out: Path) -> tuple[Router, dict[str, Any]]:
        """The router after the live rounds, and an account of them."""
        with one_thread():
            asyncio.run(self._rounds(trainer, Progress(out, trainer.learner)))
        # One pass over each task, with the pilot's estimates, gains next to nothing on real pools. This gains a point.
        log.info("Training on every call so far")
        return trainer.continued(self._called()).fit(), self.facts

    def _called(self) -> Recorded:
        """Many rounds are in flight when `max_spend` ends them, and their calls are paid for like any other."""
        recorded = read_recorded(self._drawn())
        called = pl.int_range(pl.len()).is_in(recorded.steps["task"].unique().to_list())
        return replace(recorded, tasks=recorded.tasks.with_columns(pl.when(called).then("split").fill_null("unused")))

    async def _rounds(self, trainer: Trainer, progress: Progress) -> None:
        settings, pool = self.settings, trainer.replay.pool
        draw = partial(drawn_starts, settings, pool.agents, trainer.replay.estimates.mean_cost, pool.cost_unit)
        options: dict[str, Any] = {"max_spend": self.max_spend, "callables": self.callables}
        async with open_caller(self.env, concurrency=settings.concurrency, **options) as caller:
            caller.count_earlier(self._pilot_cost)
            play = partial(self._episode, trainer.replay, caller)
            first = settings.algorithm.rounds
            rounds = Rounds(trainer.learner, settings, settings.online, first, self.tasks, draw, play, backlog=_BACKLOG)
            self.facts |= await rounds.run(progress)
        self.facts["calls_made"] += caller.calls_made
        self.facts["spent"] += caller.spent

    async def _episode(
        self, replay: Replay, caller: Caller, starts: Sequence[Start], choose: Choose
    ) -> list[Ended | None]:
        (start,), pool = starts, replay.pool

        def decide(seen: View) -> np.ndarray:
            return choose(seen, np.zeros(1, int))

        if (first := self._firsts.get(id(start))) is None:
            conditions = (start.weight or 0, start.budget, start.unavailable, start.prices)
            first = self._firsts[id(start)] = Episode(pool, replay.estimates, decide, start.task.question, *conditions)
        episode = first.twin(decide)
        charged: list[tuple[int, float]] = []

        async def perform(call: Call) -> Step:
            step = await caller.run(self.agents[call.agent].reply_to(call))
            step = replace(step, cost=step.cost * start.prices[call.agent])
            charged.append((call.path, step.cost / pool.cost_unit))
            return step

        try:
            await run_episode(episode, perform)
            score = await caller.run(self.grader.scoring(start.task, episode.answer))
            if self.grader.makes_calls:  # or only the steps that were returned could be trained on later
                await together(caller.run(self.grader.scoring(start.task, step.answer)) for step in episode.steps)
        except Down:
            raise
        except Outage:
            return [None]  # an outage is not a wrong answer
        paths, costs = np.array(charged).reshape(-1, 2).T
        return [None if score is None else Ended(score, costs, np.tril(paths[:, None] == paths).sum(1))]
