"""One question's calls: each gets the client's conversation and max_tokens, and its usage is added up."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from puppeteer.models.failures import Outage, OverBudget, SpendLimit
from puppeteer.models.tokens import most_completion_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.pool.conversations import with_history
from puppeteer.recording.caller import Budget, Caller
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Message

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


class Session:
    """A `CallMaker` for one question, in front of the caller that all questions share."""

    def __init__(
        self, caller: Caller, watch: Watcher, history: Sequence[Message] = (), max_tokens: int | None = None
    ) -> None:
        self._caller, self._watch, self._history, self._max_tokens = caller, watch, history, max_tokens
        self.usage = Usage()
        self.cut_off: set[str] = set()  # the replies that ran out of tokens

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply:
        """Every failure of a back end is raised as an Outage, so that the episode goes on without that agent."""
        request = request if backend.startswith("tool:") else self._adapted(request)
        try:
            reply = await self._caller.call(backend, request, budget)
        except (OverBudget, SpendLimit):
            raise
        except PuppeteerError as failure:
            self._watch(backend, None)
            raise failure if isinstance(failure, Outage) else Outage(str(failure)) from None
        self._watch(backend, reply)
        self.usage.add(reply, self._caller.terms[backend].price.of(reply))
        if reply.finish == "length" and (reply.text or not request.other_caps):
            self.cut_off.add(reply.text)
        return reply

    def _adapted(self, request: Request) -> Request:
        if self._max_tokens and self._max_tokens < most_completion_tokens(request):
            request = replace(request, sampling=request.sampling | {"max_tokens": self._max_tokens})
        return replace(request, messages=with_history(request.messages, self._history)) if self._history else request
