"""Live training: the agents are called as the policy asks for them, so that calls it never wants are never paid for.

Only a pilot and the tasks for evaluation are recorded in full. The pilot gives the cost unit, the estimates and a
first policy. Several rounds are then in flight at once, each with the policy as it was when the round began, so a
slow call holds up only its own episode. Every episode that is started is awaited, or fast agents would be favoured.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from puppeteer.models.function import Function
from puppeteer.pool.agents import load_agents
from puppeteer.pool.environment import Environment
from puppeteer.recording.caller import Caller, Down, Outage, SpendLimit, agreed_limit, open_caller
from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.record import record
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.rollout.experience import Chances, Experience, Trajectories, scored_episodes
from puppeteer.rollout.live import run_episode, together
from puppeteer.rollout.prepare import hash_questions
from puppeteer.router import Call, Episode, Router, Step
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.network import View, probabilities, scores
from puppeteer.tasks.task import Task
from puppeteer.training.run_folder import Progress
from puppeteer.training.settings import TrainSettings
from puppeteer.training.trainer import Trainer, one_thread

log = logging.getLogger(__name__)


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
        tasks = env.tasks()
        # In the order of their hashes, so that a file sorted by topic still gives a fair pilot.
        tasks = [tasks[index] for index in np.argsort(hash_questions(task.question for task in tasks), stable=True)]
        train, validation, test = ([t for t in tasks if t.split == split] for split in ("train", "validation", "test"))
        pilot, held_out = settings.online.pilot, settings.online.test_tasks
        self.recorded = _Part(env.folder, env.spec, (*train[:pilot], *validation[: pilot // 4], *test[:held_out]))
        self.tasks = train[pilot:] or train
        self.max_spend = agreed_limit(env, settings.max_spend, self._estimate)
        self.facts: dict[str, Any] = {"calls_made": 0, "spent": 0.0}

    def _estimate(self) -> float:
        """At most: as if every task that is drawn were recorded in full."""
        drawn = self.tasks[: self.settings.online.rounds * self.settings.online.groups]
        return estimate_recording(replace(self.recorded, chosen=tuple({*self.recorded.chosen, *drawn}))).cost

    def record_pilot(self) -> Recorded:
        log.info("Recording the pilot and the tasks for evaluation")
        summary = asyncio.run(record(self.recorded, self.settings.concurrency, self.max_spend, None, self.callables))
        if summary.stopped:
            raise PuppeteerError(summary.stopped)
        self.facts = {"calls_made": summary.calls_made, "spent": summary.spent}
        if self.max_spend is not None:
            self.max_spend = max(self.max_spend - summary.spent - summary.maybe_spent, 0)
        return read_recorded(self.recorded)

    def train(self, trainer: Trainer, out: Path) -> tuple[Router, dict[str, Any]]:
        """The router after the live rounds, and an account of them."""
        progress = Progress(out, trainer.learner)
        with one_thread():
            asyncio.run(self._rounds(trainer, progress))
        router = trainer.router()
        seen = np.union1d(router.trained_on, hash_questions(task.question for task in self.tasks))
        rounds = [metrics for metrics in progress.history() if "dropped" in metrics]
        self.facts |= {"rounds": len(rounds), "dropped_episodes": sum(metrics["dropped"] for metrics in rounds)}
        return trainer.measured(replace(router, trained_on=seen)), self.facts

    async def _rounds(self, trainer: Trainer, progress: Progress) -> None:
        learner, settings, online = trainer.learner, self.settings, self.settings.online
        last = settings.algorithm.rounds + online.rounds
        # A group's episodes share most of their calls, and a round's last ones keep few slots busy.
        ahead = max(2, math.ceil(4 * settings.concurrency / online.groups))
        flying: deque[asyncio.Task[Experience | None]] = deque()
        options: dict[str, Any] = {
            "concurrency": settings.concurrency,
            "max_spend": self.max_spend,
            "callables": self.callables,
        }
        async with open_caller(self.env, **options) as caller:
            try:
                for number in tqdm(range(learner.round, last), unit="live round", disable=None):
                    while len(flying) < min(ahead, last - number):
                        playing = self._round(trainer, _frozen(trainer), caller, number + len(flying))
                        flying.append(asyncio.create_task(playing))
                    played = await flying.popleft()
                    metrics = learner.learn_from(played, online.pace * (last - number) / online.rounds)
                    dropped = online.groups * online.group_size - (played.episodes if played else 0)
                    progress.log(metrics | {"dropped": dropped})
                    progress.save()
            except SpendLimit as limit:
                log.warning("Live training ends early: %s", limit)
                self.facts["stopped"] = str(limit)
            finally:
                for task in flying:
                    task.cancel()
                await asyncio.gather(*flying, return_exceptions=True)
        self.facts["calls_made"] += caller.calls_made
        self.facts["spent"] += caller.spent

    async def _round(self, trainer: Trainer, policy: Chances, caller: Caller, number: int) -> Experience | None:
        """None if every episode was dropped."""
        online, pool, estimates = self.settings.online, trainer.replay.pool, trainer.replay.estimates
        drawn = self.settings.conditions.draw(estimates.mean_cost, online.groups, trainer.learner.generator(number, 0))
        totals = np.full((3, online.groups, online.group_size), np.nan)  # return, score and cost
        decisions: list[list[tuple[np.ndarray, ...]]] = [[] for _ in range(totals[0].size)]

        async def one(index: int) -> None:
            group, member = divmod(index, online.group_size)
            # The tasks are taken in turn, so that none is drawn twice before all have been drawn.
            task = self.tasks[((number - self.settings.algorithm.rounds) * online.groups + group) % len(self.tasks)]
            made = Trajectories(policy, trainer.learner.generator(number, 0, index))
            weight, price = drawn["weight"][group], dict(zip(pool.agents, drawn["price"][group], strict=True))
            episode = Episode(
                pool,
                estimates,
                lambda seen: made.choose(seen, np.array([index])),
                task.question,
                weight,
                drawn["budget"][group] * pool.cost_unit,
                [agent for agent, there in zip(pool.agents, drawn["available"][group], strict=True) if not there],
                price,
            )
            charged: list[tuple[int, float]] = []

            async def perform(call: Call) -> Step:
                step = await caller.run(self.agents[call.agent].perform(call.question, call.read, call.sample))
                step = replace(step, cost=step.cost * price[call.agent])
                charged.append((call.path, step.cost / pool.cost_unit))
                return step

            try:
                await run_episode(episode, perform)
                score = await caller.run(self.grader.scoring(task, episode.answer))
            except Down:
                raise
            except Outage:
                return  # an outage is not a wrong answer
            if score is not None:
                paths, costs = np.array(charged).reshape(-1, 2).T
                steps = np.tril(paths[:, None] == paths).sum(1)
                reward = self.settings.reward
                total = reward.of_stop(np.array(score)) + reward.of_call(weight, costs, steps).sum()
                totals[:, group, member], decisions[index] = (total, score, costs.sum()), made.decisions

        await together(map(one, range(len(decisions))))
        kept = [decision for episode in decisions for decision in episode]
        return scored_episodes(kept, *totals) if kept else None


def _frozen(trainer: Trainer) -> Chances:
    weights = trainer.learner.network.arrays()

    def chances(seen: View) -> np.ndarray:
        return probabilities(scores(weights, seen.context, seen.rows), seen.mask)

    return chances
