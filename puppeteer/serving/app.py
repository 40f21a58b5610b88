"""The server's routes."""

import asyncio
import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from puppeteer.export.live import Service
from puppeteer.rollout.prices import Repriced
from puppeteer.router import Episode, Router, Step
from puppeteer.serving import chat
from puppeteer.serving.deciding import DecideRequest, decide
from puppeteer.serving.errors import ApiError, api_error_for, json_response
from puppeteer.serving.metrics import Metrics
from puppeteer.serving.middleware import HEALTH, Admission, read_body
from puppeteer.serving.settings import ServeSettings

KEEP_ALIVE_SECONDS = 10.0  # a stream begins after this at the latest; an error before then has its own status


def create_app(
    router: Router, service: Service | None, settings: ServeSettings, key: str | None, metrics: Metrics
) -> FastAPI:
    # FastAPI's documentation pages load scripts from other hosts.
    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _no_route})
    model = {"id": settings.name, "object": "model", "created": int(time.time()), "owned_by": "puppeteer"}
    repriced = service.repriced if service else Repriced(router, {})
    turns = asyncio.Semaphore(settings.concurrency)
    if service:
        metrics.spent.set_function(lambda: service.caller.spent + service.caller.maybe_spent)

    async def answer(service: Service, episode: Episode, asked: chat.ChatRequest) -> dict[str, Any]:
        async with asyncio.timeout(settings.timeout), turns:
            answered = await service.finish(episode, asked.history, asked.token_cap(settings))
        if chosen := episode.answered_by:
            metrics.answers.labels(chosen.agent).inc()
        return chat.completion(answered, settings.name, _unread(service, episode))

    async def complete(request: Request) -> Response:
        if service is None:
            raise ApiError(404, "no_agents", "this server was started without env=, so it offers only /v1/decide")
        asked = chat.ChatRequest.model_validate_json(await read_body(request, settings.max_bytes))
        asked.check(settings)
        if asked.token_cap(settings) and router.workflow.kind != "pool":
            why = "a pipeline's answer is built from many replies, so max_tokens cannot bound it; give a budget, or "
            raise ApiError(400, "unsupported_parameter", why + "start the server with it in ignore=[...]", "max_tokens")
        episode = service.start(asked.question, asked.token_cap(settings), **asked.within(settings))
        work = asyncio.create_task(answer(service, episode, asked))
        _cancel_on_leaving(request, work)
        try:
            await asyncio.wait([work], timeout=KEEP_ALIVE_SECONDS if asked.stream else None)
        except asyncio.CancelledError:  # by uvicorn, when the time to drain is up
            work.cancel()
            raise ApiError(503, "shutting_down", "the server stopped before the answer was ready") from None
        if work.cancelled():
            raise ClientDisconnect
        if not asked.stream or (work.done() and work.exception()):
            return json_response(work.result())
        headers = {"cache-control": "no-cache", "x-accel-buffering": "no"}
        return StreamingResponse(_stream(work, asked), headers=headers, media_type="text/event-stream")

    async def decision(request: Request) -> Response:
        asked = DecideRequest.model_validate_json(await read_body(request, settings.max_bytes))
        return json_response(decide(repriced, asked, settings))

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": [model]})

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        chat.check_model(name, settings)
        return json_response(model)

    @app.get(HEALTH)
    async def health() -> Response:
        if service and service.journal and not service.journal.flush():
            why = "the record= folder cannot be written; requests are answered, and the server's log has the cause"
            return json_response({"status": "degraded", "reason": why})
        return json_response({"status": "ok"})

    @app.get("/metrics")
    async def measured() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    # Plain routes, as these two read their own bodies, and FastAPI's search for parameters would only cost time.
    app.add_route("/v1/chat/completions", complete, ["POST"])
    app.add_route("/v1/decide", decision, ["POST"])
    app.add_middleware(Admission, settings, key, metrics, {getattr(route, "path", "") for route in app.routes})
    return app


async def _no_route(_: Request, error: Exception) -> Response:
    return api_error_for(error).response()


def _unread(service: Service, episode: Episode) -> Step | None:
    """The last reply of a pool's solver in which no answer was found: small talk, say, or one that was cut off."""
    if service.router.workflow.kind != "pool":
        return None
    whole = episode.uncut_steps[::-1]
    return next((step for step in whole if not step.answer and service.agents[step.agent].answers), None)


def _cancel_on_leaving(request: Request, work: asyncio.Task[Any]) -> None:
    """The body has been read, so the only message left to receive is that the connection has closed."""
    left = asyncio.ensure_future(request.receive())
    left.add_done_callback(lambda _: work.cancel())
    work.add_done_callback(lambda _: (left.cancel(), work.cancelled() or work.exception()))


async def _stream(work: asyncio.Task[dict[str, Any]], asked: chat.ChatRequest) -> AsyncIterator[str]:
    while not work.done():
        yield ": working\n\n"  # a comment, so that proxies keep the connection open
        await asyncio.wait([work], timeout=KEEP_ALIVE_SECONDS)
    if work.cancelled():
        return
    try:
        yield "".join(chat.chunks(work.result(), asked))
    except Exception as error:
        yield chat.event(api_error_for(error).body)
