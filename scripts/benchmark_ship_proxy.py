"""A bare pass-through proxy on the server's stack: FastAPI, uvicorn, and OpenAI's client over aiohttp, tuned alike.

python -m scripts.benchmark_ship_proxy UPSTREAM_URL
"""

import gc
import sys
from pathlib import Path

import httpx2
import openai
from fastapi import FastAPI, Request, Response

from puppeteer.models.remote import Client
from puppeteer.serving.running import YOUNG_OBJECTS, Server, listen, run_on_uvloop
from puppeteer.serving.settings import ServeSettings


async def proxy(upstream: str) -> None:
    transport = openai.DefaultAioHttpClient(trust_env=False, limits=httpx2.Limits(max_connections=2**16))
    app, settings, url = FastAPI(), ServeSettings(router=Path(), port=0), f"{upstream}/chat/completions"
    transport.headers.clear()
    client = Client(base_url=upstream, api_key="unused", max_retries=0, http_client=transport)

    async def forward(request: Request) -> Response:
        try:
            reply = await client.post(url, cast_to=httpx2.Response, content=await request.body())
        except openai.APIStatusError as error:
            reply = error.response
        return Response(reply.content, reply.status_code, media_type="application/json")

    app.add_route("/v1/chat/completions", forward, ["POST"])
    server = Server(app, settings, listen(settings))
    gc.freeze()  # as the server does
    gc.set_threshold(YOUNG_OBJECTS)
    print(server.url, flush=True)
    await server.run_until_stopped()


if __name__ == "__main__":
    run_on_uvloop(proxy(sys.argv[1]))
