"""Whole episodes of a pipeline, scored. Training, evaluation, `record` and the Gymnasium environment all play here.

Calls go through the recording. A simulation's are answered on the spot, so its episodes can move in step and have
their decisions made in one batch.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import Any, TypeVar

import numpy as np

from puppeteer.models.spec import SimulatedModel
from puppeteer.models.types import Reply, Request
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import pipeline_agents
from puppeteer.recording.caller import DEFAULT_CONCURRENCY, Caller, Down, Outage, open_caller
from puppeteer.recording.replay import replay
from puppeteer.router import Call, Step
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.network import View
from puppeteer.router.running import run_episode
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.pipeline.router import PipelineRouter
from puppeteer.simulations import Simulation
from puppeteer.tasks.task import Task

T = TypeVar("T")
Choose = Callable[[View, np.ndarray], np.ndarray]  # from decisions, and whose they are, to actions

IN_STEP = 64  # simulated episodes
_REMEMBERED = 100_000  # simulated steps
NO_SCORE = "the grader gave no score"


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Await all. The first failure cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


@dataclass(frozen=True)
class Start:
    """A task, and the conditions of an episode on it."""

    task: Task
    weight: float | None = None
    budget: float | None = None  # in the prices' unit
    unavailable: Sequence[str] = ()
    prices: Mapping[str, float] = field(default_factory=dict)  # as multiples of the agents' own

    def begin(self, router: PipelineRouter, by_rule: bool = False) -> PipelineEpisode:
        """An episode that halts at each decision, unless it goes by the rules."""
        unavailable = [self.unavailable] if isinstance(self.unavailable, str) else self.unavailable
        desk = router.desk(self.task.question, self.budget, unavailable, self.prices)
        return PipelineEpisode(desk, router.checked_weight(self.weight), None, by_rule)


@dataclass(frozen=True)
class Played:
    score: float
    calls: tuple[str, ...]
    costs: tuple[float, ...]  # of each call, in the prices' unit
    used: Sequence[tuple[str, float]]  # the role and the tokens of each call
    returned: Step | None
    invalid: int  # replies that the gate refused
    dropped: int  # messages that stayed invalid
    stopped: str

    @classmethod
    def of(cls, episode: PipelineEpisode, score: float) -> "Played":
        calls, costs, desk = (step.agent for step in episode.steps), (step.cost for step in episode.steps), episode.desk
        gate = desk.invalid, len(desk.dropped)
        return cls(score, tuple(calls), tuple(costs), desk.used, episode.answered_by, *gate, episode.workflow.stopped)


def _priced(step: Step, episode: PipelineEpisode) -> Step:
    factor = episode.desk.prices.get(step.agent, 1)
    return step if factor == 1 else replace(step, cost=step.cost * factor)


def advance_by(at_hand: Callable[[Call], Step | None], episode: PipelineEpisode) -> bool:
    """Up to the episode's next decision, or its end, with steps that take no waiting. False if one is not at hand."""
    while calls := episode.next_calls():
        for call in calls:
            if (step := at_hand(call)) is None:
                return False
            episode.add(call, _priced(step, episode))
    return True


class Stage:
    def __init__(self, env: Environment, router: PipelineRouter, caller: Caller | None, episodes: int = 1) -> None:
        """Without a caller, `env` is a simulation. With one, at most `episodes` run at once."""
        self.agents, self.grader, self.caller = pipeline_agents(router, env), env.grader(), caller
        self.batch = 1 if caller else IN_STEP
        self.failure = ""  # why the latest episode to be dropped was
        self._slots = asyncio.Semaphore(episodes)
        self._steps: dict[tuple[Any, ...], Step | None] = {}
        models = env.spec.models.items()
        self._simulations = {name: Simulation(spec) for name, spec in models if isinstance(spec, SimulatedModel)}

    def _simulate(self, backend: str, request: Request) -> Reply:
        return self._simulations[backend].reply(request)

    def _simulated_step(self, call: Call) -> Step | None:
        """Episodes on one task share most of their calls."""
        key = (call.agent, call.prompt, call.sample, call.question, call.read)
        if key not in self._steps:
            if len(self._steps) >= _REMEMBERED:
                self._steps.clear()
            self._steps[key] = replay(self.agents[call.agent].reply_to(call), self._simulate)
        return self._steps[key]

    async def advance(self, episode: PipelineEpisode) -> None:
        """Make calls up to the episode's next decision, or its end. Raises Outage if one gets no reply."""
        if (caller := self.caller) is None:
            advance_by(self._simulated_step, episode)
            return

        async def perform(call: Call) -> Step:
            return _priced(await caller.run(self.agents[call.agent].reply_to(call)), episode)

        await run_episode(episode, perform)

    async def score(self, task: Task, episode: PipelineEpisode) -> float | None:
        scoring = self.grader.scoring(task, episode.answer)
        return await self.caller.run(scoring) if self.caller else replay(scoring, self._simulate)

    async def play(self, router: PipelineRouter, starts: Sequence[Start]) -> list[Played | None]:
        """The router's own episodes. None stands for one with an outage or no score, which is not a wrong answer."""
        parts = (starts[first : first + self.batch] for first in range(0, len(starts), self.batch))
        choose = (lambda seen, _: router.choose(seen)) if router.network else None
        jobs = [self.in_step(router, part, choose) for part in parts]
        batches = [await jobs[0]] if len(jobs) == 1 else await together(jobs)  # `failure` is then that episode's
        return [played for batch in batches for played in batch]

    async def in_step(
        self, router: PipelineRouter, starts: Sequence[Start], choose: Choose | None
    ) -> list[Played | None]:
        """At most `batch` episodes, with their decisions left to `choose`, or else to the rules."""
        async with self._slots:
            episodes = [start.begin(router, by_rule=choose is None) for start in starts]
            running = list(range(len(episodes)))
            try:
                while running:
                    for index in running:
                        await self.advance(episodes[index])
                    waiting = {index: seen for index in running if (seen := episodes[index].pending)}
                    if (running := list(waiting)) and choose:
                        seen = View(*map(np.concatenate, zip(*waiting.values(), strict=True)))
                        for index, action in zip(running, choose(seen, np.array(running)).tolist(), strict=True):
                            episodes[index].take(action)
                scores = [await self.score(one.task, episode) for one, episode in zip(starts, episodes, strict=True)]
            except Down:
                raise
            except Outage as outage:
                self.failure = str(outage)
                return [None] * len(starts)
        if None in scores:
            self.failure = NO_SCORE
        return [None if score is None else Played.of(one, score) for one, score in zip(episodes, scores, strict=True)]


@asynccontextmanager
async def open_stage(
    env: Environment, router: PipelineRouter, concurrency: int = DEFAULT_CONCURRENCY, **options: Any
) -> AsyncIterator[Stage]:
    """`options` are those of `open_caller`."""
    if env.simulated:
        yield Stage(env, router, None)
        return
    pipeline_agents(router, env)  # a mismatch is reported before a recording is opened
    async with open_caller(env, concurrency=concurrency, **options) as caller:
        yield Stage(env, router, caller, 2 * concurrency)


async def measured_rules(stage: Stage, rules: PipelineRouter, tasks: Sequence[Task]) -> PipelineRouter:
    """With the cost unit, and the tokens of each role, that their episodes on these tasks give."""
    played = finished(stage, await stage.play(rules, [Start(task) for task in tasks]))
    tokens = defaultdict(list)
    for role, count in (call for one in played for call in one.used):
        tokens[role].append(count)
    usual = {role: fmean(counts) for role, counts in tokens.items()}
    return rules.changed(pipeline=replace(rules.pipeline, cost_unit=means(played)[1] or 1.0, usual=usual))


def finished(stage: Stage, episodes: Sequence[Played | None]) -> list[Played]:
    if not any(episodes):
        raise PuppeteerError(f"no episode could be finished and scored: {stage.failure or 'there are no tasks'}")
    return [one for one in episodes if one]


def means(played: Sequence[Played]) -> tuple[float, float]:
    return fmean(one.score for one in played), fmean(sum(one.costs) for one in played)
