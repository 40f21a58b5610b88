"""Every command and public call, on a small input and on one a hundred times as large.

The pool is simulated, and its live agents are loopback models that reply at once, so all the time is Puppeteer's own.
"""

import json
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import gymnasium
import httpx2
import numpy as np

import puppeteer
from puppeteer.export import live
from puppeteer.export.graph import build_graph
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.prepare import replay_for
from puppeteer.router import Router
from scripts import benchmark_record, benchmark_ship_load
from scripts.loopback import Loopback
from scripts.studies.bench import Bench, Row, timed_command
from scripts.studies.scale import simulated_calls

TASKS, AGENTS, LIVE_TASKS, CHARACTERS = 500, 6, 100, 1000  # of the small inputs
SCALES = (1, 100)
Timings = Iterator[tuple[str, float]]


def interfaces(bench: Bench) -> Iterator[Row]:
    shutil.rmtree(work := bench.work / "interfaces", ignore_errors=True)
    for inputs in (_logs, _calls, _texts):
        small, large = (dict(inputs(work, scale)) for scale in SCALES)
        for name in small:
            yield {"interface": name, "small": _shown(small[name]), "100 times as large": _shown(large[name])}


def _shown(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.1 else f"{1000 * seconds:.2g} ms"


def _command(*arguments: str) -> float:
    return timed_command(*arguments)["seconds"]


def _median(work: Callable[[], object], times: int = 21) -> float:
    def once() -> float:
        start = time.perf_counter()
        work()
        return time.perf_counter() - start

    return statistics.median(once() for _ in range(times))


def _logs(work: Path, scale: int) -> Timings:
    """The input is a table of calls."""
    (folder := work / f"logs-{scale}").mkdir(parents=True)
    simulated_calls(TASKS * scale, AGENTS).write_csv(folder / "calls.csv")
    env, router = f"env={folder / 'env'}", f"router={folder / 'run'}"
    yield "import", _command("import", f"table={folder / 'calls.csv'}", f"out={folder / 'env'}")
    yield "check, on logs", _command("check", env)
    yield "train", _command("train", env, f"out={folder / 'run'}")
    yield "eval", _command("eval", env, router, f"out={folder / 'eval'}")
    yield "export", _command("export", router, f"out={folder / 'export'}")
    yield "export env=", _command("export", router, env, f"out={folder / 'export'}")
    yield "Router.load", _median(lambda: Router.load(folder / "run"))
    made: list[gymnasium.Env] = []
    yield "gymnasium.make", _median(lambda: made.append(gymnasium.make("Puppeteer-v0", env=str(folder / "env"))), 1)

    def episodes() -> None:
        for _ in range(1000):
            (_, info), over = made[0].reset(), False
            while not over:
                *_, over, _, info = made[0].step(np.argmax(info["action_mask"]))

    yield "1,000 episodes of it", _median(episodes, 1)


def _calls(work: Path, scale: int) -> Timings:
    """The input is a file of tasks, with four calls each."""
    folder = work / f"calls-{scale}"
    yield "init", _command("init", f"out={folder}")
    with Loopback(lambda body: f"{body['model']} says so. Answer: 4") as server:
        benchmark_record.write_environment(folder, server.url, LIVE_TASKS * scale)
        yield "check, before recording", _command("check", f"env={folder}")
        yield "record", _command("record", f"env={folder}", "max_spend=1e9")
        yield "record, again", _command("record", f"env={folder}", "max_spend=1e9")
        yield "check, once recorded", _command("check", f"env={folder}")


def _texts(work: Path, scale: int) -> Timings:
    """The input is a question and its replies. No two are the same, so no cache helps."""
    run, folder, numbers = work / "logs-1" / "run", work / f"texts-{scale}", count()
    router, logs = Router.load(run), load_environment(work / "logs-1" / "env")
    prose = " ".join(simulated_calls(TASKS, 2)["response"])[: CHARACTERS * scale]

    def text(_: object = None) -> str:
        return f"{next(numbers)} {prose}. The answer is 4"

    agents = dict.fromkeys(router.agents, text)
    state, graph = json.dumps(router.run(text(), agents).state()), build_graph(router, agents)
    yield "grade", _median(lambda: puppeteer.grade("number", text(), "4"))
    yield "start and a decision", _median(lambda: router.start(text()).next_agent())
    yield "Router.run", _median(lambda: router.run(text(), agents))
    yield "Router.resume", _median(lambda: router.resume(state).answer)
    yield "A LangGraph episode", _median(lambda: graph.invoke({"question": text()}))
    folder.mkdir()
    with Loopback(text) as models:
        benchmark_ship_load.write_environment(folder, replay_for(router, logs, read_recorded(logs)), models.url)
        yield "live.run", _median(lambda: live.run(router, folder, text(), max_spend=1e9))
        common = f"router={run}", f"env={folder}", "max_spend=1e9"
        yield "ask", _command("ask", *common, f"question={text()}")
        start = time.perf_counter()
        with _served(*common) as post:
            yield "serve, until it listens", time.perf_counter() - start
            asked = {"model": "puppeteer", "messages": [{"role": "user", "content": text()}]}
            yield "/v1/chat/completions", _median(lambda: post("chat/completions", asked))
            yield "/v1/decide", _median(lambda: post("decide", {"question": text()}))


@contextmanager
def _served(*settings: str) -> Iterator[Callable[[str, object], object]]:
    command = [sys.executable, "-m", "puppeteer", "serve", "port=0", *settings]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            assert server.stdout
            with httpx2.Client(base_url=server.stdout.readline().split()[-1], trust_env=False) as client:
                yield lambda path, body: client.post(path, json=body).raise_for_status()
        finally:
            server.terminate()
