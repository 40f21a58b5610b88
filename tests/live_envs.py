"""Small environments on a loopback server, and short ways to call through them."""

import asyncio
import json
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing

import yaml

from puppeteer.models.types import Request
from puppeteer.pool.environment import load_environment
from puppeteer.recording.caller import open_caller


def served(url, **settings):
    return {"kind": "openai", "base_url": url, "name": "m", "price": {}, "backoff": 0.001, **settings}


def write_env(folder, models, agents=None, tasks=4, **sections):
    """Task n asks for n + n. By default one agent sends the bare question to the model `m`."""
    folder.mkdir(exist_ok=True)
    rows = [{"task_id": f"t{n}", "question": f"What is {n} + {n}?", "gold": str(2 * n)} for n in range(tasks)]
    (folder / "tasks.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    spec = {
        "tasks": {"path": "tasks.jsonl", "grader": "number", **sections.pop("grading", {})},
        "models": {"m": models} if "kind" in models else models,
        "agents": agents or {"quick": {"model": "m"}},
        **sections,
    }
    (folder / "env.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
    return folder


def make_env(*arguments, **settings):
    return load_environment(write_env(*arguments, **settings))


def number_in(body):
    return int(re.search(r"What is (\d+) \+", body["messages"][-1]["content"])[1])


def rightly(body):
    return f"Answer: {2 * number_in(body)}"


def request(text="What is 2 + 2?", sample=0, **sampling):
    return Request("m", ({"role": "user", "content": text},), sampling, sample)


def with_caller(env, use, **settings):
    async def session():
        async with open_caller(env, **settings) as caller:
            return await use(caller)

    return asyncio.run(session())


def call(env, sent=None, backend="m", **settings):
    return with_caller(env, lambda caller: caller.call(backend, sent or request()), **settings)


def many(caller, count, backend="m", budget=None, **sampling):
    """Different calls at once, each giving its reply or its error."""
    calls = [caller.call(backend, request(sample=n, **sampling), budget) for n in range(count)]
    return asyncio.gather(*calls, return_exceptions=True)


def stored_calls(env):
    with closing(sqlite3.connect(env.recording_path)) as db:
        assert db.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        return db.execute("SELECT count(*) FROM calls").fetchone()[0]


def start(*arguments, **settings):
    """The command line, in a process of its own."""
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen([sys.executable, "-m", "puppeteer", *map(str, arguments)], **pipes, **settings)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
