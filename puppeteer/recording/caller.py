"""Calls through the recording: a stored call is never made again, one in flight is shared, and a failure is not stored.

This is the only layer that retries, and the only one that spends. A call in flight is shared between processes too.
"""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Generator, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol, TypeVar

from puppeteer.graders.calls import DECLINED, MARKER
from puppeteer.models.failures import Down, Lost, Outage, OverBudget, Rejected, SpendLimit, Transient
from puppeteer.models.function import Function
from puppeteer.models.types import Model, Reply, Request
from puppeteer.pool.backends import Terms, backend_terms, open_backends
from puppeteer.pool.cluster.backends import open_cluster
from puppeteer.pool.environment import Environment
from puppeteer.recording import claims
from puppeteer.recording.capped import under_other_caps
from puppeteer.recording.health import Health
from puppeteer.recording.rate_limits import RateLimiter
from puppeteer.recording.spending import Budget, Overruns, agreed_limit, shortened
from puppeteer.recording.store import Store
from puppeteer.router.errors import PuppeteerError

__all__ = [
    "Budget",
    "Caller",
    "Down",
    "Outage",
    "OverBudget",
    "Rejected",
    "SpendLimit",
    "Store",
    "agreed_limit",
    "open_caller",
]

log = logging.getLogger(__name__)
T = TypeVar("T")

DEFAULT_CONCURRENCY = 64
LONGEST_BACKOFF = 30.0
DOWN_AFTER = 10  # calls' worth of failed attempts
MOST_LOSSES = 5  # workers that may die under one call, before it is taken for the cause
GRACE_SECONDS = 3.0  # how long closing waits for replies, after Ctrl-C or where they cost no money


class CallMaker(Protocol):
    """A `Caller`, or something that passes calls on to one."""

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply: ...


async def drive(calls: Generator[tuple[str, Request], Reply, T], maker: CallMaker, budget: Budget | None = None) -> T:
    """Make the calls that `Agent.perform` or `Grader.scoring` yields, and return its result."""
    try:
        call = next(calls)
        while True:
            call = calls.send(await maker.call(*call, budget))
    except StopIteration as done:
        return done.value


@dataclass(eq=False)
class _Flight:
    """A call that is being paid for, on behalf of everyone who waits for it."""

    backend: str
    request: Request
    most: float  # that it should cost
    task: "asyncio.Task[Reply]" = field(init=False)
    waiters: int = 0
    sent: bool = False  # an attempt is with the model now


class Caller:
    def __init__(
        self,
        store: Store | None,
        backends: Mapping[str, Model],
        terms: Mapping[str, Terms],
        concurrency: int = DEFAULT_CONCURRENCY,
        max_spend: float | None = None,
        interactive: bool = False,
    ) -> None:
        """Without a `store`, no reply is kept.

        An `interactive` caller answers clients who wait: it fails at once where a model asks for a pause or is down,
        and it does not hold one client's failures against the others.
        """
        if concurrency < 1:
            raise PuppeteerError(f"concurrency must be 1 or more, not {concurrency}")
        self.store, self.max_spend = store, max_spend
        self.terms: dict[str, Terms] = {}
        self.backends: dict[str, Model] = {}
        self.calls_made = 0  # new replies, from tools too
        self.calls_estimated = 0  # those among them whose tokens the server did not report
        self.spent = 0.0  # on those replies
        self.maybe_spent = 0.0  # what attempts without a reply or without usage may have added; max_spend counts it
        self._slots, self._interactive = asyncio.Semaphore(concurrency), interactive
        self._limiters: dict[str, RateLimiter] = {}
        self._overruns: dict[str, Overruns] = {}
        self._health: dict[str, Health] = {}
        self.update(backends, terms)
        self._claims = claims.Claims(store.path) if store and store.path and claims.SUPPORTED else None
        self._marker = backends.get(MARKER)
        self._cap = Budget(max_spend)
        self._flights: dict[bytes, _Flight] = {}
        self._stopped: str | None = None  # why no further call may go out

    def update(self, backends: Mapping[str, Model], terms: Mapping[str, Terms]) -> None:
        """Add back ends. `terms` may also have new prices for those in use, whose calls in flight keep the old ones."""
        if self.store:
            self.store.check_origins(terms.values())
        self.terms |= terms
        self.backends |= backends
        for name in backends.keys() - {MARKER}:
            self._limiters[name] = RateLimiter(backends[name], terms[name], self._slots, self._interactive)
            self._overruns[name] = Overruns(terms[name])
            if self._interactive and not name.startswith("tool:"):
                self._health[name] = Health(terms[name].label, partial(self._probe, name))
        for name in terms.keys() & self._limiters.keys():
            self._limiters[name].terms = self._overruns[name].terms = terms[name]

    def count_earlier(self, cost: float) -> None:
        """What an earlier part of the same run has taken from `max_spend`."""
        self._cap.spent += cost

    async def run(self, calls: Generator[tuple[str, Request], Reply, T], budget: Budget | None = None) -> T:
        """Drive `Agent.perform` or `Grader.scoring` to its result.

        Raises Outage if a call got no reply, and OverBudget or SpendLimit in place of a call that might pass a cap.
        Any other PuppeteerError, such as a refused key, will come again.
        """
        return await drive(calls, self, budget)

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply:
        """A call that might pass `budget` is sent with a lower max_tokens.

        A stored call is charged to `budget` like a new one, so that an episode repeats exactly.
        """
        if backend == MARKER:
            return await self._mark(request)
        price = self.terms[backend].price
        if budget is None:
            return self.stored(request) or await self._join(backend, request, price.most(request))
        most = price.most(request)
        if not await budget.wait_for_room(most):
            await budget.wait_for_all()
            most = max(budget.left * (1 - 1e-10), 0)  # a max_spend equal to the budget must not refuse it by rounding
            request = self._within(backend, request, most)
        budget.reserve(cost := most)
        try:
            reply = self.stored(request) or await self._join(backend, request, most)
            cost = price.of(reply)
            return reply
        except PuppeteerError:
            cost = 0
            raise
        finally:  # a call that was left while in flight goes on, so it is charged in full
            budget.settle(most, cost)

    def _within(self, backend: str, request: Request, left: float) -> Request:
        terms = self.terms[backend]
        if stored := self.stored(request):
            if terms.price.of(stored) <= left:
                return request
        elif not backend.startswith("tool:") and (shorter := shortened(request, terms.price, left)):
            return shorter
        raise OverBudget(f"a call to {terms.label} costs more than the {left:.3g} left of the budget; raise it")

    def stored(self, request: Request) -> Reply | None:
        """The reply that a call would get without being paid for."""
        return (self.store.get(request) or under_other_caps(self.store, request)) if self.store else None

    async def _mark(self, offer: Request) -> Reply:
        if self._marker is None:
            return DECLINED
        for _ in range(MOST_LOSSES):
            with suppress(Lost):
                return await self._marker.complete(offer)
        raise Outage(f"{MOST_LOSSES} workers died while they scored one answer")

    async def _join(self, backend: str, request: Request, most: float) -> Reply:
        """Wait for the call in flight, which is started if need be."""
        flight = self._flights.get(request.key)
        if flight is None:
            flight = self._flights[request.key] = _Flight(backend, request, most)
            flight.task = asyncio.create_task(self._pay(flight))
            flight.task.add_done_callback(lambda task: task.cancelled() or task.exception())  # all may have left
        flight.waiters += 1
        try:
            return await asyncio.shield(flight.task)
        finally:
            flight.waiters -= 1
            # A call that was sent is billed anyway. Only its reply tells the cost, and the store can keep it.
            if not flight.waiters and not (flight.sent and (self.store or self.terms[backend].paid)):
                self._forget(flight)
                flight.task.cancel()

    def _forget(self, flight: _Flight) -> None:
        if self._flights.get(flight.request.key) is flight:
            del self._flights[flight.request.key]

    async def _pay(self, flight: _Flight) -> Reply:
        terms, health = self.terms[flight.backend], self._health.get(flight.backend)
        attempts = terms.limits.attempts
        try:
            if health:
                health.check()
            async with self._claims.claim(flight.request.key) if self._claims else nullcontext():
                # Another process may have paid for it while it held the claim.
                return self.stored(flight.request) or self._keep(flight.request, await self._retry(flight))
        except Transient as failure:
            failing = self._limiters[flight.backend].failed_attempts >= DOWN_AFTER * attempts
            if failing and health:
                health.suspect(flight.request.model)
            kind = Down if failing and not health else Outage
            raise kind(f"{terms.label} gave no reply (attempts: {attempts}): {failure}") from failure
        finally:
            self._forget(flight)

    async def _retry(self, flight: _Flight) -> Reply:
        terms, failures, losses = self.terms[flight.backend], 0, 0
        limiter = self._limiters[flight.backend]
        while True:  # by hand, as the two kinds of failure are counted apart
            replies = limiter.replies
            try:
                return await self._attempt(flight)
            except Lost as loss:
                if (losses := losses + 1) >= MOST_LOSSES or not flight.waiters:
                    raise Outage(f"{terms.label} gave no reply (attempts: {losses}): {loss}") from loss
            except Transient as failure:
                # While other calls get replies, a wait only means that this one's turn has not come.
                if failure.wait and limiter.replies > replies and flight.waiters and flight.backend not in self._health:
                    continue
                if (failures := failures + 1) >= terms.limits.attempts or not flight.waiters:
                    raise
                pause = min(terms.limits.backoff * 2 ** (failures - 1), LONGEST_BACKOFF)
                await asyncio.sleep(pause + random.uniform(0, terms.limits.backoff))

    async def _probe(self, backend: str, request: Request) -> None:
        await self._attempt(_Flight(backend, request, self.terms[backend].price.most(request)))

    async def _attempt(self, flight: _Flight) -> Reply:
        request, limiter, overruns = flight.request, self._limiters[flight.backend], self._overruns[flight.backend]
        terms = limiter.terms
        if terms.paid and self.max_spend is None:
            raise SpendLimit(f"{terms.label} costs money; give max_spend, the most that this run may spend")
        async with limiter.turn(request):
            while (most := flight.most + overruns.largest) and most > self._cap.left:
                if not await self._cap.wait_for_room(most):
                    raise self._spend_limit(terms, most)
            if self._stopped:
                raise PuppeteerError(self._stopped)
            self._cap.reserve(reserved := overruns.to_reserve(most))
            known = unknown = 0.0
            try:
                flight.sent = True
                reply = await limiter.send(request)
                known = terms.price.of(reply)
                # Without usage, hidden reasoning may have taken every token that was allowed.
                unknown = max(most - known, 0) if reply.estimated and terms.paid else 0
            except Transient as failure:
                unknown = most if failure.maybe_billed else 0
                raise
            finally:
                flight.sent = False
                self.spent += known
                self.maybe_spent += unknown
                self._cap.settle(reserved, known + unknown)
        self.calls_made += 1
        self.calls_estimated += reply.estimated
        overruns.observe(request, reply)
        if health := self._health.get(flight.backend):
            health.replied()
        return reply

    def _spend_limit(self, terms: Terms, most: float) -> SpendLimit:
        unknown = f" ({self.maybe_spent:.3g} of it counted for calls that gave no usage)" if self.maybe_spent else ""
        return SpendLimit(
            f"stopped at max_spend={self.max_spend:g}: {self._cap.spent:.3g} is spent{unknown}, and the next call to "
            f"{terms.label} can cost {most:.3g}. No paid call is lost; run again to spend more"
        )

    def _keep(self, request: Request, reply: Reply) -> Reply:
        try:
            return self.store.put(request, reply) if self.store else reply
        except PuppeteerError as failure:
            self._stopped = str(failure)  # more calls would be paid for and lost
            raise

    async def aclose(self) -> None:
        """Send nothing more, and store the replies that are on their way: they are billed whether or not we wait."""
        self._stopped = self._stopped or "the caller is closed"
        flights = list(self._flights.values())
        sent = [flight for flight in flights if flight.sent and self.store]
        current = asyncio.current_task()
        patient = any(self.terms[flight.backend].paid for flight in sent) and not (current and current.cancelling())
        try:
            if sent:
                log.info("Waiting for %d calls in flight", len(sent))
                await asyncio.wait([flight.task for flight in sent], timeout=None if patient else GRACE_SECONDS)
        finally:
            for flight in flights:
                flight.task.cancel()
            probes = (health.aclose() for health in self._health.values())
            await asyncio.gather(*(flight.task for flight in flights), *probes, return_exceptions=True)
            if self._claims:
                self._claims.close()
                self._claims = None


@asynccontextmanager
async def open_caller(
    env: Environment,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    max_spend: float | None = None,
    callables: Mapping[str, Function] | None = None,
    store: Store | None = None,
    grading: bool = True,
    interactive: bool = False,
) -> AsyncIterator[Caller]:
    """A caller for an environment's agents and grader.

    `concurrency` bounds all calls in flight. `max_spend` caps what this caller pays for new calls; without it, paid
    models are refused (`agreed_limit` asks the user, and `math.inf` waives the cap). `callables` has a function for
    each model of kind callable. `store` is the environment's recording by default; `Store()` keeps nothing on disk.
    Without `grading`, a router is in use: a judge's model is left out, its key is not needed, and nor is a cluster.
    `interactive` is explained at `Caller`.
    """
    terms = backend_terms(env, grading)
    async with (
        open_cluster(env, terms, callables or {}, concurrency)
        if env.spec.cluster and grading
        else open_backends(env, terms, callables or {})
    ) as backends:
        with nullcontext(store) if store else Store(env.recording_path, writable=True) as opened:
            caller = Caller(opened, backends, terms, concurrency, max_spend, interactive)
            try:
                yield caller
            finally:
                await caller.aclose()
