"""A router gives no answer only where it is told that it may."""

import gymnasium
import pytest

import puppeteer
from tests import pools


@pytest.fixture(scope="module")
def hopeless(tmp_path_factory):
    """No agent is worth its cost at a weight of 0.4. Gives the environment and a router."""
    env = pools.imported(tmp_path_factory.mktemp("hopeless"), pools.logs({"a": (1, 0.06), "b": (1, 0.08)}))
    return env, pools.trained(pools.replay_of(env), algorithm={"rounds": 100})


def test_a_router_tries_unless_it_may_decline(hopeless):
    router, agents = hopeless[1], dict.fromkeys("ab", lambda call: "7")
    tried, declined = (router.run("Which box?", agents, cost_weight=0.4, **given) for given in ({}, {"decline": True}))
    assert (len(tried.steps), tried.answer, declined.steps, declined.answer) == (1, "7", [], None)
    assert "no answer" in tried.explain()[0].masked


@pytest.mark.parametrize("decline", [False, True])
def test_a_resumed_episode_keeps_its_choice(hopeless, decline):
    router = hopeless[1]
    assert (router.resume(router.start("Which box?", 0.4, decline=decline).state()).next_agent() is None) == decline


@pytest.mark.parametrize("decline", [False, True])
def test_an_evaluation_lets_the_router_and_the_baselines_decline_alike(hopeless, decline):
    results = puppeteer.evaluate(hopeless[1], hopeless[0], eval={"cost_weights": [0.4], "decline": decline})
    assert results["decline"] == decline == ("cascade or no call" in results["policies"])
    assert results["policies"]["learned"]["cost"]["value"] == pytest.approx(0 if decline else 1, abs=0.05)
    assert (results["policies"]["oracle"]["cost"]["value"] < 0.5) == decline


@pytest.mark.parametrize("decline", [False, True])
def test_the_gymnasium_environments_mask_it_unless_asked(two_cheap, decline):
    env, venv = (
        gymnasium.make("Puppeteer-v0", env=two_cheap, decline=decline),
        puppeteer.make_vec_env(two_cheap, 2, decline=decline),
    )
    venv.reset()
    assert env.reset(seed=0)[1]["action_mask"][-1] == venv.action_masks()[0, -1] == decline
    _, reward, terminated, _, info = env.step(env.action_space.n - 1)
    assert (reward, terminated, info["illegal"]) == (0, True, not decline)
