"""The only code that knows Ray: it connects to a cluster, and runs workers as actors.

Actors belong to the driver, so Ray ends them however the driver ends. They are given nothing when they are made and no
runtime_env, since Ray stores both.
"""

import asyncio
import logging
import pickle
import pkgutil
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any, TypeVar

import ray
from ray import cloudpickle
from ray.exceptions import RayError, RayTaskError

from puppeteer.models.cluster.worker_pool import Allocation, Location, Resources
from puppeteer.models.failures import Lost, Transient
from puppeteer.models.keys import quotable
from puppeteer.router.errors import PuppeteerError

T = TypeVar("T")

PROBE_SECONDS = 5.0
CONNECT_SECONDS = 30.0
_CALLS_AT_ONCE = 2**16  # in one actor; the caller's limits are the ones that count


async def connect(address: str, worker_class: str) -> "RayNodes":
    """Joins a cluster, and never starts one. The process stays connected; if it already is, that cluster is used.

    `worker_class` is `module:Class`. Each actor makes one, and passes every message to its `handle` method.
    """
    if not ray.is_initialized():
        try:
            await asyncio.wait_for(_on_daemon_thread(lambda: _join(address)), CONNECT_SECONDS)
        except (OSError, RuntimeError, ValueError, RayError) as error:
            raise PuppeteerError(
                f"cannot join the Ray cluster at {address} ({quotable(str(error)) or 'no answer'}). Run this on one "
                "of its nodes, after `ray start`; or correct cluster.address; or take `cluster` out of env.yaml"
            ) from error
    return RayNodes(worker_class)


def _join(address: str) -> None:
    if address != "auto":  # Ray itself would try a closed port for minutes
        host, _, port = address.rpartition(":")
        socket.create_connection((host.strip("[]"), int(port)), PROBE_SECONDS).close()
    ray.init(address, logging_level=logging.ERROR, log_to_driver=False)


def _on_daemon_thread(blocking: Callable[[], T]) -> "asyncio.Future[T]":
    """On a thread that nothing waits for, so that a silent cluster holds up neither Ctrl-C nor the exit."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(blocking())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return asyncio.wrap_future(result)


class RayNodes:
    def __init__(self, worker_class: str) -> None:
        self._worker_class = worker_class

    async def size(self) -> Resources:
        resources = await _on_daemon_thread(ray.cluster_resources)
        return Resources(resources.get("CPU", 0), resources.get("GPU", 0))

    def start(self, allocation: Allocation, serial: bool) -> "Actor":
        options = {"num_cpus": allocation.cpus, "num_gpus": allocation.gpus, "scheduling_strategy": "SPREAD"}
        options |= {"max_concurrency": 1 if serial else _CALLS_AT_ONCE, "enable_task_events": False}
        return Actor(_actor_class(self._worker_class, serial).options(**options).remote())


class Actor:
    def __init__(self, handle: Any) -> None:
        self._handle = handle

    async def placed(self) -> Location:
        host, address, node_id = await _result(self._handle.place.remote())
        return Location(f"{host}/{node_id[:6]}", address == ray.util.get_node_ip_address())

    async def ask(self, method: str, *arguments: Any) -> Any:
        try:
            sent = cloudpickle.dumps(arguments)
        except (TypeError, pickle.PicklingError) as error:
            raise PuppeteerError(f"a function cannot be sent ({error}); take its model out of cluster.models") from None
        result = pickle.loads(await _result(self._handle.ask.remote(method, sent)))
        if isinstance(result, Transient | PuppeteerError):
            raise result
        return result

    def kill(self) -> None:
        ray.kill(self._handle)


async def _result(reference: Any) -> Any:
    try:
        return await reference
    except RayTaskError as error:
        if isinstance(error.cause, ImportError):
            raise PuppeteerError(f"{error.cause}; install there what this machine has, Puppeteer included") from None
        raise PuppeteerError(f"the worker raised {quotable(repr(error.cause))}") from error
    except RayError as error:
        raise Lost(type(error).__name__) from None


@cache
def _actor_class(worker_class: str, serial: bool) -> Any:
    """A class made in a function travels whole, so it starts even on a node without Puppeteer, and can say so."""

    class BaseActor:
        worker: Any = None

        def place(self) -> tuple[str, str, str]:
            return socket.gethostname(), ray.util.get_node_ip_address(), ray.get_runtime_context().get_node_id()

    async def answer(actor: BaseActor, method: str, arguments: bytes) -> bytes:
        actor.worker = actor.worker or pkgutil.resolve_name(worker_class)()
        return await actor.worker.handle(method, arguments)

    class PuppeteerWorker(BaseActor):
        async def ask(self, method: str, arguments: bytes) -> bytes:
            return await answer(self, method, arguments)

    class PuppeteerGrader(BaseActor):  # without an async method, Ray runs it on the main thread
        def __init__(self) -> None:
            self.loop = asyncio.new_event_loop()

        def ask(self, method: str, arguments: bytes) -> bytes:
            return self.loop.run_until_complete(answer(self, method, arguments))

    return ray.remote(PuppeteerGrader if serial else PuppeteerWorker)
