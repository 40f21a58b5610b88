"""Starting and stopping the server."""

import asyncio
import gc
import signal
import socket
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from puppeteer.export.live import connect
from puppeteer.extras import needs
from puppeteer.models.function import Function
from puppeteer.models.keys import read_key
from puppeteer.router.errors import PuppeteerError
from puppeteer.serving.settings import ServeSettings

with needs("serve", "the server"):
    import uvicorn
    from fastapi import FastAPI
    from uvicorn.loops.auto import auto_loop_factory

    from puppeteer.serving.app import create_app
    from puppeteer.serving.deployment import Deployment, load
    from puppeteer.serving.metrics import Metrics

YOUNG_OBJECTS = 10_000  # between collections; with the default of 700, requests in flight are walked over and over


class Server(uvicorn.Server):
    """Its port is open already. `run_until_stopped` ends at a signal, or once `should_exit` is set."""

    reload: Callable[[], Coroutine[Any, Any, None]]  # what SIGHUP does

    def __init__(self, app: FastAPI, settings: ServeSettings, listener: socket.socket) -> None:
        config = uvicorn.Config(
            app, lifespan="off", ws="none", timeout_graceful_shutdown=settings.drain, log_config=None, access_log=False
        )
        super().__init__(config)
        self.url, self._listener = f"http://{settings.authority}:{listener.getsockname()[1]}/v1", listener

    async def run_until_stopped(self) -> None:
        await self.serve([self._listener])


def listen(settings: ServeSettings) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        listener = socket.create_server((settings.host, settings.port), family=family, backlog=2048)
    except OSError as error:
        raise PuppeteerError(f"cannot listen on {settings.authority}:{settings.port} ({error}); change port") from error
    # Connections inherit it. Without it, each response's body would wait 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


@asynccontextmanager
async def open_server(
    settings: ServeSettings, callables: Mapping[str, Function] | None = None
) -> AsyncIterator[Server]:
    """All that can be wrong with the settings is found before the port opens."""
    key = read_key(settings.api_key_env, "the server") if settings.api_key_env else None
    (router, env), metrics, service = load(settings), Metrics(), None
    async with AsyncExitStack() as stack:
        if env:
            service = await stack.enter_async_context(
                connect(
                    router,
                    env,
                    max_spend=settings.max_spend,
                    record=settings.record,
                    explore=settings.explore,
                    explore_spend=settings.explore_spend,
                    callables=callables,
                    concurrency=4 * settings.concurrency,  # an episode may have several calls in flight
                    watch=metrics.count_call,
                )
            )
            if service.explorer:
                stack.push_async_callback(service.explorer.finish, settings.drain)
        deployment = Deployment(settings, router, service, metrics)
        server = Server(create_app(deployment, settings, key, metrics), settings, stack.enter_context(listen(settings)))
        server.reload = deployment.reload
        yield server


def serve(settings: ServeSettings, callables: Mapping[str, Function] | None = None) -> None:
    async def run() -> None:
        async with open_server(settings, callables) as server:
            # uvicorn raises a signal again once it has drained; the default action would skip closing the recording.
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda *_: setattr(server, "should_exit", True))
            if hasattr(signal, "SIGHUP"):
                loop = asyncio.get_running_loop()
                signal.signal(signal.SIGHUP, lambda *_: asyncio.run_coroutine_threadsafe(server.reload(), loop))
            gc.freeze()  # or each full collection would walk all the imported libraries, with every request waiting
            gc.set_threshold(YOUNG_OBJECTS)
            print(f'Serving the model "{settings.names[0]}" at {server.url}', flush=True)
            await server.run_until_stopped()

    run_on_uvloop(run())


def run_on_uvloop(work: Coroutine[Any, Any, None]) -> None:
    """asyncio's own loop reads into a new 256 kB buffer each time, which fragments the heap by 20 MB a minute."""
    with asyncio.Runner(loop_factory=auto_loop_factory()) as runner:
        runner.run(work)
