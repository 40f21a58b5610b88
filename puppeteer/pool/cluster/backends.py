"""Back ends whose calls are answered on a cluster. It is first contacted when a call needs it."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import aclosing, asynccontextmanager
from dataclasses import dataclass
from functools import partial

from puppeteer.extras import needs
from puppeteer.models.cluster.worker_pool import Location, Nodes, Process, WorkerPool
from puppeteer.models.function import Function
from puppeteer.models.keys import key_variables, read_key
from puppeteer.models.types import Model, Reply, Request
from puppeteer.pool.backends import Terms, open_backends
from puppeteer.pool.cluster.payload import Payload, code_digest, pack
from puppeteer.pool.cluster.plan import Job, allocate, at_loopback, jobs_for, spec_of
from puppeteer.pool.cluster_spec import ClusterSpec
from puppeteer.pool.environment import Environment
from puppeteer.router.errors import PuppeteerError

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0  # between checks for new nodes
STRAGGLER_SECONDS = 10.0  # how long the first call waits for the rest of a pool, once it has one worker


async def connect(address: str) -> Nodes:
    with needs("ray", "the `cluster` section of env.yaml"):
        from puppeteer.models.cluster import ray_nodes
    return await ray_nodes.connect(address, "puppeteer.pool.cluster.worker:Worker")


class _Cluster:
    def __init__(self, env: Environment, spec: ClusterSpec, payloads: Mapping[Job, Payload], concurrency: int) -> None:
        self.env, self.spec, self.payloads, self.concurrency = env, spec, payloads, concurrency
        self.pools: dict[Job, WorkerPool] = {}
        self._keys = {job: self._keys_for(job) for job in payloads if spec.send_keys}
        self._starting: asyncio.Task[None] | None = None
        self._watching: asyncio.Task[None] | None = None

    def _keys_for(self, job: Job) -> dict[str, str]:
        specs = [spec_of(self.env.spec, name) for name in job.backends]
        return {name: read_key(name, "cluster.send_keys") for spec in specs for name in key_variables(spec)}

    def started(self) -> Awaitable[None]:
        self._starting = self._starting or asyncio.create_task(self._start())
        return asyncio.shield(self._starting)

    async def _start(self) -> None:
        nodes = await connect(self.spec.address)
        log.info("Starting workers on the cluster")
        for job in self.payloads:
            start, prepare = partial(nodes.start, serial=job.serial), partial(self._prepare, job)
            self.pools[job] = WorkerPool(job.label, start, prepare, self.spec.wait)
        wanted = allocate(list(self.pools), self.spec, await nodes.size(), self.concurrency)
        # Those that set CPUs aside go first, before the others have taken one on every node.
        first = [job for job in wanted if job.placement and job.placement.cpus]
        for jobs in (first, [job for job in wanted if job not in first]):
            for job in jobs:
                self.pools[job].grow(wanted[job])
            for job in jobs:
                await self.pools[job].begin(STRAGGLER_SECONDS)
        self._watching = asyncio.create_task(self._watch_nodes(nodes))

    async def _watch_nodes(self, nodes: Nodes) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            for job, wanted in allocate(list(self.pools), self.spec, await nodes.size(), self.concurrency).items():
                self.pools[job].grow(wanted)

    async def _prepare(self, job: Job, process: Process, place: Location) -> tuple[str, ...]:
        if await process.ask("code") != code_digest():
            raise PuppeteerError("it has another version of Puppeteer than this machine; install the same on both")
        names = tuple(n for n in job.backends if place.on_driver_host or not at_loopback(spec_of(self.env.spec, n)))
        if keys := self._keys.get(job):
            await process.ask("take_keys", keys)
        try:
            await process.ask("open", self.payloads[job], names)
        except PuppeteerError as failure:
            raise PuppeteerError(
                f"{failure}\nA worker has the packages and variables of its node's `ray start`, and a copy of "
                "cluster.files. With `send_keys: true` under `cluster`, it is sent this machine's keys"
            ) from None
        return names

    async def aclose(self) -> None:
        tasks = [task for task in (self._starting, self._watching) if task]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, *(pool.aclose() for pool in self.pools.values()), return_exceptions=True)
        for pool in self.pools.values():
            if pool.answered:
                shares = ", ".join(f"{count:,} on {node}" for node, count in pool.answered.most_common())
                log.info("Calls to %s: %s", pool.label, shares)


@dataclass(frozen=True)
class _ClusterModel:
    cluster: _Cluster
    job: Job
    name: str
    on_driver: Model | None  # for a loopback address, when the worker in turn is on another machine

    async def complete(self, request: Request) -> Reply:
        await self.cluster.started()
        pool = self.cluster.pools[self.job]
        worker = await pool.least_busy()
        if self.on_driver and self.name not in worker.backends:
            return await self.on_driver.complete(request)
        return await pool.complete(worker, self.name, request)

    async def aclose(self) -> None:
        pass


@asynccontextmanager
async def open_cluster(
    env: Environment, used: Mapping[str, Terms], callables: Mapping[str, Function], concurrency: int
) -> AsyncIterator[dict[str, Model]]:
    """Like `open_backends`. Among them is MARKER, if scoring is spread too."""
    assert env.spec.cluster
    spec = env.spec.cluster
    payloads = {job: pack(env, spec, job, callables) for job in jobs_for(env, spec, used)}
    job_of = {name: job for job in payloads for name in job.backends}
    here = {name: used[name] for name in used if name not in job_of or at_loopback(spec_of(env.spec, name))}
    async with (
        open_backends(env, here, callables) as local,
        aclosing(_Cluster(env, spec, payloads, concurrency)) as cluster,
    ):
        yield local | {name: _ClusterModel(cluster, job, name, local.get(name)) for name, job in job_of.items()}
