"""What a request must pass before any work is done for it: the key, the queue and the size limit."""

import asyncio
import hmac
import time
from collections.abc import Collection
from functools import lru_cache

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from puppeteer.models.keys import is_local
from puppeteer.serving.errors import ApiError, api_error_for
from puppeteer.serving.metrics import Metrics
from puppeteer.serving.settings import ServeSettings

BODY_SECONDS = 30.0  # a client that sends slowly holds a place in the queue
CLIENT_LEFT = 499
HEALTH = "/health"


class Admission:
    """ASGI middleware. It also gives every error OpenAI's format, and counts the requests."""

    def __init__(
        self, app: ASGIApp, settings: ServeSettings, key: str | None, metrics: Metrics, paths: Collection[str]
    ) -> None:
        self.app, self.settings, self._key, self.metrics, self.paths = app, settings, key, metrics, paths
        self.held = 0
        metrics.held.set_function(lambda: self.held)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        began, status, working = time.monotonic(), CLIENT_LEFT, scope["method"] == "POST"

        async def sending(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)
            await send(message)

        self.held += working
        try:
            if scope["path"] != HEALTH:
                self._check_access(Headers(scope=scope))
            if working and self.held > self.settings.concurrency + self.settings.queue:
                raise ApiError(429, "queue_full", "the server's queue is full; try again", headers={"retry-after": "1"})
            await self.app(scope, receive, sending)
        except ClientDisconnect:
            pass
        except Exception as error:
            if status != CLIENT_LEFT:  # the response has begun
                raise
            await api_error_for(error).response()(scope, receive, sending)
        finally:
            self.held -= working
            path = scope["path"] if scope["path"] in self.paths else "other"
            self.metrics.requests.labels(path, status).inc()
            self.metrics.seconds.labels(path).observe(time.monotonic() - began)

    def _check_access(self, headers: Headers) -> None:
        if self._key:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if scheme.lower() != "bearer" or not hmac.compare_digest(given.strip().encode(), self._key.encode()):
                message = "the key is missing or wrong; send it as `Authorization: Bearer KEY`"
                raise ApiError(401, "invalid_api_key", message, headers={"www-authenticate": "Bearer"})
        elif not _names_this_machine(headers.get("host", "")):
            # A web page can point a name of its own at 127.0.0.1, and would then spend the user's money.
            raise ApiError(403, "unknown_host", "use 127.0.0.1 or localhost, or start the server with api_key_env")


@lru_cache(maxsize=16)
def _names_this_machine(host: str) -> bool:
    try:
        return is_local(f"//{host}")
    except ValueError:
        return False


async def read_body(request: Request, max_bytes: int) -> bytes:
    # A browser sends any other type from any page, without asking the server first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(415, "unsupported_media_type", "send JSON, with `Content-Type: application/json`")
    too_large = ApiError(413, "request_too_large", f"the request is over the server's max_bytes, {max_bytes:,}")
    if int(request.headers.get("content-length", 0)) > max_bytes:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > max_bytes:
                    raise too_large
    except TimeoutError:
        raise ApiError(408, "request_timeout", f"the request's body took over {BODY_SECONDS:g} s to arrive") from None
    return bytes(body)
