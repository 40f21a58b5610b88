from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests import pools

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a GPU")


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """No test reads or fills the user's cache of vectors."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PUPPETEER_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The folder of public data beside the repository."""
    folder = Path(__file__).parents[2] / "shared"
    if not folder.is_dir():
        pytest.skip("needs the public data in ../shared")
    return folder


@pytest.fixture(scope="session")
def two_cheap_env(tmp_path_factory):
    return pools.imported(tmp_path_factory.mktemp("two-cheap"), pools.logs(pools.TWO_CHEAP, 1000))


@pytest.fixture(scope="session")
def two_cheap(two_cheap_env):
    return pools.replay_of(two_cheap_env)


@pytest.fixture(scope="session")
def router(two_cheap):
    return pools.trained(two_cheap, algorithm={"rounds": 120})


@pytest.fixture(scope="session")
def readers_env(tmp_path_factory):
    return pools.recorded_env(tmp_path_factory.mktemp("readers"), workflow={"depth": 2, "last_k": 2, "max_steps": 4})


@pytest.fixture(scope="session")
def readers(readers_env):
    return pools.replay_of(readers_env)
