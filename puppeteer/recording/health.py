"""Whether a model that many clients share is down. Their failing calls only raise the question; a probe answers it.

A server can fail on one client's prompts and answer everyone else's, so no number of such failures proves anything.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable

from puppeteer.models.failures import Down, Transient
from puppeteer.models.types import Request
from puppeteer.router.errors import PuppeteerError

DOWN_SECONDS = 10.0  # how long a model that is down is passed over


class Health:
    def __init__(self, label: str, send: Callable[[Request], Awaitable[object]]) -> None:
        """`send` makes one attempt, and stores nothing."""
        self._label, self._send = label, send
        self._probe: asyncio.Task[None] | None = None
        self._probe_failed = False
        self._down_until = self._next_probe = 0.0

    def check(self) -> None:
        if time.monotonic() < self._down_until:
            raise Down(f"{self._label} is down, and is passed over for {DOWN_SECONDS:g} s")

    def replied(self) -> None:
        self._probe_failed, self._down_until = False, 0.0

    def suspect(self, model: str) -> None:
        """Yet another call has used up its attempts, with no reply in between. `model` is its request's."""
        now = time.monotonic()
        if self._probe_failed:  # a model that hangs also keeps the next probe waiting
            self._down_until = now + DOWN_SECONDS
        if now >= self._next_probe and (self._probe is None or self._probe.done()):
            self._next_probe = now + DOWN_SECONDS
            self._probe = asyncio.create_task(self._run_probe(model))

    async def _run_probe(self, model: str) -> None:
        try:
            await self._send(Request(model, ({"role": "user", "content": "Say OK."},), {"max_tokens": 16}))
        except Transient:
            self._probe_failed, self._down_until = True, time.monotonic() + DOWN_SECONDS
        except PuppeteerError:
            self.replied()  # a refusal is no sign that it is down

    async def aclose(self) -> None:
        if self._probe:
            self._probe.cancel()
            await asyncio.gather(self._probe, return_exceptions=True)
