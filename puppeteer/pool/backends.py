"""The back ends that answer an environment's requests, by the names that `Agent.perform` uses."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

from puppeteer.models.local import LocalModel
from puppeteer.models.types import Model
from puppeteer.pool.environment import Environment
from puppeteer.pool.spec import TransformersModel
from puppeteer.tools.python import PythonTool


@asynccontextmanager
async def open_backends(env: Environment) -> AsyncIterator[dict[str, Model]]:
    backends: dict[str, Model] = {"tool:python": PythonTool()}
    for name, spec in env.spec.models.items():
        if isinstance(spec, TransformersModel):
            backends[name] = LocalModel(spec.name, spec.device, spec.batch_size)
    async with AsyncExitStack() as stack:
        for backend in backends.values():
            stack.push_async_callback(backend.aclose)
        yield backends
