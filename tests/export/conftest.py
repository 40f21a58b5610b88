import pytest

from puppeteer import Router
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.pool.workflow import PoolWorkflow
from scripts.loopback import Loopback
from tests.export.pool import by_model, write_pool


@pytest.fixture(scope="session")
def cascade(two_cheap):
    """Asks left and right, and dear if they differ; at a high cost weight, only left."""
    rules = ((0.05, Cascade((0, 1, 2), 2)), (0.4, Cascade((0,))))
    return Router(PoolWorkflow(two_cheap.pool, two_cheap.estimates, cascades=rules), weight_range=(0.007, 0.4))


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
