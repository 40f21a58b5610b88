"""One question's calls: each gets the client's sampling settings, and its usage is added up."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from puppeteer.export.streaming import Relay
from puppeteer.models.failures import Outage, OverBudget, Rejected, SpendLimit, Unsupported
from puppeteer.models.tokens import most_completion_tokens
from puppeteer.models.types import Finish, Reply, Request
from puppeteer.recording.caller import Budget, Caller
from puppeteer.router.errors import PuppeteerError

# Told of each call: its back end, and its reply or None.
Watcher = Callable[[str, Reply | None], None]


class Interrupted(PuppeteerError):
    """A reply broke off after a part of it had been passed on, so no other can take its place."""


class RefusedSetting(Rejected):
    """A model will not take a setting, a tool or a schema that came with the question."""


@dataclass
class Usage:
    """The sum over every call that got a reply, even where the rest of its step failed."""

    prompt_tokens: int = 0
    completion_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float = 0.0  # in the prices' unit

    def add(self, reply: Reply, cost: float) -> None:
        self.prompt_tokens += reply.prompt_tokens
        self.completion_tokens += reply.completion_tokens
        self.cached_tokens += reply.cached_tokens
        self.cache_write_tokens += reply.cache_write_tokens
        self.reasoning_tokens += reply.reasoning_tokens
        self.cost += cost


@dataclass(frozen=True)
class Session:
    """A `CallMaker` for one question, in front of the caller that all questions share."""

    caller: Caller
    watch: Watcher
    sampling: Mapping[str, Any] = field(default_factory=dict)  # in place of the agents' own; max_tokens only lowers
    relay: Relay | None = None  # for a call whose reply is passed on as it is written
    usage: Usage = field(default_factory=Usage)
    unfinished: dict[str, Finish] = field(default_factory=dict)  # by their text, replies that were cut off or declined

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply:
        """Every failure of a back end is raised as an Outage, so that the episode goes on without that agent."""
        request = self.adapted(backend, request)
        try:
            reply = await (self._relayed if self.relay else self.caller.call)(backend, request, budget)
        except (OverBudget, SpendLimit):
            raise
        except PuppeteerError as failure:
            self.watch(backend, None)
            if isinstance(failure, Outage | Interrupted):
                raise
            from_client = self.sampling or {"tools", "response_format"} & request.sampling.keys()
            raise (RefusedSetting if from_client and isinstance(failure, Unsupported) else Outage)(
                str(failure)
            ) from None
        self.watch(backend, reply)
        self.usage.add(reply, self.caller.terms[backend].price.of(reply))
        if reply.finish != "stop" and (reply.text or not request.other_caps):
            self.unfinished[reply.text] = reply.finish
        # Not every kind of model knows of `stop`.
        if ends := [reply.text.index(stop) for stop in self.sampling.get("stop", ()) if stop in reply.text]:
            return replace(reply, text=reply.text[: min(ends)])
        return reply

    def adapted(self, backend: str, request: Request) -> Request:
        if not self.sampling or backend.startswith("tool:"):
            return request
        given = dict(self.sampling)
        if given.get("max_tokens", 0) >= most_completion_tokens(request):
            del given["max_tokens"]
        if "tools" not in request.sampling:
            given.pop("parallel_tool_calls", None)  # providers refuse it without tools
        return replace(request, sampling=request.sampling | given)

    async def _relayed(self, backend: str, request: Request, budget: Budget | None) -> Reply:
        assert self.relay
        calling = asyncio.create_task(self.caller.call(backend, replace(request, listener=self.relay), budget))
        self.relay.on_break = calling.cancel  # or the caller would pay for another attempt, which nobody could use
        try:
            return await calling
        except (asyncio.CancelledError, PuppeteerError):
            if self.relay.broken and not ((task := asyncio.current_task()) and task.cancelling()):
                raise Interrupted(f"the reply of {self.caller.terms[backend].label} broke off") from None
            raise
