"""From an environment to the router of its pipeline's fixed rules, and to the agents that answer its calls."""

from dataclasses import replace
from pathlib import Path
from string import Template

import numpy as np
from pydantic import TypeAdapter, ValidationError

from puppeteer.models.tokens import DEFAULT_MAX_TOKENS
from puppeteer.pool.agents import Agent, load_agents
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipeline_spec import PARTS, MavenSpec, RouterSpec, VmaoSpec, casting
from puppeteer.pool.spec import AgentSpec, suggestion
from puppeteer.pool.yaml_files import read_yaml
from puppeteer.router import BaseRouter, Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pipeline.pipeline import STYLES, USUAL_TOKENS, Pipeline, Seat
from puppeteer.router.workflows.pipeline.router import PipelineRouter

PIPELINE_PROMPTS = Path(__file__).with_name("pipeline_prompts")
_READ = 0.75  # the share of a call's tokens that an estimate takes to be the prompt's
_CALLS = 12  # in an episode of the rules, until a pilot has measured one

Prompts = dict[str, dict[str, str]]


def pipeline_spec(env: Environment) -> VmaoSpec | MavenSpec:
    if env.spec.pipeline is None:
        raise PuppeteerError(
            f"{env.name} is a pool, not a pipeline; its env.yaml needs `workflow: {{kind: vmao}}` or maven"
        )
    return env.spec.pipeline


def rules_router(env: Environment) -> PipelineRouter:
    """The paper's fixed rules. They need no training and no recording."""
    spec, agents = pipeline_spec(env), {agent.name: agent for agent in load_agents(env)}
    roles = casting(spec, env.spec.agents)
    named = {name for names in roles.values() for name in names}
    pools = {name: _pool_router(env, name, entry) for name, entry in spec.routers.items() if name in named}
    called = named.union(*(router.agents for router in pools.values()))
    seats = {name: _seat(agent, name in named) for name, agent in agents.items() if name in called}
    for name in [name for name in seats if seats[name].tool]:
        tool = agents[name].tool
        seats[seats[name].tool] = Seat(per_call=tool.price.call if tool else 0)
    for name, router in pools.items():
        seats[name] = Seat(per_call=_usual_spend(router, spec.routers[name]))
    pipeline = Pipeline(
        spec.kind,
        seats,
        {part: roles[role] for role, parts in PARTS[spec.kind].items() for part in parts},
        load_prompts(env.folder, spec.kind),
        spec.settings(),
        env.tasks_spec.extractor,
        cost_unit=_CALLS * max(seat.per_call + seat.per_token * USUAL_TOKENS for seat in seats.values()) or 1.0,
        pools={name: router.checked_weight(spec.routers[name].cost_weight) for name, router in pools.items()},
    )
    seen = np.concatenate([np.zeros(0, np.uint64), *(router.trained_on for router in pools.values())])
    return PipelineRouter(pipeline, pools, trained_on=np.unique(seen))


def fixed_policies(env: Environment) -> list[PipelineRouter]:
    """The rules first."""
    return list(map(rules_router(env).fixed, STYLES))


def pipeline_agents(router: PipelineRouter, env: Environment) -> dict[str, Agent]:
    """The environment's agents, and an agent for each tool that the pipeline looks things up with."""
    if (kind := pipeline_spec(env).kind) != router.pipeline.kind:
        raise PuppeteerError(f"the router is for {router.pipeline.kind}, but {env.name} is {kind}; use its own")
    if (extractor := env.tasks_spec.extractor) != router.pipeline.extractor:
        raise PuppeteerError(
            f"{env.name} has answers of kind {extractor}, but the router gives {router.pipeline.extractor}; use its own"
        )
    agents = {agent.name: agent for agent in load_agents(env)}
    for agent in list(agents.values()):
        if agent.tool and (tool := agent.spec.tool):
            agents.setdefault(tool, replace(agent, name=tool, spec=AgentSpec(tool=tool)))
    if missing := [name for name in router.agents if name not in agents]:
        raise PuppeteerError(f"the router calls {missing[0]}, but {env.name} has only {', '.join(agents)}")
    for name in router.agents:
        if (most := _seat(agents[name], False).max_tokens) > (known := router.pipeline.seats[name].max_tokens):
            raise PuppeteerError(
                f"in {env.name}, {name} may write {most} tokens, but the router's token limit counts on "
                f"{known}; set max_tokens to {known} or less, or train again"
            )
    for pool in (inner.pool for inner in router.pools.values()):
        for name, reads in zip(pool.agents, pool.reads, strict=True):
            if agents[name].spec.reads != reads:
                raise PuppeteerError(f"in {env.name}, {name} must have `reads: {reads}`, as when its pool was trained")
            agents[name] = replace(agents[name], extractor=pool.extractor or "text")
    return agents


def at_prices_of(env: Environment, router: PipelineRouter) -> PipelineRouter:
    """The router, told of the prices and models that its agents now have."""
    agents, seats = pipeline_agents(router, env), router.pipeline.seats
    now = {
        name: replace(_seat(agents[name], False), tool=seats[name].tool) for name in router.agents if seats[name].model
    }
    return router.changed(pipeline=replace(router.pipeline, seats={**seats, **now}))


def load_prompts(folder: Path, kind: str) -> Prompts:
    """The built-in prompts, but for the roles that the environment's prompts/KIND.yaml has."""
    prompts: Prompts = read_yaml(PIPELINE_PROMPTS / f"{kind}.yaml")
    file = folder / "prompts" / f"{kind}.yaml"
    if not file.is_file():
        return prompts
    try:
        own = TypeAdapter(Prompts).validate_python(read_yaml(file))
    except ValidationError:
        raise PuppeteerError(
            f"{file} must give each role its `system` and `user` text, as the built-in one does"
        ) from None
    for role, turns in own.items():
        if role not in prompts:
            raise PuppeteerError(f'{file}: {kind} has no role "{role}"; {suggestion(role, prompts)}')
        if list(turns) not in (["user"], ["system", "user"]):
            raise PuppeteerError(f"{file}: {role} must have `user`, or `system` and then `user`")
        known = _placeholders(prompts[role]) | ({"question"} if role != "repair" else set())
        if unknown := _placeholders(turns) - known:
            raise PuppeteerError(f"{file}: {role} cannot use ${min(unknown)}; it has ${', $'.join(sorted(known))}")
    return prompts | own


def _placeholders(turns: dict[str, str]) -> set[str]:
    return {word for text in turns.values() for word in Template(text).get_identifiers()}


def _seat(agent: Agent, plays: bool) -> Seat:
    price = agent.price
    per_token = price.of_tokens(_READ, 1 - _READ) - price.call
    most = (agent.spec.max_tokens or DEFAULT_MAX_TOKENS) if agent.spec.model else 0
    return Seat(agent.model_name, per_token, price.call, most, (agent.spec.tool or "") if plays else "")


def _pool_router(env: Environment, name: str, entry: RouterSpec) -> Router:
    router: BaseRouter = Router.load(env.folder / Path(entry.path).expanduser(), onnx=False)
    if not isinstance(router, Router):
        raise PuppeteerError(
            f"workflow.routers.{name}: {entry.path} is a pipeline's router; give one trained on a pool"
        )
    if router.encoder:
        raise PuppeteerError(
            f"workflow.routers.{name}: a pipeline cannot hold the encoder of {entry.path}; train it with policy=light"
        )
    if missing := [agent for agent in router.agents if agent not in env.spec.agents]:
        raise PuppeteerError(f"workflow.routers.{name} calls {', '.join(missing)}; copy them to `agents` from its pool")
    return router


def _usual_spend(router: Router, entry: RouterSpec) -> float:
    """On its validation tasks, at the nearest weight."""
    weight = router.checked_weight(entry.cost_weight)
    return min(router.curve, key=lambda row: abs(row[0] - weight))[2] if router.curve else router.pool.cost_unit
