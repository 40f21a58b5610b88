import pytest

from puppeteer.router.workflows.pool.cascade import Cascade, CascadeRouter
from scripts.loopback import Loopback
from tests.export.pool import by_model, write_pool


@pytest.fixture(scope="session")
def cascade(two_cheap):
    """Asks left and right, and dear if they differ; at a high cost weight, only left."""
    pool = two_cheap.pool
    rules = ((0.05, Cascade(pool, (0, 1, 2), 2)), (0.4, Cascade(pool, (0,))))
    return CascadeRouter(pool, two_cheap.estimates, {}, (0.007, 0.4), cascades=rules)


@pytest.fixture(scope="session")
def cascade_folder(cascade, tmp_path_factory):
    cascade.save(folder := tmp_path_factory.mktemp("cascade"))
    return folder


@pytest.fixture
def models():
    with Loopback(by_model()) as server:
        yield server


@pytest.fixture
def pool_env(models, tmp_path):
    return write_pool(tmp_path / "env", models.url)
