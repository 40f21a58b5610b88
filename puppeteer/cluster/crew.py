"""The workers of one job: started as room appears, replaced when they die, and given calls by how busy they are."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from puppeteer.cluster.plan import Job, Size, Staffing
from puppeteer.models.failures import Down, Lost, Outage
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError

log = logging.getLogger(__name__)

RESTART_SECONDS = 1.0
CLOSE_SECONDS = 15.0  # a launched server is given 10 to stop


@dataclass(frozen=True)
class Place:
    node: str  # its name in messages
    beside_driver: bool  # on the same machine


class Process(Protocol):
    """A `Worker` somewhere. Its methods raise Lost once it has died."""

    async def placed(self) -> Place:
        """Waits until the cluster has room for it."""

    async def ask(self, method: str, *arguments: Any) -> Any: ...

    def kill(self) -> None: ...


class Nodes(Protocol):
    async def size(self) -> Size: ...

    def start(self, job: Job, staffing: Staffing) -> Process: ...


@dataclass(eq=False)
class Member:
    process: Process
    node: str
    backends: tuple[str, ...]  # those of its job that it can reach
    in_flight: int = 0
    last_used: float = 0.0
    doubted: asyncio.Event = field(default_factory=asyncio.Event)


class Crew:
    """`prepare` readies a new worker, and returns the back ends that it has opened."""

    def __init__(
        self, job: Job, nodes: Nodes, prepare: Callable[[Process, Place], Awaitable[tuple[str, ...]]], wait: float
    ) -> None:
        self.job, self._nodes, self._prepare, self._wait = job, nodes, prepare, wait
        self.answered: Counter[str] = Counter()  # by node
        self._ready: list[Member] = []
        self._seats: list[asyncio.Task[None]] = []
        self._processes: set[Process] = set()
        self._placed: dict[Process, Place] = {}
        self._unfit: list[PuppeteerError] = []
        self._staffing = Staffing(0, 0, 0)
        self._changed = asyncio.Event()
        self._begun = False

    def grow(self, staffing: Staffing) -> None:
        """A crew never shrinks: the seats of a node that has left wait for the next to join."""
        self._staffing = staffing
        self._seats += [asyncio.create_task(self._fill_seat()) for _ in range(staffing.workers - len(self._seats))]

    async def begin(self, patience: float) -> None:
        """Wait for one worker, and `patience` seconds more for the rest. Until then, an unfit node is an error."""
        await self._until(lambda: bool(self._ready or self._unfit))
        with suppress(TimeoutError):
            async with asyncio.timeout(patience):
                await self._until(lambda: bool(self._unfit) or len(self._ready) == len(self._seats))
        if self._unfit:
            raise self._unfit[0]
        self._begun = True

    async def least_busy(self) -> Member:
        if not self._ready:
            await self._until(lambda: bool(self._ready))
        member = min(self._ready, key=lambda one: (one.in_flight, one.last_used))
        member.last_used = time.monotonic()
        return member

    async def complete(self, member: Member, backend: str, request: Request) -> Reply:
        member.in_flight += 1
        try:
            reply = await member.process.ask("complete", backend, request)
        except Lost as loss:
            # Its whole node may be gone, and a dead worker would look the least busy. Each must answer again first.
            for other in [other for other in self._ready if other.node == member.node]:
                self._ready.remove(other)
                other.doubted.set()
            raise Lost(f"its worker on {member.node} was lost ({loss})") from None
        except Outage:
            raise
        except PuppeteerError as failure:  # the cause may lie with that node alone
            raise PuppeteerError(f"on the node {member.node}: {failure}") from None
        finally:
            member.in_flight -= 1
        self.answered[member.node] += 1
        return reply

    async def _until(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._wait):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
                return
        raise Down(
            f"the cluster has had no worker for {self.job.label} for {self._wait:g} s. Each needs "
            f"{self._staffing.cpus:g} CPU and {self._staffing.gpus:g} GPU: see `ray status`, and add a node, ask for "
            "less in cluster.models, or raise cluster.wait"
        )

    async def _fill_seat(self) -> None:
        while True:
            process = self._nodes.start(self.job, self._staffing)
            self._processes.add(process)
            with suppress(Lost):
                return await self._employ(process)
            process.kill()  # one that is only cut off must not go on calling
            self._processes.discard(process)
            if place := self._placed.pop(process, None):
                log.warning("A worker on %s was lost. Its calls are sent again, and it is replaced", place.node)
            await asyncio.sleep(RESTART_SECONDS)

    async def _employ(self, process: Process) -> None:
        """Until it is Lost. One that is unfit stays, idle, so that Ray does not put another in the same place."""
        place = self._placed[process] = await process.placed()
        try:
            member = Member(process, place.node, await self._prepare(process, place))
        except PuppeteerError as failure:
            self._unfit.append(PuppeteerError(f"the node {place.node} cannot work: {failure}"))
            self._changed.set()
            if self._begun:
                log.warning("Going on without one worker, as %s", self._unfit[-1])
            return
        while True:
            self._ready.append(member)
            self._changed.set()
            await member.doubted.wait()
            member.doubted.clear()
            await process.placed()

    async def aclose(self) -> None:
        try:
            for seat in self._seats:
                seat.cancel()
            closing = (asyncio.wait_for(process.ask("close"), CLOSE_SECONDS) for process in self._placed)
            await asyncio.gather(*self._seats, *closing, return_exceptions=True)
        finally:
            for process in self._processes:
                process.kill()
