"""Calls through the recording: a stored call is never made again, and one in flight is shared."""

import asyncio
from collections.abc import Mapping

from puppeteer.models.types import Model, Reply, Request
from puppeteer.pool.agents import Performance, Step
from puppeteer.recording.store import Store


class Caller:
    def __init__(self, store: Store, backends: Mapping[str, Model], concurrency: int) -> None:
        self.store, self.backends = store, backends
        self.calls_made = 0
        self._slots = asyncio.Semaphore(concurrency)
        self._in_flight: dict[bytes, asyncio.Task[Reply]] = {}

    async def run(self, performance: Performance) -> Step:
        try:
            call = next(performance)
            while True:
                call = performance.send(await self.call(*call))
        except StopIteration as done:
            return done.value

    async def call(self, backend: str, request: Request) -> Reply:
        if stored := self.store.get(request):
            return stored
        if request.key not in self._in_flight:
            self._in_flight[request.key] = asyncio.create_task(self._pay(backend, request))
        return await self._in_flight[request.key]

    async def _pay(self, backend: str, request: Request) -> Reply:
        try:
            async with self._slots:
                reply = await self.backends[backend].complete(request)
            self.calls_made += 1
            return self.store.put(request, reply)
        finally:
            del self._in_flight[request.key]
