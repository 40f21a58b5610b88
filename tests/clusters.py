"""Environments to spread, and a stand-in for Ray whose workers are real but live in this process."""

import asyncio
import pickle
import sqlite3
from contextlib import closing

from puppeteer.models.cluster.worker_pool import Location, Resources
from puppeteer.models.failures import Lost
from puppeteer.pool.cluster.worker import Worker
from tests.live_envs import make_env, number_in, served

KEY = "sk-cluster-0123456789"


def reply(body):
    """A program for the programmer; else an answer, which the weak model gets wrong on every third task."""
    n = number_in(body)
    if "python" in body["messages"][0]["content"].lower():
        return f"```python\nprint({n} + {n})\n```"
    return f"{body['model']} says so. Answer: {2 * n + (body['model'] == 'weak' and n % 3 == 0)}"


def varied_pool(folder, url, tasks=12, **sections):
    """Two paid models, the sandbox, a search of a folder outside, and a grader's function."""
    notes = folder.with_name(f"{folder.name}-notes")
    notes.mkdir()
    (notes / "sums.txt").write_text("\n\n".join(f"{n} and {n} make {2 * n}" for n in range(tasks)))
    folder.mkdir()
    (folder / "grader.py").write_text("def score(question, answer, gold):\n    return 1 / (1 + 2 * (answer != gold))")
    models = {name: served(url, name=name, price={"call": price}) for name, price in [("weak", 0.25), ("strong", 1)]}
    agents = {
        "weak": {"model": "weak"},
        "programmer": {"model": "weak", "role": "programmer", "tool": "python"},
        "lookup": {"tool": "notes"},
        "critic": {"model": "strong", "role": "critic", "reads": "latest"},
    }
    grading = {"grader": "function", "function": "grader.py:score", "answers": "number"}
    tools = {"notes": {"kind": "search", "folder": f"../{notes.name}"}}
    return make_env(folder, models, agents, tasks, grading=grading, tools=tools, **sections)


def recorded_rows(env):
    with closing(sqlite3.connect(env.recording_path)) as db:
        return [row[:-1] for row in db.execute("SELECT * FROM calls ORDER BY key")]  # all but the latency


class StandIn:
    """`cpus` has the nodes' names. A worker waits until one has room, as in Ray."""

    def __init__(self, **cpus):
        self.cpus, self.processes = cpus, []
        self.answers = {}  # by node and method, in place of the worker's

    async def connect(self, address):
        return self

    async def size(self):
        return Resources(sum(self.cpus.values()), 0)

    def start(self, allocation, serial):
        self.processes.append(_Process(self, allocation.cpus, serial))
        return self.processes[-1]

    def living(self, node=None):
        return [one for one in self.processes if one.node and node in (None, one.node) and not one.dead.is_set()]

    def room(self, node):
        return self.cpus[node] - sum(one.cpus for one in self.living(node))

    def lose(self, node):
        del self.cpus[node]
        for process in self.living(node):
            process.kill()


class _Process:
    def __init__(self, nodes, cpus, serial):
        self.nodes, self.cpus, self.serial, self.node = nodes, cpus, serial, None
        self.worker, self.dead, self.asked = Worker(), asyncio.Event(), []

    async def placed(self):
        while not self.node:
            if fitting := [node for node in self.nodes.cpus if self.nodes.room(node) >= self.cpus]:
                self.node = max(fitting, key=self.nodes.room)
            else:
                await asyncio.sleep(0.005)
        if self.dead.is_set():
            raise Lost("killed")
        return Location(self.node, on_driver_host=not self.node.startswith("far"))

    async def ask(self, method, *arguments):
        if self.dead.is_set():
            raise Lost("killed")
        self.asked.append((method, sent := pickle.dumps(arguments)))
        if (self.node, method) in self.nodes.answers:
            return self.nodes.answers[self.node, method]
        work, death = map(asyncio.ensure_future, (self.worker.handle(method, sent), self.dead.wait()))
        try:
            await asyncio.wait([work, death], return_when=asyncio.FIRST_COMPLETED)
        finally:
            work.cancel(), death.cancel()
        if self.dead.is_set():
            await self.worker.close()
            raise Lost("killed")
        if isinstance(result := pickle.loads(work.result()), Exception):
            raise result
        return result

    def kill(self):
        self.dead.set()

    @property
    def calls(self):
        return sum(method == "complete" for method, _ in self.asked)
