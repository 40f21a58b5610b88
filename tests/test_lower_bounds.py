"""The oldest libraries that pyproject.toml allows do work. These tests download them, an older torch included."""

import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from puppeteer.export.graph import DECIDE, build_graph
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from tests.export.test_pipelines import simulated

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
EXTRAS = [name for name in PROJECT["optional-dependencies"] if name != "dev"]

# An extra can force a newer version of a core library, so the core is also tried alone.
CORE_TESTS = [
    "tests/test_package.py::test_default_training_beats_every_single_agent_on_the_demo",
    "tests/test_package.py::test_the_checkpoints_open_and_decide",
    "tests/pool/test_environment.py",
    "tests/models/test_remote.py",
    "tests/tasks",
    "tests/rollout/test_pool_env.py",
    "tests/tools/test_python.py",
]
EXTRA_TESTS = [
    "tests/test_readme.py",
    "tests/test_lower_bounds.py",
    "tests/export/test_graph.py",
    "tests/export/test_server.py",
    "tests/encoders/test_policy.py",
    "tests/graders/test_grading.py",
    "tests/tools/test_folder_tools.py",
    "tests/tools/test_mcp_server.py",
    "tests/sweep/test_slurm.py",
    "tests/training/test_tracking.py",
]


@pytest.mark.slow
@pytest.mark.parametrize(("extras", "tests"), [([], CORE_TESTS), (EXTRAS, EXTRA_TESTS)], ids=["core", "extras"])
def test_the_lower_bounds_are_true(extras, tests, tmp_path):
    def uv(*arguments):
        subprocess.run([sys.executable, "-m", "uv", "--quiet", *arguments], check=True, cwd=ROOT)

    python = tmp_path / "venv" / "bin" / "python"
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", python, "--resolution", "lowest-direct", "-e", f".[{','.join(extras)}]")
    uv("pip", "install", "--python", python, "hypothesis", "psutil", "pytest", "xlsxwriter")
    command = [python, "-m", "pytest", "-q", "-m", "not slow", f"--basetemp={tmp_path / 'tests'}", *tests]
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | {"PATH": path})


def test_every_library_has_a_lower_bound():
    wanted = [*PROJECT["dependencies"], *(line for name in EXTRAS for line in PROJECT["optional-dependencies"][name])]
    assert [line for line in wanted if ">=" not in line.partition(";")[0] and PROJECT["name"] not in line] == []


def test_a_long_episode_stays_under_langgraphs_recursion_limit():
    env = load_environment("maven-sim")
    router, question = rules_router(env), "Simulated task 0005"
    agents = dict.fromkeys(router.agents, lambda call: simulated(env, call.agent, call.messages, call.sample))
    updates = list(build_graph(router, agents).stream({"question": question}))
    assert sum(DECIDE in update for update in updates) > 12  # two steps each, and before 1.0.6 the limit was 25
