import pytest

from tests import pools
from tests.encoders import ordered


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    return ordered.toy(tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def ordered_env(tmp_path_factory):
    return pools.imported(tmp_path_factory.mktemp("ordered"), ordered.logs())


@pytest.fixture(scope="session")
def plain(ordered_env):
    return pools.replay_of(ordered_env)


@pytest.fixture(scope="session")
def frozen(plain, llama):
    """A router with a frozen encoder, and the replay that it was trained on."""
    return ordered.fitted(plain, ordered.training(llama))
