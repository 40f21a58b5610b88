import shutil

import pytest

from puppeteer.pool.environment import load_environment


@pytest.fixture(scope="session")
def small_sim(tmp_path_factory):
    """maven-sim with about 80 of its tasks."""
    folder = shutil.copytree(load_environment("maven-sim").folder, tmp_path_factory.mktemp("sim") / "small")
    header, *lines = (folder / "tasks.csv").read_text().splitlines(keepends=True)
    (folder / "tasks.csv").write_text("".join([header, *lines[:: len(lines) // 80]]))
    return folder
