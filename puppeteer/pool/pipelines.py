"""From an environment to the router of its pipeline's fixed rules, and to the agents that answer its calls."""

import inspect
from dataclasses import replace
from pathlib import Path
from string import Template

import numpy as np
from pydantic import TypeAdapter, ValidationError

from puppeteer.models.tokens import DEFAULT_MAX_TOKENS
from puppeteer.pool.agents import Agent, load_agents
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipeline_spec import Declarations, PipelineSpec, RouterSpec, casting
from puppeteer.pool.spec import AgentSpec, suggestion
from puppeteer.pool.yaml_files import read_yaml
from puppeteer.router import Pipeline, Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pipeline.context import DEFAULT_CALL_TOKENS
from puppeteer.router.workflows.pipeline.registry import pipeline_class
from puppeteer.router.workflows.pipeline.workflow import AgentInfo, PipelineWorkflow

PIPELINE_PROMPTS = Path(__file__).with_name("pipeline_prompts")
_READ = 0.75  # the share of a call's tokens that an estimate takes to be the prompt's
_CALLS = 12  # in an episode of the rules, until a pilot has measured one

Prompts = dict[str, dict[str, str]]


def pipeline_spec(env: Environment) -> PipelineSpec:
    if env.spec.pipeline is None:
        raise PuppeteerError(
            f"{env.name} is a pool, not a pipeline; its env.yaml needs `workflow: {{kind: vmao}}` or maven"
        )
    return env.spec.pipeline


def pipeline_of(folder: Path, spec: PipelineSpec) -> tuple[type[Pipeline], str, str]:
    """The pipeline's class, its kind, and the text of the user's file if it comes from one. That file is run."""
    name, _, kind = spec.kind.rpartition(":")
    try:
        source = (folder / name).read_text("utf-8-sig") if name else ""
    except (OSError, UnicodeError) as error:
        raise PuppeteerError(f"workflow.kind: cannot read {folder / name} ({error})") from error
    pipeline = pipeline_class(kind, source, True, str(folder / name))
    if not source:
        return pipeline, kind, source
    Declarations.checked({key: getattr(pipeline, key) for key in Declarations.model_fields}, f"{folder / name}: {kind}")
    if not inspect.isgeneratorfunction(pipeline.run):
        raise PuppeteerError(
            f"{folder / name}: {kind} needs a method `run` that asks for its calls with `yield from`, and is not async"
        )
    for section, given, known in (
        ("", spec.model_extra or {}, pipeline.SETTINGS),
        ("roles.", dict(spec.roles), pipeline.ROLES),
    ):
        for key in given.keys() - known.keys():
            raise PuppeteerError(f"workflow.{section}{key}: {kind} has no such key; {suggestion(key, known)}")
    for key, value in (spec.model_extra or {}).items():
        wanted = type(pipeline.SETTINGS[key])
        if pipeline.SETTINGS[key] is not None and not isinstance(value, (int, float) if wanted is float else wanted):
            raise PuppeteerError(f"workflow.{key}: give a value such as {pipeline.SETTINGS[key]!r}")
    return pipeline, kind, source


def rules_router(env: Environment) -> Router[PipelineWorkflow]:
    """The pipeline's fixed rules. They need no training and no recording."""
    spec, agents = pipeline_spec(env), {agent.name: agent for agent in load_agents(env)}
    pipeline, kind, source = pipeline_of(env.folder, spec)
    roles = casting(spec, env.spec.agents, pipeline.ROLES)
    if empty := [role for role, names in roles.items() if not names]:
        raise PuppeteerError(f"workflow.roles.{empty[0]}: no agent can play it; add one with a `model` and no `role`")
    named = {name for names in roles.values() for name in names}
    pools = {name: _pool_router(env, name, entry) for name, entry in spec.routers.items() if name in named}
    called = named.union(*(router.agents for router in pools.values()))
    infos = {name: _info(agent, name in named) for name, agent in agents.items() if name in called}
    for name in [name for name in infos if infos[name].tool]:
        tool = agents[name].tool
        infos[infos[name].tool] = AgentInfo(per_call=tool.price.call if tool else 0)
    for name, router in pools.items():
        infos[name] = AgentInfo(per_call=_usual_spend(router, spec.routers[name]))
    workflow = PipelineWorkflow(
        kind,
        infos,
        {part: roles[role] for role, parts in pipeline.ROLES.items() for part in parts},
        load_prompts(env.folder, spec),
        {**pipeline.SETTINGS, **spec.settings()},
        env.tasks_spec.extractor,
        cost_unit=_CALLS * max(info.per_call + info.per_token * DEFAULT_CALL_TOKENS for info in infos.values()) or 1.0,
        pools=pools,
        source=source,
        pool_weights={name: router.checked_weight(spec.routers[name].cost_weight) for name, router in pools.items()},
    )
    seen = np.concatenate([np.zeros(0, np.uint64), *(router.trained_on for router in pools.values())])
    return Router(workflow, trained_on=np.unique(seen))


def fixed_policies(env: Environment) -> list[PipelineWorkflow]:
    """The rules come first."""
    workflow = rules_router(env).workflow
    return list(map(workflow.fixed, workflow.pipeline.STYLES))


def pipeline_agents(workflow: PipelineWorkflow, env: Environment) -> dict[str, Agent]:
    """The environment's agents, and an agent for each tool that the pipeline looks things up with."""
    if (kind := pipeline_spec(env).kind.rpartition(":")[2]) != workflow.kind:
        raise PuppeteerError(f"the router is for {workflow.kind}, but {env.name} is {kind}; use its own")
    if (extractor := env.tasks_spec.extractor) != workflow.extractor:
        raise PuppeteerError(
            f"{env.name} has answers of kind {extractor}, but the router gives {workflow.extractor}; use its own"
        )
    agents = {agent.name: agent for agent in load_agents(env)}
    for agent in list(agents.values()):
        if agent.tool and (tool := agent.spec.tool):
            agents.setdefault(tool, replace(agent, name=tool, spec=AgentSpec(tool=tool)))
    if missing := [name for name in workflow.agents if name not in agents]:
        raise PuppeteerError(f"the router calls {missing[0]}, but {env.name} has only {', '.join(agents)}")
    for name in workflow.agents:
        if (most := _info(agents[name], False).max_tokens) > (known := workflow.info[name].max_tokens):
            raise PuppeteerError(
                f"in {env.name}, {name} may write {most} tokens, but the router's token limit counts on "
                f"{known}; set max_tokens to {known} or less, or train again"
            )
    for pool in (inner.workflow.pool for inner in workflow.pools.values()):
        for name, reads in zip(pool.agents, pool.reads, strict=True):
            if agents[name].spec.reads != reads:
                raise PuppeteerError(f"in {env.name}, {name} must have `reads: {reads}`, as when its pool was trained")
            agents[name] = replace(agents[name], extractor=pool.extractor or "text")
    return agents


def at_prices_of(env: Environment, router: Router) -> Router:
    """The router, told of the prices and models that its agents now have."""
    agents, infos = pipeline_agents(router.workflow, env), router.workflow.info
    now = {
        name: replace(_info(agents[name], False), tool=infos[name].tool) for name in router.agents if infos[name].model
    }
    return router.with_workflow(info={**infos, **now})


def load_prompts(folder: Path, spec: PipelineSpec) -> Prompts:
    """The pipeline's own prompts, but for the roles that the environment's prompts/KIND.yaml has."""
    pipeline, kind, source = pipeline_of(folder, spec)
    prompts: Prompts = read_yaml(PIPELINE_PROMPTS / f"{'maven' if source else kind}.yaml")
    if source:
        prompts = {"repair": prompts["repair"]} | {
            role: dict(sorted(turns.items())) for role, turns in pipeline.PROMPTS.items()
        }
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


def _info(agent: Agent, plays: bool) -> AgentInfo:
    price = agent.price
    per_token = price.of_tokens(_READ, 1 - _READ) - price.call
    most = (agent.spec.max_tokens or DEFAULT_MAX_TOKENS) if agent.spec.model else 0
    most += agent.loop.max_tokens if agent.loop else 0
    return AgentInfo(agent.model_name, per_token, price.call, most, (agent.spec.tool or "") if plays else "")


def _pool_router(env: Environment, name: str, entry: RouterSpec) -> Router:
    router: Router = Router.load(env.folder / Path(entry.path).expanduser(), onnx=False)
    if router.workflow.kind != "pool":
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
    return min(router.curve, key=lambda row: abs(row[0] - weight))[2] if router.curve else router.workflow.cost_unit
