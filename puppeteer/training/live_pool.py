"""Live training: the agents are called as the policy asks for them, so that calls it never wants are never paid for.

Only a pilot and the tasks for evaluation are recorded in full. The pilot gives the cost unit, the estimates and a
first policy. Once the live rounds are over, their calls are trained on again and again, like any recording's.
A deep pool's pilot is recorded only to depth 1; see live_plan.py.
"""

import hashlib
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import BaseModel

from puppeteer.evaluation.baselines.tuning import Tuner
from puppeteer.evaluation.deep_testbed import DeepTestbed
from puppeteer.evaluation.replay_testbed import ReplayTestbed
from puppeteer.evaluation.settings import curve_weights
from puppeteer.evaluation.trial import Testbed, Trial, run_trial
from puppeteer.models.function import Function
from puppeteer.pool.agents import Agent, load_agents
from puppeteer.pool.environment import Environment
from puppeteer.recording.caller import Caller, SpendLimit, agreed_limit
from puppeteer.recording.record import Summary, record
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.recording.runner import Runner, Start, open_runner
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.rollout.collector import generator
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.rollout.play import with_curve
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.callables import wait_for
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.network import Observation
from puppeteer.router.workflows.protocol import Conditions
from puppeteer.tasks.task import Task
from puppeteer.training.live_plan import CHAINS_PER_TASK, LivePlan
from puppeteer.training.settings import TrainSettings
from puppeteer.training.trainer import Trainer

log = logging.getLogger(__name__)

_RELEASED_FIELDS = {
    "AgentSpec": {
        "model",
        "role",
        "reads",
        "tool",
        "then",
        "calls",
        "max_tokens",
        "temperature",
        "top_p",
        "stop",
        "extra",
    },
    "Price": {"input", "output", "cached", "call", "parameters"},
    "WorkflowSpec": {"kind", "max_steps", "last_k", "depth"},
}
_BACKLOG = 12  # a group may need just one call, and a round waits for its slowest


class LivePool:
    def __init__(self, env: Environment, settings: TrainSettings, callables: Mapping[str, Function] | None) -> None:
        self.env, self.settings, self.callables = env, settings, callables
        self.agents = {agent.name: agent for agent in load_agents(env)}
        self.plan = LivePlan(env, settings.online, settings.paths)
        self.fingerprint = live_fingerprint(env, self.plan.train)
        self.max_spend = agreed_limit(env, settings.max_spend, self.plan.cost)
        self.facts: dict[str, Any] = {"calls_made": 0, "spent": 0.0}
        self._taken = 0.0  # from max_spend, by the stages that are over
        self._whole: list[str] = []  # the ids of the pilot's tasks that lack no step

    def record_pilot(self) -> Recorded:
        log.info("Recording the pilot and the tasks for evaluation%s", ", to depth 1" if self.plan.deep else "")
        summary = wait_for(record(self.plan.pilot, self.settings.concurrency, self.max_spend, None, self.callables))
        if summary.stopped:
            raise PuppeteerError(summary.stopped)
        self._count(summary)
        recorded = read_recorded(self.plan.pilot)
        self._whole = recorded.tasks.filter("covered")["task_id"].to_list()
        return recorded

    def play_rounds(self, trainer: Trainer, out: Path) -> dict[str, Any]:
        """Train on through the live rounds, and return the run's account of its calls, which later stages add to."""
        settings = self.settings
        # REINFORCE has no correction for episodes that an older policy played, so few of its rounds run ahead.
        backlog = 0 if settings.algorithm.baseline == "none" else _BACKLOG * settings.concurrency
        with self._calling(self._kept_for("longer chains", "evaluation")) as (runner, loop):
            collector = CallCollector(
                trainer.router().workflow,
                runner,
                loop,
                self.plan.live_tasks,
                reward=settings.reward,
                conditions=settings.conditions,
                groups_in_flight=backlog,
                first_round=settings.algorithm.rounds,
            )
            self.facts |= trainer.fit_live(collector, settings.online, out)
        if self.plan.deep:
            with self._calling(self._kept_for("evaluation")) as (runner, loop), suppress(SpendLimit):
                loop.run(self._try_longer_chains(trainer.router(), runner))
        return self.facts

    async def _try_longer_chains(self, router: Router, runner: Runner) -> None:
        """On the pilot's training tasks, follow the router, but call readers at random wherever it would stop.

        A router that learned from depth 1 seldom tries a longer chain, and so would never find one that pays.
        """
        pool, rng = router.workflow.pool, generator(self.settings.seed)
        tasks = self.plan.train[: self.settings.online.pilot] * CHAINS_PER_TASK
        weights = self.settings.conditions.weights(len(tasks), rng).tolist()
        order = rng.random((len(tasks), len(pool.agents)))  # drawn beforehand, so that a resumed run pays for none

        def choose(obs: Observation, episodes: np.ndarray) -> np.ndarray:
            own, readers = router.choose(obs), obs.mask[:, : len(pool.agents)] & pool.readers
            return np.where((own >= len(pool.options)) & readers.any(1), (order[episodes] * readers).argmax(1), own)

        starts = [Start(task, Conditions(weight, paths=1)) for task, weight in zip(tasks, weights, strict=True)]
        await runner.play(router.workflow, starts, choose)

    def called(self) -> Recorded:
        """Many rounds are in flight when `max_spend` ends them, and their calls are paid for like any other."""
        recorded = read_recorded(self.plan.drawn)
        called = pl.int_range(pl.len()).is_in(recorded.steps["task"].unique().to_list())
        tasks = recorded.tasks.with_columns(pl.when(called).then("split").fill_null("unused"))
        if self.plan.deep:  # the cascade that training first imitates is tuned on the tasks that are whole at depth 1
            tasks = tasks.with_columns(covered=pl.col("task_id").is_in(self._whole))
        return replace(recorded, tasks=tasks)

    def start_from(self, trainer: Trainer) -> Router | None:
        """The router that goes on to train on every call, or None to begin afresh.

        PPO leaves a deep pool's first router so sure of where to stop that it would never take the longer chains.
        """
        return None if self.plan.deep and self.settings.algorithm.baseline == "group" else trainer.router()

    def measure_deeply(self, shallow: ReplayTestbed, fitted: Replay) -> tuple[Router, Trial, Testbed]:
        """Evaluate a deep pool's router on the calls that it asks for. `fitted` is the pilot with its estimates."""
        plan, router, settings = self.plan, shallow.router, self.settings.eval
        tuner = Tuner(fitted, fitted.tasks("train", "validation", covered=True), cut_offs=False)
        log.info("Making the calls of the evaluation")
        with self._calling() as (runner, loop):
            validate = CallCollector(router.workflow, runner, loop, (), plan.validation).validate
            curve = {weight: validate(router.choose, weight) for weight in curve_weights(*router.weight_range)}
            testbed = DeepTestbed(shallow, tuner, runner, loop, plan.pilot.tasks(), plan.tuning, settings.cost_weights)
            trial = run_trial(router, testbed, settings.all_weights(router.weight_range), settings.cost_weights)
            testbed.score_steps()
        return with_curve(router, curve).changed(curve_tasks=len(plan.validation)), trial, testbed

    def _kept_for(self, *later: str) -> float:
        """What is set aside from `max_spend` for a deep pool's later stages: their estimate, up to half the rest."""
        if not self.plan.deep or self.max_spend is None:
            return 0.0
        stages = self.plan.stages()
        return min(sum(stages[name].cost for name in later), (self.max_spend - self._taken) / 2)

    @contextmanager
    def _calling(self, kept: float = 0.0) -> Iterator[tuple[Runner, EventLoop]]:
        options: dict[str, Any] = {"max_spend": self.max_spend, "callables": self.callables}
        per_slot = 2 * self.settings.online.group_size
        with EventLoop() as loop:
            runner = loop.enter(open_runner(self.env, self.agents, self.settings.concurrency, per_slot, **options))
            assert runner.caller
            runner.caller.count_earlier(self._taken + kept)
            yield runner, loop
        self._count(runner.caller)

    def _count(self, stage: Summary | Caller) -> None:
        self.facts["calls_made"] += stage.calls_made
        self.facts["spent"] += stage.spent
        self._taken += stage.spent + stage.maybe_spent


@dataclass(frozen=True, repr=False)
class _Shown:
    """Settings as the first release wrote them into a fingerprint. A later field shows only where it is set."""

    settings: BaseModel

    def __repr__(self) -> str:
        name, changed = type(self.settings).__name__, self.settings.model_fields_set
        released = _RELEASED_FIELDS[name]
        values = {key: value for key, value in self.settings if key in released or key in changed}
        return f"{name}({', '.join(f'{key}={value!r}' for key, value in values.items())})"


def _rendered(agent: Agent) -> list[Any]:
    return [role.render({}) for role in (agent.role, agent.then) if role]


def live_fingerprint(env: Environment, tasks: Sequence[Task]) -> str:
    """Of what a live run asks, not of what it was told: a resumed run fills the gaps that outages left in its pilot."""
    agents = [
        (one.name, _Shown(one.spec), one.model_name, _Shown(one.price), one.tool, _rendered(one))
        for one in load_agents(env)
    ]
    grading = env.tasks_spec.model_dump(include={"grader", "judge", "function", "answers"})
    asked = agents, _Shown(env.spec.workflow), grading, [(task.question, task.gold) for task in tasks]
    return hashlib.sha256(repr(asked).encode()).hexdigest()[:32]
