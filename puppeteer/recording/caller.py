"""Calls through the recording: a stored call is never made again, one in flight is shared, and a failure is not stored.

This is the only layer that retries, and the only one that spends.
"""

import asyncio
import logging
import random
from collections.abc import AsyncIterator, Generator, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import TypeVar

from puppeteer.graders.calls import DECLINED, MARKER
from puppeteer.models.failures import Down, Lost, Outage, OverBudget, Rejected, SpendLimit, Transient
from puppeteer.models.function import Function
from puppeteer.models.types import Model, Reply, Request
from puppeteer.pool.backends import Terms, backend_terms, open_backends
from puppeteer.pool.cluster.backends import open_cluster
from puppeteer.pool.environment import Environment
from puppeteer.recording.rate_limits import Lane
from puppeteer.recording.spending import Budget, agreed_limit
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


@dataclass(eq=False)
class _Flight:
    """A call that is being paid for, on behalf of everyone who waits for it."""

    lane: Lane
    request: Request
    task: "asyncio.Task[Reply]" = field(init=False)
    waiters: int = 0
    sent: bool = False  # an attempt is with the model now


class Caller:
    def __init__(
        self,
        store: Store,
        backends: Mapping[str, Model],
        terms: Mapping[str, Terms],
        concurrency: int = DEFAULT_CONCURRENCY,
        max_spend: float | None = None,
    ) -> None:
        if concurrency < 1:
            raise PuppeteerError(f"concurrency must be 1 or more, not {concurrency}")
        self.store, self.max_spend = store, max_spend
        self.calls_made = 0  # new replies, from tools too
        self.calls_estimated = 0  # those among them whose tokens the server did not report
        self.spent = 0.0  # on those replies
        self.maybe_spent = 0.0  # the most that attempts without a reply can have cost; it counts towards max_spend
        slots = asyncio.Semaphore(concurrency)
        self._lanes = {name: Lane(model, terms[name], slots) for name, model in backends.items() if name != MARKER}
        self._marker = backends.get(MARKER)
        self._cap = Budget(max_spend)
        self._flights: dict[bytes, _Flight] = {}
        self._stopped: str | None = None  # why no further call may go out

    def count_earlier(self, cost: float) -> None:
        """What an earlier part of the same run has taken from `max_spend`."""
        self._cap.spent += cost

    async def run(self, calls: Generator[tuple[str, Request], Reply, T], budget: Budget | None = None) -> T:
        """Drive `Agent.perform` or `Grader.scoring` to its result.

        Raises Outage if a call got no reply, and OverBudget or SpendLimit in place of a call that might pass a cap.
        Any other PuppeteerError, such as a refused key, will come again.
        """
        try:
            call = next(calls)
            while True:
                call = calls.send(await self.call(*call, budget))
        except StopIteration as done:
            return done.value

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply:
        """A stored call is charged to `budget` like a new one, so that an episode repeats exactly."""
        if backend == MARKER:
            return await self._mark(request)
        lane = self._lanes[backend]
        if budget is None:
            return await self._reply(lane, request)
        cost = most = lane.terms.price.most(request)
        if not await budget.reserve(most):
            raise OverBudget(
                f"a call to {lane.terms.label} can cost {most:.3g}, and {budget.limit - budget.spent:.3g} of the "
                "budget is left; raise the budget, or lower the agent's max_tokens"
            )
        try:
            reply = await self._reply(lane, request)
            cost = lane.terms.price.of(reply)
            return reply
        except PuppeteerError:
            cost = 0
            raise
        finally:  # a call that was left while in flight goes on, so it is charged in full
            budget.settle(most, cost)

    async def _mark(self, offer: Request) -> Reply:
        if self._marker is None:
            return DECLINED
        for _ in range(MOST_LOSSES):
            with suppress(Lost):
                return await self._marker.complete(offer)
        raise Outage(f"{MOST_LOSSES} workers died while they scored one answer")

    async def _reply(self, lane: Lane, request: Request) -> Reply:
        if stored := self.store.get(request):
            return stored
        flight = self._flights.get(request.key)
        if flight is None:
            flight = self._flights[request.key] = _Flight(lane, request)
            flight.task = asyncio.create_task(self._pay(flight))
            flight.task.add_done_callback(lambda task: task.cancelled() or task.exception())  # all may have left
        flight.waiters += 1
        try:
            return await asyncio.shield(flight.task)
        finally:
            flight.waiters -= 1
            if not flight.waiters and not flight.sent:
                self._forget(flight)
                flight.task.cancel()

    def _forget(self, flight: _Flight) -> None:
        if self._flights.get(flight.request.key) is flight:
            del self._flights[flight.request.key]

    async def _pay(self, flight: _Flight) -> Reply:
        lane, limits = flight.lane, flight.lane.terms.limits
        failures = losses = 0
        try:
            while True:  # by hand, as the two kinds of failure are counted apart
                try:
                    return await self._attempt(flight)
                except Lost as loss:
                    if (losses := losses + 1) >= MOST_LOSSES or not flight.waiters:
                        raise Outage(f"{lane.terms.label} gave no reply (attempts: {losses}): {loss}") from loss
                except Transient:
                    if (failures := failures + 1) >= limits.attempts or not flight.waiters:
                        raise
                    pause = min(limits.backoff * 2 ** (failures - 1), LONGEST_BACKOFF)
                    await asyncio.sleep(pause + random.uniform(0, limits.backoff))
        except Transient as failure:
            kind = Down if lane.failed_attempts >= DOWN_AFTER * limits.attempts else Outage
            raise kind(f"{lane.terms.label} gave no reply (attempts: {limits.attempts}): {failure}") from failure
        finally:
            self._forget(flight)

    async def _attempt(self, flight: _Flight) -> Reply:
        lane, request = flight.lane, flight.request
        if lane.terms.paid and self.max_spend is None:
            raise SpendLimit(f"{lane.terms.label} costs money; give max_spend, the most that this run may spend")
        most = lane.terms.price.most(request)
        async with lane.turn(request):
            if not await self._cap.reserve(most):
                raise SpendLimit(
                    f"stopped at max_spend={self.max_spend:g}: {self._cap.spent:.3g} is spent, and the next call to "
                    f"{lane.terms.label} can cost {most:.3g}. No paid call is lost; run again to spend more"
                )
            cost = 0.0
            try:
                if self._stopped:
                    raise PuppeteerError(self._stopped)
                if stored := self.store.get(request):  # another process may have paid for it meanwhile
                    return stored
                flight.sent = True
                reply = await lane.send(request)
                cost = lane.terms.price.of(reply)
                return self._keep(request, reply, cost)
            except Transient as failure:
                cost = most if failure.maybe_billed else 0.0
                self.maybe_spent += cost
                raise
            finally:
                flight.sent = False
                self._cap.settle(most, cost)

    def _keep(self, request: Request, reply: Reply, cost: float) -> Reply:
        self.calls_made += 1
        self.calls_estimated += reply.estimated
        self.spent += cost
        try:
            return self.store.put(request, reply)
        except PuppeteerError as failure:
            self._stopped = str(failure)  # more calls would be paid for and lost
            raise

    async def aclose(self) -> None:
        """Send nothing more, and store the replies that are on their way: they are billed whether or not we wait."""
        self._stopped = self._stopped or "the caller is closed"
        flights = list(self._flights.values())
        sent = [flight for flight in flights if flight.sent]
        current = asyncio.current_task()
        patient = any(flight.lane.terms.paid for flight in sent) and not (current and current.cancelling())
        try:
            if sent:
                log.info("Waiting for %d calls in flight", len(sent))
                await asyncio.wait([flight.task for flight in sent], timeout=None if patient else GRACE_SECONDS)
        finally:
            for flight in flights:
                flight.task.cancel()
            await asyncio.gather(*(flight.task for flight in flights), return_exceptions=True)


@asynccontextmanager
async def open_caller(
    env: Environment,
    *,
    concurrency: int = DEFAULT_CONCURRENCY,
    max_spend: float | None = None,
    callables: Mapping[str, Function] | None = None,
    store: Store | None = None,
    grading: bool = True,
) -> AsyncIterator[Caller]:
    """A caller for an environment's agents and grader.

    `concurrency` bounds all calls in flight. `max_spend` caps what this caller pays for new calls; without it, paid
    models are refused (`agreed_limit` asks the user, and `math.inf` waives the cap). `callables` has a function for
    each model of kind callable. `store` is the environment's recording by default; `Store()` keeps nothing on disk.
    Without `grading`, a router is in use: a judge's model is left out, its key is not needed, and nor is a cluster.
    """
    terms = backend_terms(env, grading)
    async with (
        open_cluster(env, terms, callables or {}, concurrency)
        if env.spec.cluster and grading
        else open_backends(env, terms, callables or {})
    ) as backends:
        with nullcontext(store) if store else Store(env.recording_path, writable=True) as opened:
            caller = Caller(opened, backends, terms, concurrency, max_spend)
            try:
                yield caller
            finally:
                await caller.aclose()
