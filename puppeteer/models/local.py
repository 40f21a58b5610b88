"""The `transformers` back end: calls that are waiting at the same time are decoded together, in process."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING

from puppeteer.extras import needs
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError

if TYPE_CHECKING:
    from puppeteer.models.decoding import Decoder

# All local models share one thread: two at once would only fight over the same cores or card.
_COMPUTE = ThreadPoolExecutor(1, thread_name_prefix="decode")


class LocalModel:
    """Loads its weights at the first call."""

    def __init__(self, name: str, device: str = "auto", batch_size: int = 32) -> None:
        self.name, self.device, self.batch_size = name, device, batch_size
        self._decoder: Decoder | None = None
        self._waiting: list[tuple[Request, asyncio.Future[Reply]]] = []
        self._worker: asyncio.Task[None] | None = None

    async def complete(self, request: Request) -> Reply:
        future: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._waiting.append((request, future))
        if self._worker is None or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await future

    async def aclose(self) -> None:
        if self._worker:
            self._worker.cancel()
        self._decoder = None

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            await asyncio.sleep(0.005)  # lets the callers that were just answered queue their next calls
            batch = self._take_batch()
            if not batch:
                continue
            try:
                results = await loop.run_in_executor(_COMPUTE, self._decode, [request for request, _ in batch])
            except Exception as error:
                results = [error] * len(batch)
            for (_, future), result in zip(batch, results, strict=True):
                if future.done():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)

    def _take_batch(self) -> list[tuple[Request, "asyncio.Future[Reply]"]]:
        """The oldest call, with those of its prompt and settings that are nearest to it in length."""

        def family(request: Request) -> str:
            return json.dumps([request.messages[:-1], request.sampling])

        def length(request: Request) -> int:
            return len(request.messages[-1]["content"])

        waiting = [call for call in self._waiting if not call[1].done()]
        batch = [call for call in waiting if family(call[0]) == family(waiting[0][0])]
        batch = sorted(batch, key=lambda call: abs(length(call[0]) - length(waiting[0][0])))[: self.batch_size]
        taken = {future for _, future in batch}
        self._waiting = [call for call in waiting if call[1] not in taken]
        return batch

    def _decode(self, requests: list[Request]) -> list[Reply | Exception]:
        if self._decoder is None:
            with needs("transformers", "a model of kind transformers"):
                from puppeteer.models.decoding import Decoder
            self._decoder = Decoder(self.name, self.device)
        results: dict[int, Reply | Exception] = {}
        prompts: dict[int, list[int]] = {}
        for i, request in enumerate(requests):
            try:
                prompts[i] = self._decoder.encode(request)
            except PuppeteerError as error:  # one long prompt must not fail the rest of its batch
                results[i] = error
        if prompts:
            started = time.monotonic()
            replies = self._decoder.generate([requests[i] for i in prompts], list(prompts.values()))
            seconds = time.monotonic() - started  # each call waits for its whole batch
            results.update((i, replace(reply, seconds=seconds)) for i, reply in zip(prompts, replies, strict=True))
        return [results[i] for i in range(len(requests))]
