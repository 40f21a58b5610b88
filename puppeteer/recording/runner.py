"""Whole episodes of any workflow, played call by call and scored.

Calls go through the recording. A simulation's are answered on the spot, so its episodes can move in lock step and have
their decisions made in one batch.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

from puppeteer.models.spec import SimulatedModel
from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import Agent
from puppeteer.pool.environment import Environment
from puppeteer.recording.caller import DEFAULT_CONCURRENCY, Caller, Down, Outage, open_caller
from puppeteer.recording.capped import as_if_capped
from puppeteer.recording.replay import replay
from puppeteer.router import Call, Episode, Step, Workflow
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.network import Observation, joined
from puppeteer.router.running import run_episode
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.protocol import Conditions
from puppeteer.simulations import Simulation
from puppeteer.tasks.task import Task

T = TypeVar("T")
# A policy that is also told which episode each decision belongs to, by its place among the starts.
ChooseFor = Callable[[Observation, np.ndarray], np.ndarray]

NO_SCORE = "the grader gave no score"
_IN_STEP = 64  # simulated episodes
_REMEMBERED = 100_000  # simulated steps


class Start(NamedTuple):
    """A task, and the conditions of an episode on it. The fixed policies take no notice of the cost weight."""

    task: Task
    conditions: Conditions = Conditions(0.0)


class Scored(NamedTuple):
    episode: Episode
    score: float


class Runner:
    """Without a caller, the environment is a simulation. With one, at most `episodes` run at once, oldest first."""

    def __init__(self, env: Environment, agents: Mapping[str, Agent], caller: Caller | None, episodes: int = 1) -> None:
        self.agents, self.grader, self.caller = agents, env.grader(), caller
        self.failure = ""  # why the latest episode to be dropped was
        self._slots = asyncio.Semaphore(episodes)
        self._steps: dict[tuple[Any, ...], Step | None] = {}
        models = env.spec.models.items()
        self._simulations = {name: Simulation(spec) for name, spec in models if isinstance(spec, SimulatedModel)}

    async def play(
        self, workflow: Workflow, starts: Sequence[Start], choose: ChooseFor | None = None
    ) -> list[Scored | None]:
        """Without `choose`, the episodes follow the fixed policy.

        None stands for an episode with an outage or no score, which is not a wrong answer.
        """
        if self.caller is None:
            parts = (np.arange(first, min(first + _IN_STEP, len(starts))) for first in range(0, len(starts), _IN_STEP))
            return [one for part in parts for one in await self._in_step(workflow, starts, part, choose)]
        firsts: dict[int, Episode] = {}

        async def one(index: int, start: Start) -> Scored | None:
            async with self._slots:
                if choose is None:
                    return await self._finish(start.task, workflow.start(start.task.question, start.conditions, None))
                if id(start) not in firsts:
                    firsts[id(start)] = workflow.start(start.task.question, start.conditions, None)
                episode = firsts[id(start)].twin(lambda obs: choose(obs, np.array([index])))
                return await self._finish(start.task, episode)

        if len(starts) == 1:  # with no task between, `failure` is then still this episode's
            return [await one(0, starts[0])]
        return await together(one(*numbered) for numbered in enumerate(starts))

    async def advance(self, episode: Episode) -> list[Step]:
        """Make calls until the episode is over or halts, and return those paid for. Raises Outage if one gets no reply.

        A call with a cut-off is made in full, and then cut: it is paid for once, and replays under every cap.
        """
        whole: list[Step] = []
        if (caller := self.caller) is None:
            advance_by(self._simulated_step, episode)
            return whole

        async def perform(call: Call) -> Step:
            agent = self.agents[call.agent]
            whole.append(step := await caller.run(agent.reply_to(replace(call, max_tokens=None))))
            return _priced(as_if_capped(step, call.max_tokens, agent.price), episode)

        await run_episode(episode, perform)
        return whole

    async def score(self, task: Task, answer: str | None) -> float | None:
        scoring = self.grader.scoring(task, answer)
        return await self.caller.run(scoring) if self.caller else replay(scoring, self._simulate)

    def finished(self, played: Sequence[Scored | None]) -> list[Scored]:
        if not any(played):
            raise PuppeteerError(f"no episode could be finished and scored: {self.failure or 'there are no tasks'}")
        return [one for one in played if one]

    async def _finish(self, task: Task, episode: Episode) -> Scored | None:
        try:
            paid_for = await self.advance(episode)
            score = await self.score(task, episode.answer)
            # A pool's calls are replayed later, and each of them then needs its own score.
            if self.grader.makes_calls and episode.workflow.kind == "pool":
                await together(self.score(task, step.answer) for step in paid_for)
        except Down:
            raise
        except Outage as outage:
            self.failure = str(outage)
            return None
        if score is None:
            self.failure = NO_SCORE
        return None if score is None else Scored(episode, score)

    async def _in_step(
        self, workflow: Workflow, starts: Sequence[Start], indices: np.ndarray, choose: ChooseFor | None
    ) -> list[Scored | None]:
        episodes = {
            index: cast(PipelineEpisode, workflow.start(starts[index].task.question, starts[index].conditions, None))
            for index in indices.tolist()
        }
        running = list(episodes) if choose else []
        while running and choose:
            for index in running:
                episodes[index].halts = True
                advance_by(self._simulated_step, episodes[index])
            waiting = {index: obs for index in running if (obs := episodes[index].pending)}
            if running := list(waiting):
                for index, action in zip(running, choose(joined(waiting.values()), np.array(running)), strict=True):
                    episodes[index].take(int(action))
        return [await self._finish(starts[index].task, episode) for index, episode in episodes.items()]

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


@asynccontextmanager
async def open_runner(
    env: Environment,
    agents: Mapping[str, Agent],
    concurrency: int = DEFAULT_CONCURRENCY,
    episodes_per_slot: int = 2,
    **options: Any,
) -> AsyncIterator[Runner]:
    """`options` are those of `open_caller`."""
    if env.simulated and env.spec.pipeline:
        yield Runner(env, agents, None)
        return
    async with open_caller(env, concurrency=concurrency, **options) as caller:
        yield Runner(env, agents, caller, episodes_per_slot * concurrency)


def advance_by(at_hand: Callable[[Call], Step | None], episode: Episode) -> bool:
    """Go on until the episode is over or halts, with steps that take no waiting. False if one is not at hand."""
    while calls := episode.next_calls():
        for call in calls:
            if (step := at_hand(call)) is None:
                return False
            episode.add(call, _priced(step, episode))
    return True


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Await all. The first failure cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _priced(step: Step, episode: Episode) -> Step:
    factor = episode.conditions.price_factors.get(step.agent, 1)
    return step if factor == 1 else replace(step, cost=step.cost * factor)
