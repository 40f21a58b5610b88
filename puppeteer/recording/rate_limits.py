"""When a call may go out: within its model's own limits, and within the run's."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext

from puppeteer.models.failures import Down, Lost, Outage, Transient
from puppeteer.models.tokens import likely_prompt_tokens, most_completion_tokens
from puppeteer.models.types import Model, Reply, Request
from puppeteer.pool.backends import Terms
from puppeteer.router.errors import PuppeteerError

LONGEST_RETRY_AFTER = 300.0  # a server that asks for more is out of quota, not busy
LONGEST_INTERACTIVE_WAIT = 1.0  # where someone waits for the answer, and another agent can take over
REFUSAL_SECONDS = 60.0  # how long a refused key or model is believed; a long-lived caller then tries again


class RateLimited(Down):
    """The model's server asked for a longer wait than an interactive caller allows."""

    def __init__(self, message: str, until: float) -> None:
        super().__init__(message)
        self.until = until  # on the clock of `time.monotonic`


class RateLimiter:
    """One back end's queue. A call that waits here holds none of the run's `slots`, so other models go on."""

    def __init__(self, model: Model, terms: Terms, slots: asyncio.Semaphore, interactive: bool = False) -> None:
        self.model, self.terms, self._slots, self._interactive = model, terms, slots, interactive
        self.replies = 0
        self.failed_attempts = 0  # since the last reply
        self._refusal: PuppeteerError | None = None  # what every call would fail with,
        self._refused_until = 0.0  # until this time
        self._own_slots = asyncio.Semaphore(terms.limits.concurrency) if terms.limits.concurrency else nullcontext()
        self._front = asyncio.Lock()
        self._not_before = 0.0

    @asynccontextmanager
    async def turn(self, request: Request) -> AsyncIterator[None]:
        self._raise_refusal()
        async with self._own_slots:
            # One call at a time waits for a slot, so calls that were spaced out cannot bunch up again.
            async with self._front:
                await self._take_slot()
                self._pause(self._spacing(request))
            try:
                yield
            finally:
                self._slots.release()

    async def send(self, request: Request) -> Reply:
        """One attempt. What its failure says about the model applies to the calls behind it too."""
        self._raise_refusal()
        try:
            reply = await self.model.complete(request)
        except Lost:
            raise
        except Transient as failure:
            self.failed_attempts += 1
            if failure.wait and failure.wait > (LONGEST_INTERACTIVE_WAIT if self._interactive else LONGEST_RETRY_AFTER):
                message = f"{self.terms.label} asks for a wait of {failure.wait:,.0f} s ({failure}); run again later"
                self._refused_until = time.monotonic() + failure.wait
                self._refusal = RateLimited(message, self._refused_until) if self._interactive else Down(message)
                raise self._refusal from failure
            self._pause(failure.wait or 0)
            raise
        except PuppeteerError as failure:
            # Among many clients, the cause may be one client's system prompt.
            if not isinstance(failure, Outage) and not self._interactive:
                self._refusal, self._refused_until = failure, time.monotonic() + REFUSAL_SECONDS
            raise
        self.replies += 1
        self.failed_attempts = 0
        return reply

    def _raise_refusal(self) -> None:
        if self._refusal and time.monotonic() < self._refused_until:
            if isinstance(self._refusal, RateLimited):
                raise RateLimited(str(self._refusal), self._refused_until)
            raise type(self._refusal)(str(self._refusal))

    def _pause(self, seconds: float) -> None:
        self._not_before = max(self._not_before, time.monotonic() + seconds)

    async def _take_slot(self) -> None:
        while True:
            self._raise_refusal()
            await self._slots.acquire()
            if (wait := self._not_before - time.monotonic()) <= 0:
                return
            self._slots.release()
            await asyncio.sleep(wait)

    def _spacing(self, request: Request) -> float:
        limits = self.terms.limits
        minutes = 1 / limits.requests_per_minute if limits.requests_per_minute else 0
        if limits.tokens_per_minute:
            tokens = likely_prompt_tokens(request) + most_completion_tokens(request)
            minutes = max(minutes, tokens / limits.tokens_per_minute)
        return 60 * minutes
