import json

import pytest

from puppeteer.cli.main import main
from puppeteer.cli.sweep import running
from puppeteer.cli.sweep.worker import work
from tests import pools


@pytest.fixture(scope="session")
def env(tmp_path_factory):
    return pools.imported(tmp_path_factory.mktemp("sweep") / "a, é", pools.logs(pools.TWO_CHEAP, 150))


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out, (1) $x"


@pytest.fixture
def sweep(env, out):
    """Runs `train -m` briefly, and gives its exit status."""
    few = ["algorithm.rounds=2", "algorithm.groups=16", "algorithm.imitation=2"]

    def run(*arguments, env=env.folder, brief=few):
        return main(["train", "-m", f"env={env}", f"out={out}", *brief, *arguments])

    return run


@pytest.fixture
def summary(out):
    return lambda: json.loads((out / "summary.json").read_text())


@pytest.fixture
def started(monkeypatch):
    """The runs that were started. They stay in this process, which has torch loaded already."""
    runs = []

    def run_here(out, plan, jobs):
        for index in plan.pending:
            runs.append(plan.runs[index])
            work(out, plan.runs[index])

    monkeypatch.setattr(running, "run_here", run_here)
    return runs
