"""Caps on money. Each call reserves the most that it can cost before it is made, so a cap holds under concurrency."""

import asyncio
import math
import re
import sys
from collections.abc import Callable
from dataclasses import replace

from puppeteer.models.spec import Price
from puppeteer.models.tokens import DEFAULT_MAX_TOKENS, most_completion_tokens, most_prompt_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.pool.backends import Terms, backend_terms
from puppeteer.pool.environment import Environment
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import text_of

MARGIN = 1.5  # a confirmed estimate becomes a cap of this many times itself, and one call more
_ROUNDING = 1 + 1e-9  # so that three calls at 0.1 fit in 0.3
_LONG_PROMPT = 8192  # tokens
_LONG_REPLY = 65_536  # tokens that a reasoning model may write where its server ignores max_tokens
_OVERRUN_MARGIN = 4  # a reply may pass its cap by this many times the most that any has so far
_CHAT_TEMPLATE = 32  # tokens
_PLAIN_WORDS = re.compile(r"(?<= )[a-z]{1,15}(?![A-Za-z0-9])")


class Budget:
    """A cap in the prices' unit; None is no cap. Calls that run at the same time may share one."""

    def __init__(self, limit: float | None) -> None:
        if limit is not None and not limit >= 0:
            raise PuppeteerError(f"a budget or max_spend must be 0 or more, not {limit}")
        self.limit = math.inf if limit is None else limit
        self.spent = 0.0
        self._reserved, self._holders = 0.0, 0
        self._settled = asyncio.Event()

    @property
    def left(self) -> float:
        """What is neither spent nor reserved."""
        return self.limit * _ROUNDING - self.spent - self._reserved

    async def wait_for_room(self, most: float) -> bool:
        """Wait while calls in flight hold what this one needs, as they may cost less. False if it still cannot fit."""
        while most and most > self.left:
            if most > self.limit * _ROUNDING - self.spent:
                return False
            await self._next_settlement()
        return True

    async def wait_for_all(self) -> None:
        """Wait until no call holds any of it."""
        while self._holders:
            await self._next_settlement()

    async def _next_settlement(self) -> None:
        self._settled.clear()
        await self._settled.wait()

    def reserve(self, amount: float) -> None:
        self._reserved += amount
        self._holders += bool(amount)

    def settle(self, reserved: float, cost: float) -> None:
        self._holders -= bool(reserved)
        self._reserved = self._reserved - reserved if self._holders else 0.0  # no rounding error is left to wait for
        self.spent += cost
        self._settled.set()


class Overruns:
    """How far a paid model's replies have cost more than their requests allowed. Some servers ignore max_tokens."""

    def __init__(self, terms: Terms) -> None:
        self.terms, self._replies = terms, 0
        self.largest = 0.0  # in the prices' unit

    def observe(self, request: Request, reply: Reply) -> None:
        self._replies += 1
        if self.terms.paid:
            self.largest = max(self.largest, self.terms.price.of(reply) - self.terms.price.most(request))

    def to_reserve(self, most: float) -> float:
        """What a call holds while it is in flight, given the most that it should cost.

        Only `most` has to fit under the cap for the call to start. So a model that is new, or has overrun, makes few
        calls at a time when the cap is near, and only the last of them can pass it.
        """
        if not self.terms.paid:
            return most
        untried = self.terms.price.of_tokens(0, _LONG_REPLY / (1 + self._replies))
        return max(most + _OVERRUN_MARGIN * self.largest, float(untried))


def shortened(request: Request, price: Price, left: float) -> Request | None:
    """The request with the largest max_tokens that `left` pays for, or None if that is not even one token.

    The prompt is counted at its ceiling, a token a byte, unless that takes more than half of what is left.
    """
    ceiling, high = (
        max(price.of_tokens(tokens, 0, cached) for cached in (0, tokens))
        for tokens in (most_prompt_tokens(request), _high_prompt_tokens(request))
    )
    for_reply = left - min(ceiling, max(high, left / 2))
    per_token = price.of_tokens(0, 1) - price.call
    if for_reply < per_token:
        return None
    if for_reply >= per_token * most_completion_tokens(request):
        return request
    return replace(request, sampling=request.sampling | {"max_tokens": int(for_reply / per_token)})


def _high_prompt_tokens(request: Request) -> int:
    """A token a byte, but a token for every three letters of a plain word, the space before it included."""
    words = [word for message in request.messages for word in _PLAIN_WORDS.findall(text_of(message))]
    saved = sum(1 + len(word) - math.ceil(len(word) / 3) for word in words)
    return most_prompt_tokens(request) - most_prompt_tokens(Request("", ())) + _CHAT_TEMPLATE - saved


def ask_at_terminal(question: str) -> bool:
    """No, where nobody is there to answer."""
    if not sys.stdin.isatty():
        return False
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")


def agreed_limit(
    env: Environment,
    max_spend: float | None,
    estimate: Callable[[], float],
    confirm: Callable[[str], bool] = ask_at_terminal,
) -> float | None:
    """The `max_spend` to run with. Paid models start only with one that was given, or with a confirmed estimate."""
    paid = [terms.label for terms in backend_terms(env).values() if terms.paid]
    if max_spend is not None or not paid:
        return max_spend
    cost = estimate()
    if not cost:
        return None  # nothing is left to pay for; if something is after all, the caller refuses it
    limit = float(f"{MARGIN * cost + _dearest_call(env):.3g}")
    statement = f"This run calls {', '.join(paid)} and will cost about {cost:.3g}."
    if not confirm(f"{statement} Go on, and stop at {limit:g} at the most?"):
        raise PuppeteerError(f"{statement} Nothing was spent; to allow it, add max_spend={limit:g}")
    return limit


def _dearest_call(env: Environment) -> float:
    """What the last call of a run must still be able to reserve."""
    tokens = max(agent.max_tokens or DEFAULT_MAX_TOKENS for agent in env.spec.agents.values())
    return max(terms.price.of_tokens(_LONG_PROMPT, tokens) for terms in backend_terms(env).values())
