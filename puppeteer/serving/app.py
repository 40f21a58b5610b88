"""The server's routes."""

import logging
import time
from functools import partial
from typing import Annotated

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from puppeteer.export.live import Service
from puppeteer.serving.answering import Answerer
from puppeteer.serving.chat import ChatRequest, check_model
from puppeteer.serving.deciding import DecideRequest, decide
from puppeteer.serving.deployment import Deployment
from puppeteer.serving.errors import ApiError, api_error_for, json_response
from puppeteer.serving.metrics import Metrics
from puppeteer.serving.middleware import HEALTH, Admission, read_body
from puppeteer.serving.replies import ChatWriter
from puppeteer.serving.response_events import ResponsesWriter
from puppeteer.serving.responses import ResponsesRequest
from puppeteer.serving.settings import ServeSettings

log = logging.getLogger(__name__)


class Feedback(BaseModel, strict=True, extra="forbid"):
    id: str
    score: Annotated[float, Field(ge=0, le=1)]


def create_app(deployment: Deployment, settings: ServeSettings, key: str | None, metrics: Metrics) -> FastAPI:
    # FastAPI's documentation pages load scripts from other hosts.
    app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _no_route})
    model = {"object": "model", "created": int(time.time()), "owned_by": "puppeteer"}
    answerer = Answerer(settings, metrics)

    def service() -> Service:
        if deployment.service is None:
            raise ApiError(404, "no_agents", "this server was started without env=, so it offers only /v1/decide")
        return deployment.service

    async def complete(request: Request) -> Response:
        asked = ChatRequest.model_validate_json(await read_body(request, settings.max_bytes))
        writer = partial(ChatWriter, include_usage=bool(asked.stream_options and asked.stream_options.include_usage))
        return await answerer.respond(service(), request, asked, writer)

    async def respond(request: Request) -> Response:
        asked = ResponsesRequest.model_validate_json(await read_body(request, settings.max_bytes))
        return await answerer.respond(service(), request, asked.as_chat(), partial(ResponsesWriter, asked=asked))

    async def decision(request: Request) -> Response:
        asked = DecideRequest.model_validate_json(await read_body(request, settings.max_bytes))
        headers = {"x-puppeteer-version": deployment.version}
        return json_response(decide(deployment.repriced, asked, settings), headers=headers)

    async def feedback(request: Request) -> Response:
        given = Feedback.model_validate_json(await read_body(request, settings.max_bytes))
        if not (journal := service().journal):
            raise ApiError(404, "not_recording", "this server was started without record=, so it keeps no feedback")
        try:
            await journal.add_feedback(given.id.removeprefix("chatcmpl-").removeprefix("resp_"), given.score)
        except OSError as error:
            log.error("Feedback was not kept: %s", error)
            raise ApiError(503, "not_kept", "the record= folder cannot be written; send the feedback again") from None
        metrics.feedback.observe(given.score)
        return json_response({"id": given.id, "object": "feedback", "score": given.score})

    @app.get("/v1/models")
    async def models() -> Response:
        return json_response({"object": "list", "data": [{"id": name} | model for name in settings.names]})

    @app.get("/v1/models/{name:path}")
    async def one_model(name: str) -> Response:
        check_model(name, settings)
        return json_response({"id": name} | model)

    @app.get(HEALTH)
    async def health() -> Response:
        if deployment.service and deployment.service.journal and not deployment.service.journal.flush():
            why = "the record= folder cannot be written; requests are answered, and the server's log has the cause"
            return json_response({"status": "degraded", "reason": why})
        return json_response({"status": "ok"})

    @app.get("/metrics")
    async def measured() -> Response:
        return Response(generate_latest(metrics.registry), media_type=CONTENT_TYPE_LATEST)

    # Plain routes, as these read their own bodies, and FastAPI's search for parameters would only cost time.
    posts = {"chat/completions": complete, "responses": respond, "decide": decision, "feedback": feedback}
    for path, route in posts.items():
        app.add_route(f"/v1/{path}", route, ["POST"])
    app.add_middleware(Admission, settings, key, metrics, {getattr(route, "path", "") for route in app.routes})
    return app


async def _no_route(_: Request, error: Exception) -> Response:
    return api_error_for(error).response()
