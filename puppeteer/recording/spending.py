"""Caps on money. Each call reserves the most that it can cost before it is made, so a cap holds under concurrency."""

import asyncio
import math
import sys
from collections.abc import Callable

from puppeteer.models.tokens import DEFAULT_MAX_TOKENS
from puppeteer.pool.backends import backend_terms
from puppeteer.pool.environment import Environment
from puppeteer.router.errors import PuppeteerError

MARGIN = 1.5  # a confirmed estimate becomes a cap of this many times itself, and one call more
_LONG_PROMPT = 8192  # tokens


class Budget:
    """A cap in the prices' unit; None is no cap. Calls that run at the same time may share one."""

    def __init__(self, limit: float | None) -> None:
        if limit is not None and not limit >= 0:
            raise PuppeteerError(f"a budget or max_spend must be 0 or more, not {limit}")
        self.limit = math.inf if limit is None else limit
        self.spent = 0.0
        self._reserved, self._holders = 0.0, 0
        self._settled = asyncio.Event()

    async def reserve(self, most: float) -> bool:
        """False if the call cannot be afforded. It waits for calls in flight, which may cost less than they hold."""
        limit = self.limit * (1 + 1e-9)  # so that three calls at 0.1 fit in 0.3
        while most and self.spent + most + self._reserved > limit:
            if self.spent + most > limit:
                return False
            self._settled.clear()
            await self._settled.wait()
        self._reserved += most
        self._holders += 1
        return True

    def settle(self, most: float, cost: float) -> None:
        self._holders -= 1
        self._reserved = self._reserved - most if self._holders else 0.0  # no rounding error is left to wait for
        self.spent += cost
        self._settled.set()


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
