"""The oldest libraries that pyproject.toml allows do work. These tests download them, an older torch included."""

import json
import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from puppeteer.export.graph import DECIDE, build_graph
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from tests.export.test_pipelines import simulated

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
LIBRARIES = {"core": PROJECT["dependencies"], **PROJECT["optional-dependencies"]}

# The other extras force newer versions of what the README's install brings, so that one is tried on its own.
USUAL = ["core", "export", "serve"]
OTHERS = [name for name in LIBRARIES if name not in (*USUAL, "dev")]
USUAL_TESTS = [
    "tests/test_readme.py",
    "tests/export/test_server.py",
    "tests/test_package.py::test_default_training_beats_every_single_agent_on_the_demo",
    "tests/test_package.py::test_the_checkpoints_open_and_decide",
    "tests/pool/test_environment.py",
    "tests/models/test_remote.py",
    "tests/tasks",
    "tests/rollout/test_pool_env.py",
    "tests/tools/test_python.py",
]
OTHER_TESTS = [
    "tests/test_lower_bounds.py",
    "tests/export/test_graph.py",
    "tests/encoders/test_policy.py",
    "tests/graders/test_grading.py",
    "tests/tools/test_folder_tools.py",
    "tests/tools/test_mcp_server.py",
    "tests/sweep/test_slurm.py",
    "tests/training/test_tracking.py",
]


@pytest.mark.slow
@pytest.mark.parametrize(("groups", "tests"), [(USUAL, USUAL_TESTS), (OTHERS, OTHER_TESTS)], ids=["usual", "others"])
def test_the_lower_bounds_are_true(groups, tests, tmp_path):
    def uv(*arguments):
        return subprocess.check_output([sys.executable, "-m", "uv", *arguments], cwd=ROOT)

    python = tmp_path / "venv" / "bin" / "python"
    extras = {*USUAL, *groups} - {"core"}
    uv("venv", "--python", sys.executable, tmp_path / "venv")
    uv("pip", "install", "--python", python, "--resolution", "lowest-direct", "-e", f".[{','.join(extras)}]")
    uv("pip", "install", "--python", python, "hypothesis", "psutil", "pytest", "xlsxwriter")
    listed = json.loads(uv("pip", "list", "--python", python, "--format", "json"))
    installed = {canonicalize_name(found["name"]): found["version"] for found in listed}
    for wanted in (Requirement(line) for group in groups for line in LIBRARIES[group]):
        if not wanted.marker or wanted.marker.evaluate():
            (bound,) = (part.version for part in wanted.specifier if part.operator == ">=")
            version = installed[canonicalize_name(wanted.name)]
            assert version in SpecifierSet(f"=={bound}.*"), f"{wanted} cannot go below {version}; raise its bound"
    command = [python, "-m", "pytest", "-q", "-m", "not slow", f"--basetemp={tmp_path / 'tests'}", *tests]
    path = f"{python.parent}{os.pathsep}{os.environ['PATH']}"
    subprocess.run(command, check=True, cwd=ROOT, env=os.environ | {"PATH": path})


def test_a_long_episode_stays_under_langgraphs_recursion_limit():
    env = load_environment("maven-sim")
    router, question = rules_router(env), "Simulated task 0005"
    agents = dict.fromkeys(router.agents, lambda call: simulated(env, call.agent, call.messages, call.sample))
    updates = list(build_graph(router, agents).stream({"question": question}))
    assert sum(DECIDE in update for update in updates) > 12  # two steps each, and before 1.0.6 the limit was 25
