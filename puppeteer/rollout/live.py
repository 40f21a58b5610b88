"""Live episodes: a router's calls, made through the recording. Each path goes at its own pace."""

import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from puppeteer.pool.agents import Agent, load_agents
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import pipeline_agents, pipeline_of, rules_router
from puppeteer.recording.caller import Budget, CallMaker, Outage, OverBudget, SpendLimit, drive
from puppeteer.recording.runner import together
from puppeteer.rollout.cut_offs import CutOffs
from puppeteer.router import Call, Episode, Router, Step
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.running import ReadAhead, read_ahead, run_episode

__all__ = ["agents_for", "answer", "router_for", "run_episode", "together", "why_no_call"]

log = logging.getLogger(__name__)


def router_for(given: Path, env: Environment, onnx: bool = True) -> Router:
    """The router in a folder; or, by its name, a fixed policy of the environment's pipeline."""
    rules = env.spec.pipeline and pipeline_of(env.folder, env.spec.pipeline)[0]  # which makes its code trusted
    if str(given) in (rules.STYLES if rules else ("rules",)) and not given.exists():
        router = rules_router(env)
        return router.changed(workflow=router.workflow.fixed(str(given)))
    return Router.load(given, onnx)


def agents_for(router: Router, env: Environment) -> dict[str, Agent]:
    """The environment's agents, which must include the router's, in the same roles."""
    if router.workflow.kind != "pool":
        return pipeline_agents(router.workflow, env)
    agents = {agent.name: agent for agent in load_agents(env)}
    for index, (name, reads) in enumerate(zip(router.agents, router.workflow.pool.reads, strict=True)):
        if name not in agents:
            raise PuppeteerError(f"the router calls {name}, but {env.name} has only {', '.join(agents)}")
        if (checks := index in router.workflow.pool.checkers) != agents[name].checks:
            wanted = "verdict" if checks else "answer"
            raise PuppeteerError(f"in {env.name}, {name} needs `gives: {wanted}`, as when the router was trained")
        found: Any = (agents[name].spec.reads, agents[name].extractor)
        if reads == "logged" and found[0] != "task":  # each call says which steps it is to be shown
            reads = found[0]
        if found != (reads, router.workflow.pool.extractor or found[1]):
            raise PuppeteerError(
                f"in {env.name}, {name} reads {found[0]} and gives answers of kind {found[1]}; "
                f"the router was trained with {reads} and {router.workflow.pool.extractor}"
            )
    return agents


def why_no_call(episode: Episode) -> str:
    """The cause and the fix, for an episode that ended before any call."""
    if episode.conditions.decline:
        return (
            "no call was available, within the budget and worth its cost; "
            "raise budget, lower cost_weight, or turn decline off"
        )
    return "no agent was available and within the budget; raise budget, or name fewer in unavailable"


async def answer(
    episode: Episode,
    agents: Mapping[str, Agent],
    caller: CallMaker | Callable[[Call], CallMaker],
    budget: float | None = None,
    ahead: ReadAhead = read_ahead,
    budget_is_max_spend: bool = False,
    cut_offs: CutOffs | None = None,
) -> None:
    """Run an episode in use, within `budget`. An agent that fails, or that the budget cannot pay for, is done without.

    Reaching the caller's max_spend raises SpendLimit, since going on with cheaper agents would give a worse answer
    than was asked for. That is so unless `budget_is_max_spend`: the caller has no cap but this episode's budget.
    An episode that was started with cut-offs needs `cut_offs`, which watches their replies.
    `caller` may be a function that gives one for each call.
    """
    cap = None if budget is None else Budget(budget)
    outages: list[Outage] = []
    make = cut_offs.perform if cut_offs else lambda agent, call, *paying: drive(agent.reply_to(call), *paying)

    async def perform(call: Call) -> Step | None:
        started = time.monotonic()
        try:
            step = await make(agents[call.agent], call, caller(call) if callable(caller) else caller, cap)
            return replace(step, seconds=time.monotonic() - started)  # a deadline counts retries and waits too
        except (Outage, OverBudget, SpendLimit) as failure:
            if isinstance(failure, SpendLimit) and not budget_is_max_spend:
                raise
            log.warning("Going on without %s: %s", call.agent, failure)
            outages.extend([failure] if isinstance(failure, Outage) else [])
            return None

    await run_episode(episode, perform, ahead)
    if outages and not episode.uncut_steps:
        raise outages[-1]
