"""The collector that plays call by call: a live pool, a pipeline or a simulation.

Several rounds are in flight at once, each with the policy as it was when the round began, so a slow call holds up
only its own episode. Every episode that is started is awaited, or fast agents would be favoured.
"""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

import numpy as np

from puppeteer.recording.runner import Runner, Scored, Start
from puppeteer.rollout.buffer import Rollout, Trajectories
from puppeteer.rollout.collector import ActionProbs, Schedule, generator
from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.rollout.reward import Reward
from puppeteer.router import Workflow
from puppeteer.router.workflows.protocol import Choose, Conditions
from puppeteer.tasks.task import Task

_DRAWS = 128  # random numbers for an episode's decisions; a longer episode uses them again


@dataclass
class CallCollector:
    workflow: Workflow
    runner: Runner
    loop: EventLoop
    tasks: Sequence[Task]  # for training; they are taken in turn, so none is drawn twice before all have been drawn
    validation: Sequence[Task] = ()
    reward: Reward = field(default_factory=Reward)
    conditions: ConditionRanges = field(default_factory=ConditionRanges)
    groups_in_flight: int = 0  # further rounds are begun until there are this many
    first_round: int = 0
    _in_flight: dict[int, asyncio.Task[Rollout | None]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.loop.stack.push_async_callback(self.cancel)

    def collect(self, policy: ActionProbs, schedule: Schedule, seed: int, rounds: range) -> Rollout | None:
        # A simulation waits for nothing, and would gain only a staler policy from more rounds.
        ahead = max(2, -(-self.groups_in_flight // schedule.groups)) if self.runner.caller else 1

        async def first() -> Rollout | None:
            for number in rounds[:ahead]:
                if number not in self._in_flight:
                    self._in_flight[number] = asyncio.create_task(self._round(policy, schedule, seed, number))
            return await self._in_flight.pop(rounds[0])

        return self.loop.run(first())

    def validate(self, choose: Choose | None, weight: float) -> tuple[float, float] | None:
        if not self.validation:
            return None
        played = self.runner.finished(self.play(self.workflow, choose, self.validation, weight))
        return fmean(one.score for one in played), fmean(one.episode.cost for one in played) / self.workflow.cost_unit

    def play(
        self, workflow: Workflow, choose: Choose | None, tasks: Sequence[Task], weight: float = 0.0
    ) -> list[Scored | None]:
        starts = [Start(task, Conditions(weight)) for task in tasks]
        return self.loop.run(self.runner.play(workflow, starts, (lambda obs, _: choose(obs)) if choose else None))

    async def cancel(self) -> None:
        """Give up the rounds that have been begun."""
        for task in self._in_flight.values():
            task.cancel()
        await asyncio.gather(*self._in_flight.values(), return_exceptions=True)
        self._in_flight.clear()

    async def _round(self, policy: ActionProbs, schedule: Schedule, seed: int, number: int) -> Rollout | None:
        groups, size, rng = schedule.groups, schedule.group_size, generator(seed, number, 0)
        first = (number - self.first_round) * groups
        tasks = [self.tasks[(first + group) % len(self.tasks)] for group in range(groups)]
        starts = map(Start, tasks, self.conditions.of_episodes(self.workflow, groups, rng))
        made = Trajectories(policy, rng.random((groups * size, _DRAWS)))
        played = await self.runner.play(self.workflow, [start for start in starts for _ in range(size)], made.choose)

        totals = np.full((3, groups * size), np.nan)  # return, score and cost
        for index, one in enumerate(played):
            if one:
                total = self.reward.of_calls(one.episode) + self.reward.alpha * one.score
                totals[:, index] = total, one.score, one.episode.cost / self.workflow.cost_unit
        return made.rollout(*totals.reshape(3, groups, size))
