"""A pool of workers. They start as room appears and are replaced when they die. A call goes to the least busy."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Protocol

from puppeteer.models.failures import Down, Lost, Outage
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError

log = logging.getLogger(__name__)

RESTART_SECONDS = 1.0
CLOSE_SECONDS = 15.0  # a launched server is given 10 to stop


@dataclass(frozen=True)
class Resources:
    cpus: float
    gpus: float


@dataclass(frozen=True)
class Allocation:
    workers: int
    cpus: float  # of each
    gpus: float


@dataclass(frozen=True)
class Location:
    node: str  # its name in messages
    on_driver_host: bool  # on the same machine


class Process(Protocol):
    """A worker process on some node. Its methods raise Lost once it has died."""

    async def placed(self) -> Location:
        """Waits until the cluster has room for it."""

    async def ask(self, method: str, *arguments: Any) -> Any: ...

    def kill(self) -> None: ...


class Nodes(Protocol):
    async def size(self) -> Resources: ...

    def start(self, allocation: Allocation, serial: bool) -> Process:
        """Start one worker. A serial one answers a call at a time, on its main thread."""


@dataclass(eq=False)
class WorkerHandle:
    process: Process
    node: str
    backends: tuple[str, ...]  # those of its job that it can reach
    in_flight: int = 0
    last_used: float = 0.0
    suspected: asyncio.Event = field(default_factory=asyncio.Event)


class WorkerPool:
    """`prepare` sets up a new worker, and returns the back ends that it has opened.

    A call fails once the pool has had no worker for `wait` seconds.
    """

    def __init__(
        self,
        label: str,
        start: Callable[[Allocation], Process],
        prepare: Callable[[Process, Location], Awaitable[tuple[str, ...]]],
        wait: float,
    ) -> None:
        self.label, self._start, self._prepare, self._wait = label, start, prepare, wait
        self.answered: Counter[str] = Counter()  # by node
        self._ready: list[WorkerHandle] = []
        self._slots: list[asyncio.Task[None]] = []
        self._processes: set[Process] = set()
        self._placed: dict[Process, Location] = {}
        self._setup_errors: list[PuppeteerError] = []
        self._allocation = Allocation(0, 0, 0)
        self._changed = asyncio.Event()
        self._begun = False

    def grow(self, allocation: Allocation) -> None:
        """A pool never shrinks: the slots of a node that has left wait for the next to join."""
        self._allocation = allocation
        self._slots += [
            asyncio.create_task(self._keep_slot_filled()) for _ in range(allocation.workers - len(self._slots))
        ]

    async def begin(self, grace: float) -> None:
        """Wait for one worker, and `grace` seconds more for the rest. Until then, a failed setup is an error."""
        await self._until(lambda: bool(self._ready or self._setup_errors))
        with suppress(TimeoutError):
            async with asyncio.timeout(grace):
                await self._until(lambda: bool(self._setup_errors) or len(self._ready) == len(self._slots))
        if self._setup_errors:
            raise self._setup_errors[0]
        self._begun = True

    async def least_busy(self) -> WorkerHandle:
        if not self._ready:
            await self._until(lambda: bool(self._ready))
        worker = min(self._ready, key=lambda one: (one.in_flight, one.last_used))
        worker.last_used = time.monotonic()
        return worker

    async def complete(self, worker: WorkerHandle, backend: str, request: Request) -> Reply:
        worker.in_flight += 1
        try:
            reply = await worker.process.ask("complete", backend, request)
        except Lost as loss:
            # Its whole node may be gone, and a dead worker would look the least busy. Each must answer again first.
            for other in [other for other in self._ready if other.node == worker.node]:
                self._ready.remove(other)
                other.suspected.set()
            raise Lost(f"its worker on {worker.node} was lost ({loss})") from None
        except Outage:
            raise
        except PuppeteerError as failure:  # the cause may lie with that node alone
            raise PuppeteerError(f"on the node {worker.node}: {failure}") from None
        finally:
            worker.in_flight -= 1
        self.answered[worker.node] += 1
        return reply

    async def _until(self, condition: Callable[[], bool]) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._wait):
                while not condition():
                    self._changed.clear()
                    await self._changed.wait()
                return
        raise Down(
            f"the cluster has had no worker for {self.label} for {self._wait:g} s. Each needs "
            f"{self._allocation.cpus:g} CPU and {self._allocation.gpus:g} GPU: see `ray status`, and add a node, "
            "ask for less in cluster.models, or raise cluster.wait"
        )

    async def _keep_slot_filled(self) -> None:
        while True:
            process = self._start(self._allocation)
            self._processes.add(process)
            with suppress(Lost):
                return await self._run_worker(process)
            process.kill()  # one that is only cut off must not go on calling
            self._processes.discard(process)
            if place := self._placed.pop(process, None):
                log.warning("A worker on %s was lost. Its calls are sent again, and it is replaced", place.node)
            await asyncio.sleep(RESTART_SECONDS)

    async def _run_worker(self, process: Process) -> None:
        """Offer the worker until it is Lost. If its setup fails it stays idle, so that Ray starts no other there."""
        place = self._placed[process] = await process.placed()
        try:
            worker = WorkerHandle(process, place.node, await self._prepare(process, place))
        except PuppeteerError as failure:
            self._setup_errors.append(PuppeteerError(f"the node {place.node} cannot work: {failure}"))
            self._changed.set()
            if self._begun:
                log.warning("Going on without one worker, as %s", self._setup_errors[-1])
            return
        while True:
            self._ready.append(worker)
            self._changed.set()
            await worker.suspected.wait()
            worker.suspected.clear()
            await process.placed()

    async def aclose(self) -> None:
        try:
            for slot in self._slots:
                slot.cancel()
            closing = (asyncio.wait_for(process.ask("close"), CLOSE_SECONDS) for process in self._placed)
            await asyncio.gather(*self._slots, *closing, return_exceptions=True)
        finally:
            for process in self._processes:
                process.kill()
