"""The agents of `pools.TWO_CHEAP` as functions and as loopback models, and a server in front of them."""

import asyncio
import json
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from puppeteer.router import Result
from puppeteer.serving.running import open_server
from puppeteer.serving.settings import ServeSettings
from scripts.loopback import completion
from tests import pools
from tests.live_envs import served, write_env

QUESTION = "Which number is in box 5000?"
DIFFERING = {"left": "The answer is 4321.", "right": "The answer is 4327.", "dear": "The answer is 5555."}
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
WEATHER = {"type": "function", "function": {"name": "weather", "parameters": CITY}}
USAGE = {"prompt_tokens": 10, "completion_tokens": 7}


def of_schema(schema):
    return {"type": "json_schema", "json_schema": {"name": "reply", "schema": schema}}


def calling(*arguments, name="weather", text=None):
    calls = [
        {"id": f"call-{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for index, given in enumerate(arguments)
    ]
    return completion(text, USAGE, "tool_calls", tool_calls=calls)


def functions(called=None, **others):
    def function(call):
        if called is not None:
            called.append(call.agent)
        return Result(DIFFERING[call.agent], pools.TWO_CHEAP[call.agent][0])

    return dict.fromkeys(DIFFERING, function) | others


def broken(call):
    raise ConnectionError("Bearer sk-secret was refused")


def by_model(**others):
    return lambda body: (DIFFERING | others)[body["model"]]


def write_pool(folder, url, **agent):
    models = {name: served(url, name=name, price={"call": cost}) for name, (cost, _) in pools.TWO_CHEAP.items()}
    return write_env(folder, models, {name: {"model": name, **agent} for name in models})


@contextmanager
def serving(router, env=None, callables=None, **settings):
    """The server's address. It runs on a thread of its own."""
    given = {"router": router, "env": env and str(env), "port": 0, "max_spend": 1000, "drain": 1} | settings
    started = Future()

    async def run():
        try:
            async with open_server(ServeSettings.checked(given, "test"), callables) as server:
                started.set_result(server)
                await server.run_until_stopped()
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=[run()], daemon=True)
    thread.start()
    server = started.result()
    try:
        yield server.url
    finally:
        server.should_exit = True
        thread.join()
