"""The back ends that answer an environment's requests, by the names that `Agent.perform` and graders use."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field

from puppeteer.extras import needs
from puppeteer.models.function import Function, FunctionModel
from puppeteer.models.gpu_memory import OnCards, with_memory_shares
from puppeteer.models.keys import read_key
from puppeteer.models.local import LocalModel
from puppeteer.models.origins import Origin, origin_of
from puppeteer.models.spec import (
    CallableModel,
    Limits,
    LiveModel,
    ModelSpec,
    OpenAIModel,
    Price,
    SimulatedModel,
    TransformersModel,
    VllmModel,
)
from puppeteer.models.types import Model
from puppeteer.pool.environment import Environment
from puppeteer.router.errors import PuppeteerError
from puppeteer.simulations import Simulation
from puppeteer.tools.files import FilesTool
from puppeteer.tools.folder import list_folder
from puppeteer.tools.python import PythonTool
from puppeteer.tools.spec import FilesSpec, McpSpec, SearchSpec, ToolSpec


@dataclass(frozen=True)
class Terms:
    """On what terms a back end is called."""

    label: str  # where env.yaml defines it
    price: Price = field(default_factory=Price)
    limits: Limits = field(default_factory=Limits)
    paid: bool = False  # whether calling it may run up a bill
    origin: Origin | None = None  # for a model that is known by its address


def backend_terms(env: Environment, grading: bool = True) -> dict[str, Terms]:
    """The back ends in use. The sandbox is always among them, as a grader may need it."""
    agents = env.spec.agents.values()
    models = {env.tasks_spec.judge_model if grading else None, *(agent.model for agent in agents)}
    terms = {
        name: Terms(f"models.{name}", spec.price, spec, spec.paid, origin_of(name, spec))
        for name, spec in env.spec.models.items()
        if name in models and isinstance(spec, LiveModel)
    }
    for name in dict.fromkeys(["python", *(name for agent in agents for name in agent.all_tools)]):
        spec, label = env.spec.tool(name), f"tools.{name}"
        if isinstance(spec, McpSpec):
            terms[f"tool:{name}"] = Terms(label, spec.price, spec, spec.price.is_money)
        else:
            terms[f"tool:{name}"] = Terms(label)
    return terms


@asynccontextmanager
async def open_backends(
    env: Environment, used: Mapping[str, Terms], callables: Mapping[str, Function]
) -> AsyncIterator[dict[str, Model]]:
    """Keys are read now, so a missing one stops a run before it pays. Servers and weights wait for the first call."""
    turn = asyncio.Lock()
    backends = {}
    specs: dict[str, ModelSpec] = {name: spec for name, spec in env.spec.models.items() if name in used}
    specs |= with_memory_shares({name: spec for name, spec in specs.items() if isinstance(spec, OnCards)})
    async with AsyncExitStack() as stack:
        for name, terms in used.items():
            if name.startswith("tool:"):
                backends[name] = _tool(env, env.spec.tool(name.removeprefix("tool:")), terms.label)
            else:
                backends[name] = _model(env, name, specs[name], terms.label, callables, turn)
            stack.push_async_callback(backends[name].aclose)
        yield backends


def _model(
    env: Environment, name: str, spec: ModelSpec, label: str, callables: Mapping[str, Function], turn: asyncio.Lock
) -> Model:
    if isinstance(spec, OpenAIModel):
        from puppeteer.models.remote import RemoteModel  # the client takes a second to import

        key = read_key(spec.api_key_env, label) if spec.api_key_env else None
        return RemoteModel(label, spec.name, spec.base_url, key, spec.timeout, spec.max_tokens_as)
    if isinstance(spec, VllmModel):
        from puppeteer.models.launched import LaunchedModel

        return LaunchedModel(label, spec, env.folder, turn)
    if isinstance(spec, TransformersModel):
        beside = env.folder / spec.name
        return LocalModel(str(beside) if beside.is_dir() else spec.name, spec.device, spec.batch_size)
    if isinstance(spec, SimulatedModel):
        return Simulation(spec)
    assert isinstance(spec, CallableModel)
    if name not in callables:
        raise PuppeteerError(
            f"{label} is a Python function, so it runs only through the library; pass callables={{{name!r}: function}}"
        )
    return FunctionModel(label, callables[name], spec.timeout)


def _tool(env: Environment, spec: ToolSpec, label: str) -> Model:
    if isinstance(spec, FilesSpec):
        return FilesTool(list_folder(env.folder / spec.folder, label), spec.max_characters)
    if isinstance(spec, SearchSpec):
        with needs("search", label):
            from puppeteer.tools.search import SearchTool
        return SearchTool(label, list_folder(env.folder / spec.folder, label), spec)
    if isinstance(spec, McpSpec):
        with needs("mcp", label):
            from puppeteer.tools.mcp_server import McpTool
        return McpTool(label, spec, env.folder)
    return PythonTool(spec, env.folder, label)
