"""Live training: the agents are called as the policy asks for them, so that calls it never wants are never paid for.

Only a pilot and the tasks for evaluation are recorded in full. The pilot gives the cost unit, the estimates and a
first policy. Once the live rounds are over, their calls are trained on again and again, like any recording's.
"""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import polars as pl
from pydantic import BaseModel

from puppeteer.models.function import Function
from puppeteer.pool.agents import Agent, load_agents
from puppeteer.pool.environment import Environment
from puppeteer.recording.caller import agreed_limit
from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.record import record
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.recording.runner import open_runner
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.router.callables import wait_for
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.task import Task, in_hash_order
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


@dataclass(frozen=True)
class _Part(Environment):
    """An environment with only some of its tasks."""

    chosen: tuple[Task, ...]

    def tasks(self) -> list[Task]:
        return list(self.chosen)


class LivePool:
    def __init__(self, env: Environment, settings: TrainSettings, callables: Mapping[str, Function] | None) -> None:
        self.env, self.settings, self.callables = env, settings, callables
        self.agents = {agent.name: agent for agent in load_agents(env)}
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

    def _estimate(self) -> float:
        """At most: as if every task that is drawn were recorded in full."""
        return estimate_recording(self._drawn()).cost

    def _drawn(self) -> _Part:
        drawn = self.tasks[: self.settings.online.rounds * self.settings.online.groups]
        return replace(self.recorded, chosen=tuple(dict.fromkeys([*self.recorded.chosen, *drawn])))

    def record_pilot(self) -> Recorded:
        log.info("Recording the pilot and the tasks for evaluation")
        summary = wait_for(record(self.recorded, self.settings.concurrency, self.max_spend, None, self.callables))
        if summary.stopped:
            raise PuppeteerError(summary.stopped)
        self.facts = {"calls_made": summary.calls_made, "spent": summary.spent}
        self._pilot_cost = summary.spent + summary.maybe_spent
        return read_recorded(self.recorded)

    def play_rounds(self, trainer: Trainer, out: Path) -> dict[str, Any]:
        """Train on through the live rounds, and return an account of them."""
        settings, online = self.settings, self.settings.online
        options: dict[str, Any] = {"max_spend": self.max_spend, "callables": self.callables}
        with EventLoop() as loop:
            runner = loop.enter(
                open_runner(self.env, self.agents, settings.concurrency, 2 * online.group_size, **options)
            )
            assert runner.caller
            runner.caller.count_earlier(self._pilot_cost)
            collector = CallCollector(
                trainer.router().workflow,
                runner,
                loop,
                self.tasks,
                reward=settings.reward,
                conditions=settings.conditions,
                groups_in_flight=_BACKLOG * settings.concurrency,
                first_round=settings.algorithm.rounds,
            )
            self.facts |= trainer.fit_live(collector, online, out)
        self.facts["calls_made"] += runner.caller.calls_made
        self.facts["spent"] += runner.caller.spent
        return self.facts

    def called(self) -> Recorded:
        """Many rounds are in flight when `max_spend` ends them, and their calls are paid for like any other."""
        recorded = read_recorded(self._drawn())
        called = pl.int_range(pl.len()).is_in(recorded.steps["task"].unique().to_list())
        return replace(recorded, tasks=recorded.tasks.with_columns(pl.when(called).then("split").fill_null("unused")))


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
