"""Routers in use follow the prices of env.yaml."""

import pytest

from puppeteer.cli.main import main
from puppeteer.export import live
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.prices import follow_prices
from scripts.loopback import Loopback
from tests import pools
from tests.export.pool import QUESTION, by_model
from tests.export.test_server import CHAT, asked, served
from tests.live_envs import make_env, write_env
from tests.live_envs import served as model


def priced(folder, url="http://127.0.0.1:1/v1", **prices):
    prices = {name: {"call": cost} for name, (cost, _) in pools.TWO_CHEAP.items()} | prices
    models = {name: model(url, name=name, price=price) for name, price in prices.items()}
    return write_env(folder, models, {name: {"model": name} for name in models})


def repriced_copy(env, folder, **prices):
    """The same recording, under other prices."""
    models = {name: {"kind": "callable", "name": name, "price": price} for name, price in prices.items()}
    copy = make_env(folder, models, pools.READERS, 120, workflow={"depth": 2, "last_k": 2, "max_steps": 4})
    copy.recording_path.write_bytes(env.recording_path.read_bytes())
    return copy


@pytest.fixture(scope="module")
def readers_router(readers):
    return pools.trained(readers, algorithm={"rounds": 1, "imitation": 1})


def test_live_ask_and_serve_leave_models_that_have_become_dear(router, tmp_path):
    router.save(saved := tmp_path / "router")
    with Loopback(by_model()) as models:
        assert live.run(router, priced(tmp_path / "env", models.url), QUESTION, max_spend=99).steps[0].agent != "dear"
        env = priced(tmp_path / "env", models.url, left={"call": 10}, right={"call": 10})
        models.bodies.clear()
        live.run(router, env, QUESTION, max_spend=99)
        assert main(["ask", f"router={saved}", f"env={env}", f"question={QUESTION}", "max_spend=99"]) == 0
        with served(saved, env) as client:
            client.post(CHAT, json=asked())
            assert client.post("/v1/decide", json={"question": QUESTION}).json()["calls"][0]["agent"] == "dear"
    assert [body["model"] for body in models.bodies] == ["dear"] * 3


def test_remembered_prices_show_any_change(router, tmp_path):
    then = {"input": 10, "output": 40, "prompt_tokens": 1000, "completion_tokens": 250}
    router = router.changed(prices={"left": then, "right": then, "dear": {"call": 1}})
    env = priced(tmp_path, left={"input": 10, "output": 44}, right={"input": 10, "output": 40})
    assert follow_prices(router, load_environment(env)).factors == {"left": pytest.approx(1.05)}


def test_a_recording_shows_which_prices_have_changed(readers_router, readers_env, tmp_path):
    assert follow_prices(readers_router, readers_env).factors == {}
    # A bound on the price alone could not see this change.
    env = repriced_copy(readers_env, tmp_path, weak={"call": 0.05}, strong={"output": 1e6})
    for recorded in (None, read_recorded(env)):
        assert follow_prices(readers_router, env, recorded).factors == {"strong": pytest.approx(3, rel=0.1)}


def test_a_price_per_token_alone_counts_only_where_no_call_could_cost_as_before(router, tmp_path):
    env = load_environment(priced(tmp_path, left={"input": 1e4, "output": 1e4}, dear={"input": 100, "output": 500}))
    assert follow_prices(router, env).factors == {"left": pytest.approx(400)}


def test_an_agent_that_was_free_gets_its_new_price(tmp_path):
    logs = pools.imported(tmp_path / "logs", pools.logs(pools.TWO_CHEAP | {"left": (0, 0.8)}, 100))
    router = pools.trained(pools.replay_of(logs), algorithm={"rounds": 1, "imitation": 1})
    episode = follow_prices(router, load_environment(priced(tmp_path / "env", left={"call": 7}))).start("q", budget=6)
    assert episode.explain()[0].masked["call left"] == "over budget"
