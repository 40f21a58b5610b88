import numpy as np

from puppeteer.router import Router
from puppeteer.training.selection import NETWORK, select
from puppeteer.training.settings import Training
from puppeteer.training.trainer import warm_router
from tests import pools

WEIGHTS = (0.03, 0.1)


def preferring(router, action):
    """A network that takes this action whenever it may."""
    bias = 50 * (np.array(router.layout.actions) == action).astype(np.float32)
    return router.changed(network=router.network | {"preference_bias": bias})


def test_a_network_that_loses_in_cross_validation_gives_way_and_the_run_says_so(two_cheap, router, tmp_path):
    wasteful, folds = preferring(router, "call dear"), []

    def fit(recorded):
        folds.append(recorded.tasks["split"].to_numpy())
        return wasteful, type(two_cheap)(two_cheap.pool, two_cheap.estimates, recorded, two_cheap.readings)

    shipped, account = select(wasteful, two_cheap, fit, WEIGHTS)
    assert account["policy"] != NETWORK and f'simpler policy "{account["policy"]}"' in account["text"]
    assert account["cross_validation"][account["policy"]] > account["cross_validation"][NETWORK] + 3
    shipped.save(tmp_path)
    loaded = Router.load(tmp_path)
    assert pools.on_test(two_cheap, loaded, 0.1).utility(0.1) > pools.on_test(two_cheap, wasteful, 0.1).utility(0.1) + 5
    # Each training task is held out once, and no other task is looked at.
    train = (two_cheap.recorded.tasks["split"] == "train").to_numpy()
    assert ((np.array(folds) == "test").sum(0) == train).all() and (np.array(folds)[:, ~train] == "unused").all()


def test_a_run_that_shipped_a_simpler_policy_can_still_be_started_from(two_cheap, tmp_path):
    from puppeteer.router.workflows.pool.cascade import Cascade
    from puppeteer.training.pool import fit_pool

    router = fit_pool(two_cheap, Training.checked({"algorithm": {"rounds": 2, "groups": 8}}, "test"), tmp_path)[
        0
    ].router()
    router.changed(network={}).with_workflow(cascades=((0.1, Cascade(())),)).save(tmp_path / "router")
    np.testing.assert_equal(warm_router(Training(warm_start=tmp_path)).network, router.network)
