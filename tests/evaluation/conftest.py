import polars as pl
import pytest

from puppeteer.cli.main import main
from tests import pools
from tests.evaluation.pages import MARKUP, NAMES


@pytest.fixture(scope="session")
def odd_run(tmp_path_factory):
    """A whole run, on two paths, with markup in its folder's name, and in its agents' names, questions and replies."""
    folder = tmp_path_factory.mktemp("odd")
    agents = {name: (0.1 * index, 0.5 + 0.05 * index) for index, name in enumerate(NAMES)}
    calls = pools.logs(agents, 200, question=lambda n: f"{MARKUP} Which number is in box {n}?")
    calls = calls.with_columns(response=f"{MARKUP} \0\x1b[2J\u202e\n" + pl.col("response"))
    env = pools.imported(folder / "<i>env", calls)
    assert main(["train", f"env={env.folder}", f"out={folder}/run", "paths=2", *pools.QUICK_ARGUMENTS]) == 0
    return folder / "run"
