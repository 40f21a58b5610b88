"""An OpenAI-compatible server on 127.0.0.1 for tests and benchmarks, with scripted replies, latency and faults.

    with Loopback(lambda body: "The answer is 4.", latency=lognormal(0.2), slots=64) as server:
        server.script += [Raw(429, headers={"retry-after": "1"}), DROP]   # what the next two requests get
        ...                                                               # call server.url
        server.requests, server.most_in_flight, server.busy

It runs on a thread of its own, so it serves synchronous code, async code and other processes alike.
"""

import asyncio
import enum
import json
import math
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web


class Fault(enum.Enum):
    HANG = "never replies"
    DROP = "closes the connection"


HANG, DROP = Fault.HANG, Fault.DROP


@dataclass(frozen=True)
class Raw:
    """A response exactly as given. A body that is not text is sent as JSON."""

    status: int = 200
    body: Any = ""
    headers: dict[str, str] = field(default_factory=dict)


Body = dict[str, Any]


@dataclass(frozen=True)
class Stream:
    """Server-sent events. Each part is an event's data, something to wait for, or DROP."""

    parts: list[Body | str | threading.Event | Fault]


Outcome = str | Raw | Stream | Fault  # text becomes a completion, with a token counted for each word


def completion(text: str | None, usage: Body | None, finish: str = "stop", **message: Any) -> Raw:
    choice = {"index": 0, "finish_reason": finish, "message": {"role": "assistant", "content": text, **message}}
    return Raw(body={"object": "chat.completion", "choices": [choice], "usage": usage})


def chunk(finish: str | None = None, **delta: Any) -> Body:
    return {"object": "chat.completion.chunk", "choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def streamed(whole: Raw) -> Stream:
    """A completion in pieces of five characters."""

    def pieces(text: str | None) -> list[str]:
        return [(text or "")[start : start + 5] for start in range(0, len(text or ""), 5)]

    (choice,) = whole.body["choices"]
    chunks = [chunk(role="assistant"), *(chunk(content=piece) for piece in pieces(choice["message"]["content"]))]
    for index, call in enumerate(choice["message"].get("tool_calls", ())):
        chunks.append(chunk(tool_calls=[call | {"index": index, "function": {"name": call["function"]["name"]}}]))
        for piece in pieces(call["function"]["arguments"]):
            chunks.append(chunk(tool_calls=[{"index": index, "function": {"arguments": piece}}]))
    return Stream([*chunks, chunk(choice["finish_reason"]), {"choices": [], "usage": whole.body["usage"]}, "[DONE]"])


def error(status: int, message: str, **fields: Any) -> Raw:
    return Raw(status, {"error": {"message": message, **fields}})


def lognormal(mean: float, sigma: float = 1.0, seed: int = 0) -> Callable[[Body], float]:
    generator = random.Random(seed)
    return lambda _: generator.lognormvariate(math.log(mean) - sigma**2 / 2, sigma)


class Loopback:
    """`reply` and `latency` (seconds) are given the request's body. Requests beyond `slots` wait in a queue."""

    def __init__(
        self,
        reply: Outcome | Callable[[Body], Outcome] = "The answer is 4.",
        latency: float | Callable[[Body], float] = 0.0,
        slots: int = 4096,
        key: str | None = None,
        port: int = 0,
    ) -> None:
        self.reply, self.latency, self.slots, self.key, self.port = reply, latency, slots, key, port
        self.script: deque[Outcome] = deque()  # outcomes for the next requests, before `reply` is asked
        self.bodies: list[Body] = []
        self.headers: list[dict[str, str]] = []
        self.arrivals: list[float] = []
        self.in_flight = self.most_in_flight = 0
        self.busy_seconds = self._last_reply = 0.0
        self._free = asyncio.Semaphore(slots)

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    @property
    def requests(self) -> int:
        return len(self.bodies)

    @property
    def seconds(self) -> float:
        """From the first request to the last reply."""
        return self._last_reply - self.arrivals[0]

    @property
    def busy(self) -> float:
        """The share of slots that were working, over `seconds`."""
        return self.busy_seconds / (self.slots * self.seconds)

    async def _complete(self, request: web.Request) -> web.StreamResponse:
        body = await request.json()
        self.arrivals.append(time.monotonic())
        self.headers.append({name.lower(): value for name, value in request.headers.items()})
        self.bodies.append(body)
        if self.key and request.headers.get("authorization") != f"Bearer {self.key}":
            outcome: Outcome = error(401, f"Incorrect API key provided: {request.headers.get('authorization')}")
        elif self.script:
            outcome = self.script.popleft()
        else:
            outcome = self.reply(body) if callable(self.reply) else self.reply
        await self._work(
            math.inf if outcome is HANG else self.latency(body) if callable(self.latency) else self.latency
        )
        if isinstance(outcome, Fault):
            if request.transport:
                request.transport.abort()
            return web.Response()
        if isinstance(outcome, Stream):
            return await self._stream(request, outcome)
        if isinstance(outcome, str):
            prompt = sum(len(str(message["content"]).split()) for message in body["messages"])
            outcome = completion(outcome, {"prompt_tokens": prompt, "completion_tokens": len(outcome.split())})
        is_text = isinstance(outcome.body, str)
        return web.Response(
            status=outcome.status,
            text=outcome.body if is_text else json.dumps(outcome.body),
            content_type="text/html" if is_text else "application/json",
            headers=outcome.headers,
        )

    async def _stream(self, request: web.Request, stream: Stream) -> web.StreamResponse:
        response = web.StreamResponse(headers={"content-type": "text/event-stream"})
        await response.prepare(request)
        for part in stream.parts:
            if isinstance(part, threading.Event):
                await asyncio.to_thread(part.wait, 60)
            elif isinstance(part, Fault):
                assert request.transport
                request.transport.abort()
            else:
                await response.write(f"data: {part if isinstance(part, str) else json.dumps(part)}\n\n".encode())
        return response

    async def _work(self, seconds: float) -> None:
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            async with self._free:
                await asyncio.sleep(seconds)
                # The drawn time, not the measured one: a slow machine must not make the slots look busier.
                self.busy_seconds += seconds
                self._last_reply = time.monotonic()
        finally:
            self.in_flight -= 1

    async def _health(self, _: web.Request) -> web.Response:
        return web.Response()

    def _wait_for(self, work: Coroutine[Any, Any, Any]) -> None:
        asyncio.run_coroutine_threadsafe(work, self._loop).result()

    def __enter__(self) -> Self:
        app = web.Application(client_max_size=2**26)
        app.add_routes([web.post("/v1/chat/completions", self._complete), web.get("/health", self._health)])
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)
        self._wait_for(self._runner.setup())
        self._wait_for(web.TCPSite(self._runner, "127.0.0.1", self.port, backlog=4096).start())
        self.port = self._runner.addresses[0][1]
        return self

    def __exit__(self, *_: object) -> None:
        self._wait_for(self._runner.cleanup())
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()
