"""Live episodes: a router's calls, made through the recording. Each path goes at its own pace."""

import asyncio
import logging
from collections.abc import Awaitable, Iterable, Mapping
from typing import Any, TypeVar

from puppeteer.pool.agents import Agent, load_agents
from puppeteer.pool.environment import Environment
from puppeteer.recording.caller import Budget, Caller, Outage, OverBudget
from puppeteer.router import Call, Episode, Router, Step
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.running import run_episode

__all__ = ["agents_for", "answer", "run_episode", "together"]

log = logging.getLogger(__name__)
T = TypeVar("T")


async def together(jobs: Iterable[Awaitable[T]]) -> list[T]:
    """Await all. The first failure cancels the rest, and is raised as it is."""
    tasks = [asyncio.ensure_future(job) for job in jobs]
    try:
        return await asyncio.gather(*tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def agents_for(router: Router, env: Environment) -> dict[str, Agent]:
    """The environment's agents, which must include the router's, in the same roles."""
    agents = {agent.name: agent for agent in load_agents(env)}
    for name, reads in zip(router.agents, router.pool.reads, strict=True):
        if name not in agents:
            raise PuppeteerError(f"the router calls {name}, but {env.name} has only {', '.join(agents)}")
        found: Any = (agents[name].spec.reads, agents[name].extractor)
        if found != (reads, router.pool.extractor or found[1]):
            raise PuppeteerError(
                f"in {env.name}, {name} reads {found[0]} and gives answers of kind {found[1]}; "
                f"the router was trained with {reads} and {router.pool.extractor}"
            )
    return agents


async def answer(episode: Episode, agents: Mapping[str, Agent], caller: Caller, budget: float | None = None) -> None:
    """Run an episode in use. `budget` is a hard cap. An agent that fails or might pass the cap is done without."""
    cap = None if budget is None else Budget(budget)
    outages: list[Outage] = []

    async def perform(call: Call) -> Step | None:
        try:
            return await caller.run(agents[call.agent].perform(call.question, call.read, call.sample), cap)
        except (Outage, OverBudget) as failure:
            log.warning("Going on without %s: %s", call.agent, failure)
            outages.extend([failure] if isinstance(failure, Outage) else [])
            return None

    await run_episode(episode, perform)
    if outages and not episode.steps:
        raise outages[-1]
