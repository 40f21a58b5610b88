"""One question's way to the models: it adds the conversation to each call, counts the bill, and contains failures."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from puppeteer.models.failures import Down, Outage, OverBudget, SpendLimit, Transient
from puppeteer.models.tokens import most_completion_tokens
from puppeteer.models.types import Model, Reply, Request
from puppeteer.pool.backends import Terms
from puppeteer.recording.caller import Budget, Caller
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Message

REST_SECONDS = 10.0  # how long a model that is down is passed over without a try

# Told of each call: its back end, and its reply or None.
Watcher = Callable[[str, Reply | None], None]


@dataclass
class Usage:
    """The sum over every call that got a reply, even where the rest of its step failed."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float = 0.0  # in the prices' unit

    def add(self, reply: Reply, cost: float) -> None:
        self.prompt_tokens += reply.prompt_tokens
        self.completion_tokens += reply.completion_tokens
        self.cached_tokens += reply.cached_tokens
        self.reasoning_tokens += reply.reasoning_tokens
        self.cost += cost


class Guarded:
    """A model that many clients share. A call to it can be broken off, and then counts as possibly billed."""

    def __init__(self, model: Model) -> None:
        self.model, self.aclose = model, model.aclose
        self._attempts: dict[bytes, asyncio.Timeout] = {}

    async def complete(self, request: Request) -> Reply:
        try:
            async with asyncio.timeout(None) as self._attempts[request.key]:
                return await self.model.complete(request)
        except TimeoutError:
            raise Transient("nobody waits for the reply", maybe_billed=True) from None
        except Outage:
            raise
        except PuppeteerError as failure:
            # The caller would refuse all calls for a while, though the cause may be one client's system prompt.
            raise Outage(str(failure)) from failure
        finally:
            self._attempts.pop(request.key, None)

    def abort(self, request: Request) -> None:
        if attempt := self._attempts.pop(request.key, None):
            attempt.reschedule(0)


@dataclass
class Shared:
    """What all visits have in common."""

    caller: Caller
    abortable: Mapping[str, Guarded]  # none where replies are recorded, since one that is paid for is then kept
    terms: Mapping[str, Terms]
    watch: Watcher
    resting: dict[str, float] = field(default_factory=dict)  # back ends, and until when
    waiting: Counter[bytes] = field(default_factory=Counter)  # equal requests share one call


class Visit:
    """Stands in for the Caller."""

    run = Caller.run  # which makes each call through `call` below

    def __init__(self, shared: Shared, history: Sequence[Message] = (), max_tokens: int | None = None) -> None:
        self._shared, self._history, self._max_tokens = shared, history, max_tokens
        self.usage = Usage()
        self.cut_off: set[str] = set()  # the replies that ran out of tokens
        self.spend_limit: SpendLimit | None = None  # if a call was left out for it

    def __getattr__(self, name: str) -> Any:
        return getattr(self._shared.caller, name)

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply:
        """Raises only Outage or OverBudget, so that an episode goes on without the agent."""
        shared, is_model = self._shared, not backend.startswith("tool:")
        if time.monotonic() < shared.resting.get(backend, 0):
            raise Outage(f"{backend} was down a moment ago")
        try:
            reply = await self._wait(backend, self._adapted(request) if is_model else request, budget)
        except OverBudget:
            raise
        except SpendLimit as limit:
            self.spend_limit = limit
            raise OverBudget(str(limit)) from limit
        except PuppeteerError as failure:
            shared.watch(backend, None)
            if isinstance(failure, Down):
                shared.resting[backend] = time.monotonic() + REST_SECONDS
            raise failure if isinstance(failure, Outage) else Outage(str(failure)) from None
        shared.watch(backend, reply)
        self.usage.add(reply, shared.terms[backend].price.of(reply))
        if reply.finish == "length":
            self.cut_off.add(reply.text)
        return reply

    async def _wait(self, backend: str, request: Request, budget: Budget | None) -> Reply:
        shared = self._shared
        shared.waiting[request.key] += 1
        try:
            return await shared.caller.call(backend, request, budget)
        except asyncio.CancelledError:
            if shared.waiting[request.key] == 1 and backend in shared.abortable:
                shared.abortable[backend].abort(request)
            raise
        finally:
            shared.waiting[request.key] -= 1
            if not shared.waiting[request.key]:
                del shared.waiting[request.key]

    def _adapted(self, request: Request) -> Request:
        if self._max_tokens and self._max_tokens < most_completion_tokens(request):
            request = replace(request, sampling=request.sampling | {"max_tokens": self._max_tokens})
        return replace(request, messages=with_history(request.messages, self._history)) if self._history else request


def with_history(prompt: Sequence[Message], history: Sequence[Message]) -> tuple[Message, ...]:
    """Earlier turns go before the prompt's last question, after any examples.

    System messages become one, as many chat templates demand. The agent's own comes last, since it sets the format.
    """
    system = "\n\n".join(message["content"] for message in (*history, *prompt) if message["role"] == "system")
    earlier, own = ([message for message in part if message["role"] != "system"] for part in (history, prompt))
    asked = max((index for index, message in enumerate(own) if message["role"] == "user"), default=0)
    return (*([Message(role="system", content=system)] if system else []), *own[:asked], *earlier, *own[asked:])
