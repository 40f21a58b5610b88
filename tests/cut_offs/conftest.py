import pytest

from puppeteer.rollout import cut_offs
from scripts.loopback import Loopback
from tests import pools, thinking


@pytest.fixture(autouse=True)
def nothing_known_of_servers(monkeypatch):
    monkeypatch.setattr(cut_offs, "_ignoring", set())


@pytest.fixture(scope="session")
def recording_server():
    with Loopback(thinking.model()) as server:
        yield server


@pytest.fixture(scope="session")
def thinking_env(tmp_path_factory, recording_server):
    return thinking.recorded(thinking.thinking_env(tmp_path_factory.mktemp("thinking"), recording_server.url))


@pytest.fixture(scope="session")
def replay(thinking_env):
    return pools.replay_of(thinking_env)


@pytest.fixture(scope="session")
def cap(replay):
    return replay.pool.cut_offs[0][1]


@pytest.fixture(scope="session")
def capped(replay):
    return thinking.capped_cascade(replay)


@pytest.fixture(scope="session")
def learned(replay):
    return pools.trained(replay)


@pytest.fixture
def server():
    with Loopback(thinking.model()) as server:
        yield server


@pytest.fixture
def env(tmp_path, server):
    return thinking.thinking_env(tmp_path / "env", server.url)


@pytest.fixture
def folder(capped, tmp_path):
    capped.save(tmp_path / "router")
    return tmp_path / "router"
