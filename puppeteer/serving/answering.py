"""Answering a request with the agents: whole, or as a stream that begins as soon as there is something to send."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from typing import Any

from fastapi import Request, Response
from fastapi.responses import StreamingResponse
from starlette.requests import ClientDisconnect

from puppeteer.export.live import Service
from puppeteer.models.types import Delta
from puppeteer.serving.chat import ChatRequest, unsupported
from puppeteer.serving.errors import ApiError, api_error_for, json_response
from puppeteer.serving.metrics import Metrics
from puppeteer.serving.replies import Shown, Writer, shown_of
from puppeteer.serving.settings import ServeSettings

KEEP_ALIVE_SECONDS = 10.0  # a stream begins after this at the latest; an error before then has its own status
_STREAM_HEADERS = {"cache-control": "no-cache", "x-accel-buffering": "no"}


class Answerer:
    def __init__(self, settings: ServeSettings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._turns = asyncio.Semaphore(settings.concurrency)

    async def respond(
        self, service: Service, request: Request, asked: ChatRequest, writer_for: Callable[[str, str], Writer]
    ) -> Response:
        """`writer_for` is given the answer's id and the model's name."""
        settings, answer_id = self._settings, uuid.uuid4().hex
        one_call = settings.one_call if asked.one_call is None else asked.one_call
        question, sampling = asked.question(settings), asked.sampling(settings)
        episode = service.start(question, sampling.get("max_tokens"), one_call, **asked.within(settings))
        if episode.workflow.kind != "pool" and not episode.unlike:
            for name in sampling.keys() & {"max_tokens", "stop"}:
                fix = "give a budget, or start the server with it in ignore=[...]"
                raise unsupported(name, f"A pipeline's answer is built from many replies, so it cannot bound it; {fix}")
        deltas: asyncio.Queue[Delta | None] = asyncio.Queue()  # None once the work is done

        async def answer() -> Shown:
            async with asyncio.timeout(settings.timeout), self._turns:
                answered = await service.finish(
                    episode, sampling, deltas.put_nowait if asked.stream else None, answer_id
                )
            self._metrics.count_answer(answered)
            return shown_of(answered)

        work = asyncio.create_task(answer())
        work.add_done_callback(lambda _: deltas.put_nowait(None))
        _cancel_on_leaving(request, work)
        try:
            first = await (_next(deltas) if asked.stream else deltas.get())
        except asyncio.CancelledError:  # by uvicorn, when the time to drain is up
            work.cancel()
            raise ApiError(503, "shutting_down", "the server stopped before the answer was ready") from None
        if work.cancelled():
            raise ClientDisconnect
        writer = writer_for(answer_id, asked.model if settings.name else settings.names[0])
        headers = {"x-puppeteer-version": service.version}
        if not asked.stream or (work.done() and not first and work.exception()):
            return json_response(writer.whole(work.result()), headers=headers)
        events = _stream(work, first, deltas, writer)
        return StreamingResponse(events, headers=headers | _STREAM_HEADERS, media_type="text/event-stream")


async def _next(deltas: asyncio.Queue[Delta | None]) -> Delta | None:
    """None if the work is done, or if it is time to show that the connection is alive."""
    with suppress(TimeoutError):
        async with asyncio.timeout(KEEP_ALIVE_SECONDS):
            return await deltas.get()
    return None


def _cancel_on_leaving(request: Request, work: asyncio.Task[Any]) -> None:
    """The body has been read, so the only message left to receive is that the connection has closed."""
    left = asyncio.ensure_future(request.receive())
    left.add_done_callback(lambda _: work.cancel())
    work.add_done_callback(lambda _: (left.cancel(), work.cancelled() or work.exception()))


async def _stream(
    work: asyncio.Task[Shown], delta: Delta | None, deltas: asyncio.Queue[Delta | None], writer: Writer
) -> AsyncIterator[str]:
    began = False
    try:
        while delta or not (work.done() and deltas.empty()):
            if delta:
                yield ("" if began else writer.begin()) + writer.add(delta)
                began = True
            elif not work.done():
                yield ": working\n\n"  # a comment, so that proxies keep the connection open
            delta = await _next(deltas) if deltas.empty() else deltas.get_nowait()
        if not work.cancelled():
            shown = work.result()
            yield "".join([*(() if began else [writer.begin(), *map(writer.add, shown.deltas())]), writer.end(shown)])
    except Exception as error:
        yield writer.fail(api_error_for(error))
    finally:
        work.cancel()
