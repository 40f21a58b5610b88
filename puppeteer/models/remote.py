"""The `openai` back end: one attempt at a call, on the least busy replica of any compatible server."""

import asyncio
import json
import logging
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache

import aiohttp
import httpx2
import openai

from puppeteer.models.chat import read_response
from puppeteer.models.failures import Transient
from puppeteer.models.keys import is_local, quotable
from puppeteer.models.streams import StreamedBody
from puppeteer.models.tokens import most_completion_tokens
from puppeteer.models.types import Listener, Reply, Request

log = logging.getLogger(__name__)

REST_SECONDS = 10.0  # how long a replica that failed is passed over
CONNECT_SECONDS = 10.0
MOST_NAMES = 16  # that are remembered of those which a server reports
_SENT_HEADERS = ("host", "accept", "accept-encoding", "content-type", "content-length", "user-agent")
_certificates = cache(httpx2.create_ssl_context)  # slow to load, and the same for every model


class Client(openai.AsyncOpenAI):
    @property
    def default_headers(self) -> dict[str, str | openai.Omit]:
        """The usual ones describe this machine, and merging them takes a sixth of a call's CPU time."""
        return {"accept": "application/json", "content-type": "application/json", "user-agent": self.user_agent}


@dataclass
class _Replica:
    url: str
    client: openai.AsyncOpenAI
    in_flight: int = 0
    last_used: float = 0.0
    failed_at: float = -math.inf


class RemoteModel:
    def __init__(
        self,
        label: str,
        name: str,
        urls: Sequence[str],
        key: str | None = None,
        timeout: float = 300,
        max_tokens_as: str = "max_tokens",
    ) -> None:
        self.label, self.name, self.timeout, self.max_tokens_as = label, name, timeout, max_tokens_as
        self.reported: dict[str, str] = {}  # each name that the server has given its model, and that fit to print
        self._key, self._streams = key, True
        self._replicas = [_Replica(url, self._client(url)) for url in urls]

    def _client(self, url: str) -> openai.AsyncOpenAI:
        # aiohttp's transport, because the default one spends more time on each call the more connections it holds.
        transport = openai.DefaultAioHttpClient(
            verify=_certificates(),
            follow_redirects=False,
            trust_env=not is_local(url),  # a proxy would carry local traffic off the machine
            limits=httpx2.Limits(max_connections=2**16, keepalive_expiry=2),  # servers often hang up after 5 s
            event_hooks={"request": [self._set_headers]},
        )
        transport.headers.clear()  # aiohttp adds its own
        timeout = httpx2.Timeout(None, connect=CONNECT_SECONDS)
        return Client(base_url=url, api_key="unused", max_retries=0, timeout=timeout, http_client=transport)

    async def _set_headers(self, request: httpx2.Request) -> None:
        """The client adds credentials from OPENAI_* variables, which were not configured for this server."""
        for header in [header for header in request.headers if header not in _SENT_HEADERS]:
            del request.headers[header]
        if self._key:
            request.headers["authorization"] = f"Bearer {self._key}"

    async def complete(self, request: Request) -> Reply:
        now = time.monotonic()
        # A dead replica has nothing in flight, so going by load alone would send it everything.
        replica = min(self._replicas, key=lambda r: (max(r.failed_at, now - REST_SECONDS), r.in_flight, r.last_used))
        replica.in_flight += 1
        replica.last_used = now
        try:
            listener = request.listener if self._streams else None
            response, content = await self._post(replica, request, listener)
            if listener and response.status_code in (400, 422) and b"stream" in content.lower():
                response, content = await self._post(replica, request, None)
                self._streams &= not response.is_success  # then it was the streaming that the server refused
            place = f"{self.label} at {replica.url}"
            reply = read_response(
                request, response.status_code, response.headers, content, place, self._key, self._note_model
            )
            return replace(reply, seconds=time.monotonic() - now)
        except Exception as failure:
            if isinstance(failure, Transient):
                replica.failed_at = time.monotonic()
            if request.listener:
                request.listener.fail()
            raise
        finally:
            replica.in_flight -= 1

    def _note_model(self, name: str) -> None:
        if name in self.reported or len(self.reported) >= MOST_NAMES:
            return
        before, self.reported[name] = ", ".join(self.reported.values()), quotable(name, self._key)
        if before:
            changed = "%s now reports the model %s, after %s; what was learned of it may no longer hold"
            log.warning(changed, self.label, self.reported[name], before)

    async def _post(
        self, replica: _Replica, request: Request, listener: Listener | None
    ) -> tuple[httpx2.Response, bytes]:
        """The response, and its content. That of a stream is put together as if it had not been one."""
        body = {name: value for name, value in (request.sampling | request.wire).items() if name != "max_tokens"}
        body |= {"model": self.name, "messages": request.messages, self.max_tokens_as: most_completion_tokens(request)}
        # Some gateways stream unless they are told not to.
        body |= {"stream": True, "stream_options": {"include_usage": True}} if listener else {"stream": False}
        try:
            async with asyncio.timeout(self.timeout):  # over the whole attempt, so a trickle cannot outlast it
                response = await replica.client.post(
                    f"{replica.url}/chat/completions",
                    cast_to=httpx2.Response,
                    content=json.dumps(body).encode(),
                    stream=bool(listener),
                )
                assert isinstance(response, httpx2.Response)
                return response, await _read_stream(response, listener) if listener else response.content
        except openai.APIStatusError as error:
            return error.response, error.response.content
        except TimeoutError:
            raise Transient(f"no reply from {replica.url} in {self.timeout:g} s", maybe_billed=True) from None
        except (openai.APIConnectionError, httpx2.HTTPError, aiohttp.ClientError) as error:
            # Only aiohttp's own error tells a connection that was never made from one that was dropped.
            cause: BaseException = error
            while cause.__cause__ and not isinstance(cause, aiohttp.ClientError):
                cause = cause.__cause__
            said = quotable(str(cause), self._key) or type(cause).__name__
            if isinstance(cause, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError):
                raise Transient(f"cannot connect to {replica.url}; is the server running? ({said})") from None
            raise Transient(f"the connection to {replica.url} broke ({said})", maybe_billed=True) from None

    async def aclose(self) -> None:
        for replica in self._replicas:
            await replica.client.close()


async def _read_stream(response: httpx2.Response, listener: Listener) -> bytes:
    try:
        if "text/event-stream" not in response.headers.get("content-type", ""):
            return await response.aread()
        body = StreamedBody(listener)
        async for event in httpx2.EventSource(response):
            body.add(event.data)
        if not body.complete:
            raise Transient("the stream ended before the reply did", maybe_billed=True)
        return body.content()
    finally:
        await response.aclose()
