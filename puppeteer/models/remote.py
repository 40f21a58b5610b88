"""The `openai` back end: one attempt at a call, on the least busy replica of any compatible server.

It posts with aiohttp. The official client would add nothing that is used here, and more than double a call's CPU time.
"""

import asyncio
import json
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
import httpx2

from puppeteer.models.chat import read_response
from puppeteer.models.failures import Transient
from puppeteer.models.keys import is_local, quotable
from puppeteer.models.tokens import most_completion_tokens
from puppeteer.models.types import Reply, Request

REST_SECONDS = 10.0  # how long a replica that failed is passed over
CONNECT_SECONDS = 10.0
_NEVER_SENT = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)


@dataclass
class _Replica:
    url: str
    proxy: str | None
    in_flight: int = 0
    last_used: float = 0.0
    failed_at: float = -math.inf


def _proxy_for(url: str) -> str | None:
    """From the usual variables. aiohttp's own `trust_env` would also send credentials from ~/.netrc."""
    parts, proxies = urlsplit(url), getproxies()
    if is_local(url) or proxy_bypass(parts.netloc):  # a proxy would carry local traffic off the machine
        return None
    proxy = proxies.get(parts.scheme) or proxies.get("all")
    return proxy and (proxy if "://" in proxy else f"http://{proxy}")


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
        self._key = key
        self._headers = {"accept": "application/json", "content-type": "application/json"}
        self._headers |= {"authorization": f"Bearer {key}"} if key else {}
        self._replicas = [_Replica(url, _proxy_for(url)) for url in urls]

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            # Servers often hang up after 5 s. The certificates are those that the MCP tool trusts too.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2, ssl=httpx2.create_ssl_context()),
            timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def complete(self, request: Request) -> Reply:
        now = time.monotonic()
        # A dead replica has nothing in flight, so going by load alone would send it everything.
        replica = min(self._replicas, key=lambda r: (max(r.failed_at, now - REST_SECONDS), r.in_flight, r.last_used))
        replica.in_flight += 1
        replica.last_used = now
        try:
            response, content = await self._post(replica, request)
            place = f"{self.label} at {replica.url}"
            return read_response(request, response.status, response.headers, content, place, self._key)
        except Transient:
            replica.failed_at = time.monotonic()
            raise
        finally:
            replica.in_flight -= 1

    async def _post(self, replica: _Replica, request: Request) -> tuple[aiohttp.ClientResponse, bytes]:
        body = {name: value for name, value in request.sampling.items() if name != "max_tokens"}
        body |= {"model": self.name, "messages": request.messages, self.max_tokens_as: most_completion_tokens(request)}
        try:
            async with (
                asyncio.timeout(self.timeout),  # over the whole attempt, so a trickle cannot outlast it
                self._session.post(
                    f"{replica.url}/chat/completions",
                    data=aiohttp.BytesPayload(json.dumps(body).encode()),
                    headers=self._headers,
                    proxy=replica.proxy,
                    allow_redirects=False,
                ) as response,
            ):
                return response, await response.read()
        except aiohttp.ClientError as error:
            said = quotable(str(error), self._key, urlsplit(replica.proxy or "").password) or type(error).__name__
            if isinstance(error, _NEVER_SENT):
                raise Transient(f"cannot connect to {replica.url}; is the server running? ({said})") from None
            raise Transient(f"the connection to {replica.url} broke ({said})", maybe_billed=True) from None
        except TimeoutError:
            raise Transient(f"no reply from {replica.url} in {self.timeout:g} s", maybe_billed=True) from None

    async def aclose(self) -> None:
        if "_session" in vars(self):
            await self._session.close()
