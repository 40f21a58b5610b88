"""One process on a node: it makes single attempts at calls, with the back ends that a local run would use."""

import os
import pickle
import tempfile
from collections.abc import Mapping
from contextlib import AsyncExitStack
from pathlib import Path

from puppeteer.graders import Grader
from puppeteer.graders.calls import MARKER, marked
from puppeteer.models.failures import Transient
from puppeteer.models.types import Model, Reply, Request
from puppeteer.pool.backends import backend_terms, open_backends
from puppeteer.pool.cluster.payload import Payload, code_digest
from puppeteer.router.errors import PuppeteerError


class Worker:
    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._backends: Mapping[str, Model] = {}
        self._grader: Grader | None = None

    async def code(self) -> str:
        return code_digest()

    async def take_keys(self, keys: Mapping[str, str]) -> None:
        """A call of its own: Ray may spill a large argument to disk, and passes a small one from memory to memory."""
        os.environ.update(keys)

    async def open(self, payload: Payload, backends: tuple[str, ...]) -> None:
        env = payload.unpack(Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="puppeteer-"))))
        if MARKER in backends:
            self._grader = env.grader()
        terms = {name: terms for name, terms in backend_terms(env).items() if name in backends}
        self._backends = await self._stack.enter_async_context(open_backends(env, terms, payload.callables))

    async def complete(self, backend: str, request: Request) -> Reply:
        if self._grader:
            return marked(self._grader.rule, request)
        return await self._backends[backend].complete(request)

    async def close(self) -> None:
        await self._stack.aclose()

    async def handle(self, method: str, arguments: bytes) -> bytes:
        """A classified failure travels back as a value: Ray would wrap a raised one, and keep its traceback."""
        try:
            return pickle.dumps(await getattr(self, method)(*pickle.loads(arguments)))
        except (Transient, PuppeteerError) as failure:
            return pickle.dumps(failure)
