"""The server under load, beside a bare proxy. Its agents are loopback models that give their recorded replies."""

import asyncio
import itertools
import random
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

import aiohttp
import psutil
import yaml

from puppeteer.rollout.replay import Replay
from puppeteer.router.workflows.pool.workflow import PoolWorkflow
from puppeteer.tasks.spec import ANSWER_KINDS
from scripts.loopback import Body, Loopback, Outcome, error

FAILING = 0.05
TURNS = 7  # of the server and the proxy, as a machine's speed drifts; the median turn is reported
MAX_GROWTH = 0.015  # of the memory in use after the first third of the load


def write_environment(folder: Path, workflow: PoolWorkflow | Replay, url: str) -> None:
    """Each agent has a model of its own name."""
    pool = workflow.pool
    if pool.revisers or not pool.extractor:
        raise SystemExit("the first router must have an extractor, and only agents that read the task")
    prices = (workflow.estimates.mean_cost * pool.cost_unit).tolist()
    spec = {
        "tasks": {"path": "unused", "grader": next(g for g, kind in ANSWER_KINDS.items() if kind == pool.extractor)},
        "models": {
            name: {"kind": "openai", "base_url": url, "name": name, "price": {"call": price}}
            for name, price in zip(pool.agents, prices, strict=True)
        },
        "agents": {name: {"model": name} for name in pool.agents},
    }
    (folder / "env.yaml").write_text(yaml.safe_dump(spec))


async def drive(
    url: str, questions: list[str], clients: int, seconds: float, process: psutil.Process
) -> dict[str, Any]:
    """Each client asks again as soon as it is answered. A question's number makes it new, so that no call is shared."""
    numbers, statuses, memory = itertools.count(), Counter[str](), []
    end = time.monotonic() + seconds

    async def client(session: aiohttp.ClientSession) -> None:
        while time.monotonic() < end:
            number = next(numbers)
            question = f"{questions[number % len(questions)]}\n#{number}"
            body = {"model": "puppeteer", "messages": [{"role": "user", "content": question}]}
            try:
                async with session.post(f"{url}/chat/completions", json=body) as response:
                    answered = response.status == 200 and (await response.json())["choices"][0]["message"]["content"]
                    statuses["answered" if answered else str(response.status)] += 1
            except (aiohttp.ClientError, TimeoutError) as failure:
                statuses[type(failure).__name__] += 1

    async def watch() -> None:
        while time.monotonic() < end:
            memory.append(process.memory_info().rss / 1e6)
            await asyncio.sleep(seconds / 60)

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(watch(), *(client(session) for _ in range(clients)))
    warm, last = (statistics.median(part) for part in (memory[len(memory) // 3 :][:5], memory[-5:]))
    return {
        "requests": statuses.total(),
        "outcomes": dict(statuses),
        "mb_warm": round(warm, 1),
        "mb_end": round(last, 1),
    }


def under_load(
    command: list[str], models: Loopback, questions: list[str], clients: int, seconds: float
) -> dict[str, Any]:
    with subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            url, process = server.stdout.readline().split()[-1], psutil.Process(server.pid)
            calls, cpu, began = models.requests, sum(process.cpu_times()[:2]), time.monotonic()
            figures = asyncio.run(drive(url, questions, clients, seconds, process))
            calls, cpu = models.requests - calls, sum(process.cpu_times()[:2]) - cpu
            # Under full load: after it, the last requests only wait out their retries' pauses.
            rate = sum(began <= arrival < began + seconds for arrival in models.arrivals) / seconds
        finally:
            server.terminate()
    return figures | {"calls": calls, "calls_per_second": round(rate), "cpu_ms_per_call": round(1000 * cpu / calls, 2)}


def measure_server(router: str, replay: Replay, scratch: Path, clients: int, seconds: float) -> dict[str, Any]:
    tasks, agents, luck = replay.tasks("test", covered=True), replay.pool.agents, random.Random(0)
    questions = replay.recorded.tasks["question"].gather(tasks).to_list()
    texts = replay.recorded.steps["text"]
    replies = {name: texts.gather(replay.first[tasks, index, 0]).to_list() for index, name in enumerate(agents)}

    def reply(body: Body) -> Outcome:
        if luck.random() < FAILING:
            return error(500, "a scripted failure")
        number = int(body["messages"][-1]["content"].rpartition("#")[2])
        return replies.get(body["model"], replies[agents[0]])[number % len(questions)]

    with Loopback(reply) as models:
        write_environment(scratch, replay, models.url)
        serve = ["puppeteer", "serve", f"router={router}", f"env={scratch}", "port=0", "max_spend=1e12"]
        proxy = ["scripts.benchmark_ship_proxy", models.url]
        turns = [[under_load(one, models, questions, clients, seconds) for one in (serve, proxy)] for _ in range(TURNS)]
    shares = [ours["calls_per_second"] / bare["calls_per_second"] for ours, bare in turns]
    lost = sum(ours["requests"] - ours["outcomes"].get("answered", 0) for ours, _ in turns)
    flat = all(ours["mb_end"] <= (1 + MAX_GROWTH) * ours["mb_warm"] for ours, _ in turns)
    share = statistics.median(shares)
    server, bare = turns[shares.index(share)]
    figures = {"lost": lost, "proxy": bare, "share_of_proxy": round(share, 3), "shares": [round(s, 3) for s in shares]}
    return server | figures | {"met": not lost and flat and share >= 0.5}
