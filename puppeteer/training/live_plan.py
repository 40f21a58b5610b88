"""What a live run of a pool will call, and what that will cost. Importing it loads no torch, so `check` can use it.

A pool is deep if even a pilot would be too much to record in full. Its pilot then holds only the steps at depth 1,
and every longer chain is called live, in training and in evaluation.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from puppeteer.pool.environment import Environment
from puppeteer.recording.branches import count_steps
from puppeteer.recording.estimate import Estimate, estimate_recording
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.task import SPLITS, Task, in_hash_order
from puppeteer.training.settings import Online

DEEP = 200  # steps that one task can have
CHAINS_PER_TASK = 16  # of the pilot, that are lengthened at random after the live rounds
_EPISODES_PER_TASK = 5  # that differ, among those that an evaluation plays at all its cost weights
_CHAINS_PER_READER = 8  # that are tried on each tuning task, to tune the baseline that reads as deeply as the router


@dataclass(frozen=True)
class Part(Environment):
    """An environment with only some of its tasks."""

    chosen: tuple[Task, ...]

    def tasks(self) -> list[Task]:
        return list(self.chosen)


class Stage(NamedTuple):
    steps: float  # a step is one agent's turn, with its tool's calls and the grader's
    cost: float


def steps_per_task(env: Environment) -> float:
    """Infinite for a pool that `record` refuses."""
    try:
        return count_steps(list(env.spec.agents.values()), env.spec.workflow)
    except PuppeteerError:
        return math.inf


def is_deep(env: Environment) -> bool:
    return not env.spec.pipeline and env.spec.workflow.depth > 1 and steps_per_task(env) > DEEP


def shallow(env: Environment) -> Environment:
    """The same pool at depth 1. Its calls are among the deep pool's, with the same keys."""
    workflow = env.spec.workflow.model_copy(update={"depth": 1})
    return replace(env, spec=env.spec.model_copy(update={"workflow": workflow}))


class LivePlan:
    def __init__(self, env: Environment, online: Online, paths: int = 1) -> None:
        self.env, self.online, self.paths = env, online, paths
        self.steps_per_task, self.deep = steps_per_task(env), is_deep(env)
        tasks = in_hash_order(env.tasks())
        self.train, validation, test = ([task for task in tasks if task.split == split] for split in SPLITS)
        self.validation, self.test = validation[: online.validation_pilot], test[: online.test_tasks]
        self.live_tasks = self.train[online.pilot :] or self.train

    @cached_property
    def pilot(self) -> Environment:
        """What is recorded before the first round: some training tasks, and the tasks for evaluation."""
        part = Part(self.env.folder, self.env.spec, (*self.train[: self.online.pilot], *self.validation, *self.test))
        return shallow(part) if self.deep else part

    @cached_property
    def drawn(self) -> Environment:
        """The tasks that can have calls once the rounds are over.

        Reading a deep pool's recording takes thousands of look-ups for a task, so only its training tasks are here.
        """
        first = self.train[: self.online.pilot] if self.deep else self.pilot.tasks()
        live = self.live_tasks[: self.online.rounds * self.online.groups]
        return Part(self.env.folder, self.env.spec, tuple(dict.fromkeys([*first, *live])))

    @property
    def tuning(self) -> list[Task]:
        """The tasks on which a deep pool's chains are tuned."""
        return self.validation or self.train[: max(self.online.validation_pilot, 1)]

    def stages(self, estimate: Estimate | None = None) -> dict[str, Stage]:
        """Of a deep pool. Every episode is taken to run to its last step, each at the cost of a step of the pilot.

        `estimate` is that of the pilot, if it is at hand.
        """
        online, per_task = self.online, steps_per_task(self.pilot)
        estimate = estimate or estimate_recording(self.pilot)
        episode = self.paths * self.env.spec.workflow.max_steps
        readers = sum(agent.reads != "task" for agent in self.env.spec.agents.values())
        rounds = online.rounds * online.groups * online.group_size * episode
        chains = CHAINS_PER_TASK * len(self.train[: online.pilot]) * (self.env.spec.workflow.max_steps - 2)
        evaluation = _EPISODES_PER_TASK * episode * len(self.validation + self.test)
        evaluation += _CHAINS_PER_READER * readers * len(self.tuning)
        step_cost = estimate.per_task / per_task
        return {
            "pilot": Stage(estimate.left * per_task, estimate.cost),
            "live rounds": Stage(rounds, rounds * step_cost),
            "longer chains": Stage(chains, chains * step_cost),
            "evaluation": Stage(evaluation, evaluation * step_cost),
        }

    def cost(self) -> float:
        """For a pool that is not deep, as if every task that is drawn were recorded in full."""
        return sum(stage.cost for stage in self.stages().values()) if self.deep else estimate_recording(self.drawn).cost
