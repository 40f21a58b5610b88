"""The `code` grader on real CPython, and on recordings that the old sandbox made."""

import asyncio
import gzip
import json
import tarfile
import venv
from dataclasses import replace

import pytest

import puppeteer
from puppeteer.models.failures import Outage
from puppeteer.models.types import Reply
from puppeteer.pool.agents import load_agents
from puppeteer.recording.replay import replay
from puppeteer.recording.store import Store
from puppeteer.tasks.task import Task
from tests.live_envs import make_env, served, with_caller

ORDINARY = {
    "heapq": "import heapq\ndef f(): return heapq.nlargest(1, [1, 3])[0]",
    "yield": "def g():\n    yield 3\ndef f(): return next(g())",
    "super": "class A:\n    n = 3\nclass B(A):\n    def get(self): return super().n\ndef f(): return B().get()",
    "key": "def f():\n    d = {3: 9, 4: 1}\n    return max(d, key=d.get)",
    "numpy": "import numpy as np\ndef f(): return np.ones(3) @ np.ones(3)",
    "del": "def f():\n    xs = [1, 3]\n    del xs[0]\n    return xs[0]",
    "match": "def f():\n    match [3]:\n        case [n]: return n",
    "cache": "from functools import lru_cache\n@lru_cache\ndef f(n=3): return n and 1 + f(n - 1)",
    "fractions": "from fractions import Fraction\ndef f(): return Fraction(1, 3) * 9",
    "pickle": "import pickle\nclass A:\n    n = 3\ndef f(): return pickle.loads(pickle.dumps(A())).n",
    "threads": "from concurrent.futures import ThreadPoolExecutor as T\ndef f(): return sum(T(3).map(abs, [1, -2]))",
    "asyncio": "import asyncio\ndef f(): return asyncio.run(asyncio.sleep(0, 3))",
    "files": "def f():\n    with open('a', 'w') as a: a.write('3')\n    return int(open('a').read())",
    "forward reference": "from __future__ import annotations\ndef f() -> Later: return 3",
    "much output": "import sys\nsys.stdout.write('x' * 99999)\ndef f(): return 3",
    "warning": "import warnings\nwarnings.warn('x' * 99999)\ndef f(): return 3",
}
TASK = Task("t", "Q", "assert f() == 3", "test")


def code_env(folder, **sections):
    return make_env(folder, served("http://127.0.0.1:1/v1"), grading={"grader": "code"}, **sections)


def score(env, answer, task=TASK):
    return with_caller(env, lambda caller: caller.run(env.grader().scoring(task, answer)))


def store_first(env, calls, reply):
    with Store(env.recording_path, writable=True) as store:
        store.put(next(calls)[1], reply)


@pytest.mark.parametrize("name", ORDINARY)
def test_ordinary_programs_pass(name):
    assert puppeteer.grade("code", f"```python\n{ORDINARY[name]}\n```", TASK.gold).score == 1


def test_tests_can_read_what_an_answer_prints():
    tests = "import contextlib, io\nwith contextlib.redirect_stdout(io.StringIO()) as out: f()\n"
    tests += "assert out.getvalue() == '3\\n'"
    assert [puppeteer.grade("code", f"def f(): print({n})", tests).score for n in (3, 4)] == [1, 0]


@pytest.mark.parametrize("leave", ["raise SystemExit", "import os; os._exit(0)"])
def test_leaving_before_the_tests_is_no_pass(leave):
    assert puppeteer.grade("code", f"```python\n{leave}\n```", TASK.gold).score == 0


def test_a_package_that_the_task_imports_must_be_installed_and_is_then_found(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    env = code_env(tmp_path, tools={"python": {"kind": "python", "interpreter": "other/bin/python"}})
    task = replace(TASK, setup="from three import N")
    with pytest.raises(Outage, match=r"imports three, which .*other/bin/python lacks; install it"):
        score(env, "def f(): return N", task)
    next(tmp_path.glob("other/lib/*/site-packages")).joinpath("three.py").write_text("N = 3")
    assert score(env, "def f(): return N", task) == 1


def test_another_interpreter_or_version_runs_programs_again(tmp_path):
    settings = [{}, {"interpreter": "python3"}, {"version": "2"}]
    envs = [code_env(tmp_path, tools={"python": {"kind": "python", **more}}) for more in settings]
    assert len({next(env.grader().scoring(TASK, "x"))[1].key for env in envs}) == 3


def test_a_run_keeps_the_key_that_release_0_1_gave_it(tmp_path):
    assert (
        next(code_env(tmp_path).grader().scoring(TASK, "def f(): return 3"))[1].key.hex()
        == "e91982ca8e00d4e4177e52833b299e63"
    )


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ("heapq", "ModuleNotFoundError: No module named 'heapq'"),
        ("yield", "NotImplementedError: The monty syntax parser does not yet support yield expressions"),
        ("super", "NameError: name 'super' is not defined"),
        ("key", "AttributeError: 'dict' object has no attribute 'get'"),
        ("numpy", "ModuleNotFoundError: No module named 'numpy'"),
    ],
)
def test_a_failure_of_the_old_sandbox_is_run_again_for_the_grader_and_the_tool(name, stored, tmp_path):
    env = code_env(tmp_path, agents={"run": {"tool": "python"}})
    (agent,), program = load_agents(env), f"{ORDINARY[name]}\nint(f())"
    store_first(env, env.grader().scoring(TASK, ORDINARY[name]), Reply(stored, finish="error"))
    store_first(env, agent.perform(program), Reply(stored, finish="error"))
    assert score(env, ORDINARY[name]) == 1
    assert with_caller(env, lambda caller: caller.run(agent.perform(program))).text == "Output: 3"


@pytest.mark.parametrize(
    ("answer", "stored"),
    [
        ("def f(): return 4", "AssertionError"),
        ("def f(): return three", "NameError: name 'three' is not defined"),
        ("def f(): return $3", "Got unexpected token $"),
        ("def f(): return [].x", "The program failed. AttributeError: 'list' object has no attribute 'x'"),
    ],
)
def test_a_programs_own_stored_failure_needs_no_other_run(answer, stored, tmp_path):
    replies = [Reply(stored, finish="error")]
    assert replay(code_env(tmp_path).grader().scoring(TASK, answer), lambda *_: replies.pop()) == 0


@pytest.mark.slow
def test_all_of_humanevals_reference_solutions_pass(shared, tmp_path):
    with tarfile.open(shared / "data" / "tasks.tar.xz") as archive:
        lines = gzip.decompress(archive.extractfile("./humaneval/HumanEval.jsonl.gz").read()).splitlines()
    env = code_env(tmp_path)

    def scoring(row):
        task = replace(TASK, gold=f"{row['test']}\ncheck({row['entry_point']})")
        return env.grader().scoring(task, row["prompt"] + row["canonical_solution"])

    async def score_all(caller):
        return await asyncio.gather(*(caller.run(scoring(json.loads(line))) for line in lines))

    assert with_caller(env, score_all) == [1] * 164
