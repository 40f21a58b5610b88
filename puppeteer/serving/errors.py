"""Errors in OpenAI's format. What a model's server said goes to the log, not to clients: it may name private hosts."""

import json
import logging
import math
import time
from typing import Any

from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from puppeteer.export.journal import UnknownResponse
from puppeteer.export.session import Interrupted, RefusedSetting
from puppeteer.models.failures import Outage, Rejected, SpendLimit
from puppeteer.recording.rate_limits import RateLimited
from puppeteer.router.errors import PuppeteerError

log = logging.getLogger(__name__)

_TYPES = {401: "authentication_error", 429: "rate_limit_error"}
# OpenAI's clients repeat a 429 or a 5xx, unless told that it would not help or would be paid for twice.
FINAL = {"x-should-retry": "false"}


def json_response(body: Any, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """As ASCII: a model's reply may hold half of a surrogate pair, which UTF-8 cannot carry."""
    return Response(json.dumps(body), status, headers, "application/json")


class ApiError(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        param: str | None = None,
        headers: dict[str, str] | None = None,
        **more: Any,
    ) -> None:
        kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
        self.status, self.headers = status, headers
        self.body = {"error": {"message": message[:1000], "type": kind, "param": param, "code": code, **more}}

    def response(self) -> Response:
        return json_response(self.body, self.status, self.headers)


def api_error_for(error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case ValidationError():
            first = error.errors(include_url=False, include_input=False)[0]
            param = ".".join(map(str, first["loc"]))[:200]
            message = f"{param or 'the body'}: {first['msg'].removeprefix('Value error, ')}"
            return ApiError(400, "invalid_value", message, param or None)
        case HTTPException():
            message = (
                "there is no such endpoint; under /v1 are chat/completions, responses, feedback, decide and models"
            )
            return ApiError(error.status_code, "unknown_url", message, headers=dict(error.headers or {}))
        case SpendLimit():
            message = (
                "too little of the server's max_spend is left for this request; whoever runs it can start it again"
            )
            return ApiError(429, "insufficient_quota", message, headers=FINAL)
        case UnknownResponse():
            return ApiError(404, "response_not_found", str(error), "id")
        case Interrupted():
            log.warning("A stream has failed: %s", error)
            return ApiError(502, "stream_broken", "the agent's reply broke off; ask again")
        case RefusedSetting():
            message = (
                "no agent would take the request's sampling settings, tools or schema; the server's log says which"
            )
            return ApiError(400, "unsupported_parameter", message)
        case Rejected():
            return ApiError(400, "prompt_rejected", "no agent would take the prompt; it may be too long", "messages")
        case RateLimited():
            wait = {"retry-after": str(max(math.ceil(error.until - time.monotonic()), 1))}
            return ApiError(429, "rate_limit_exceeded", "no agent replied, and a model asks for a wait", headers=wait)
        case Outage():
            return ApiError(502, "agents_failed", "no agent replied; the server's log has the cause")
        case TimeoutError():
            return ApiError(504, "timeout", "the request took longer than the server's timeout", headers=FINAL)
        case PuppeteerError():
            return ApiError(400, "invalid_value", str(error))
    log.error("A request failed", exc_info=error)
    return ApiError(500, "internal_error", "the server failed; its log has the cause", headers=FINAL)
