"""`puppeteer.train`, `evaluate` and `make_vec_env`."""

import json

import gymnasium
import numpy as np
import polars as pl
import pytest
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import VecMonitor, VecNormalize

import puppeteer
from puppeteer import PuppeteerError, Router
from puppeteer.cli.main import main
from tests import pools
from tests.evaluation.pages import Page
from tests.pool.test_docs import blocks

FEW = {"rounds": 3, "groups": 16, "imitation": 2}
ONE_WEIGHT = {"cost_weights": [0.3], "tuning_tasks": 0, "baselines": []}


@pytest.fixture(scope="module")
def pool(tmp_path_factory):
    agents = {"bad": (1, 0), "good": (1, 1), "worse": (2, 0)}
    return pools.imported(tmp_path_factory.mktemp("pool"), pools.logs(agents, 100)).folder


def first_legal(observations, masks):
    return masks.argmax(1)


def figure(results, measure, policy="learned"):
    return results["policies"][policy][measure]["value"]


def test_train_gives_what_the_command_gives(pool, tmp_path):
    run = puppeteer.train(pool, tmp_path / "a", seed=1, algorithm="reinforce", **{"algorithm.rounds": 3})
    assert (
        main(["train", f"env={pool}", f"out={tmp_path}/b", "seed=1", "algorithm=reinforce", "algorithm.rounds=3"]) == 0
    )
    other = Router.load(tmp_path / "b")
    assert (run.router.fingerprint, run.router.command) == (other.fingerprint, other.command)
    assert (run.folder, run.results) == (tmp_path / "a", json.loads((tmp_path / "b" / "eval.json").read_text()))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"algorithm": "dqn"}, "choose one of .*maskable_ppo"),
        ({"algorithm": {"rounds": 0}}, r"algorithm\.rounds"),
        ({"rounds": 3}, "rounds"),
        ({"seed": 1, "seed.x": 2}, "seed"),
    ],
)
def test_train_names_a_mistake_before_it_writes(pool, tmp_path, settings, message):
    with pytest.raises(PuppeteerError, match=message):
        puppeteer.train(pool, tmp_path / "out", **settings)
    assert not (tmp_path / "out").exists()


def test_a_router_and_its_folder_give_the_figures_of_their_run(pool, tmp_path):
    run = puppeteer.train(pool, tmp_path, algorithm=FEW, eval=ONE_WEIGHT)
    for policy in (run.router, tmp_path, str(tmp_path / "router")):
        assert puppeteer.evaluate(policy, pool, eval=ONE_WEIGHT)["policies"] == run.results["policies"]


def test_a_function_is_put_beside_the_baselines_and_in_the_report(pool, tmp_path):
    """It calls all three agents, at 1 + 1 + 2, and returns the first answer, which is wrong."""
    results = puppeteer.evaluate(first_legal, pool, tmp_path, eval=ONE_WEIGHT)
    assert (figure(results, "quality"), figure(results, "cost"), figure(results, "quality", "cascade")) == (0, 4, 1)
    assert results == json.loads((tmp_path / "eval.json").read_text())
    assert results["verdict"]["text"] in Page(tmp_path).text
    lines = pl.read_ndjson(tmp_path / "episodes.jsonl").filter(policy="learned")
    assert lines["calls"].unique().to_list() == [["bad", "good", "worse"]]


def test_stock_maskable_ppo_learns_through_wrappers_and_is_evaluated(pool):
    venv = VecMonitor(puppeteer.make_vec_env(pool, 64, cost_weight=0.3))
    model = MaskablePPO("MlpPolicy", venv, n_steps=8, batch_size=256, n_epochs=5, learning_rate=1e-2, seed=0)
    results = puppeteer.evaluate(model.learn(4096), pool, eval=ONE_WEIGHT)
    assert figure(results, "utility") == pytest.approx(70)
    assert np.median([episode["r"] for episode in model.ep_info_buffer]) == pytest.approx(0.7)


def test_on_a_pipeline_a_function_that_follows_the_rules_scores_as_they_do(small_sim):
    venv = puppeteer.make_vec_env(small_sim, 4)
    venv.close()
    start, actions = len(venv.layout.context), len(venv.layout.actions)

    def leader(observations, masks):
        assert observations.shape[1:] == venv.observation_space.shape
        return observations[:, start : start + actions].argmax(1)

    results = puppeteer.evaluate(leader, small_sim, eval=ONE_WEIGHT)
    assert figure(results, "utility") == figure(results, "utility", "rules")


def test_stock_maskable_ppo_trains_and_is_evaluated_on_a_pipeline(small_sim, tmp_path):
    venv = puppeteer.make_vec_env(small_sim, 4)
    model = MaskablePPO(puppeteer.RowPolicy, venv, n_steps=8, batch_size=32, policy_kwargs={"layout": venv.layout})
    model.learn(32)
    venv.close()
    results = puppeteer.evaluate(model, small_sim, tmp_path, eval=ONE_WEIGHT)
    assert figure(results, "quality") > 0.5
    assert "MAVEN audit trail" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("env", ["pool", "small_sim"])
@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (lambda _, masks: masks.argmin(1), "took a masked action"),
        (lambda _, masks: np.full(len(masks), -1), "took a masked action"),
        (lambda _, masks: np.full(len(masks), 999), "took a masked action"),
        (lambda _, masks: masks / 2, "whole numbers, one for each observation"),
        (7, "is no policy"),
    ],
)
def test_a_bad_policy_is_named_and_nothing_is_written(request, tmp_path, env, policy, message):
    with pytest.raises(PuppeteerError, match=message):
        puppeteer.evaluate(policy, request.getfixturevalue(env), tmp_path / "out", eval=ONE_WEIGHT)
    assert not (tmp_path / "out").exists()


def test_a_model_of_another_environment_is_named(pool, readers_env):
    model = MaskablePPO("MlpPolicy", puppeteer.make_vec_env(readers_env.folder, 2))
    with pytest.raises(PuppeteerError, match="make_vec_env"):
        puppeteer.evaluate(model, pool, eval=ONE_WEIGHT)


@pytest.mark.parametrize("env", ["readers", "small_sim"])
def test_each_copy_steps_as_puppeteer_v0_does(request, env):
    env, rng = request.getfixturevalue(env), np.random.default_rng(0)
    venv = puppeteer.make_vec_env(env, 3, seed=0)
    source = venv.source
    singles = [gymnasium.make("Puppeteer-v0", env=source) for _ in range(3)]
    observations, ended, spent = venv.reset(), 0, np.zeros(3)
    expected = [one.reset(options=venv.reset_infos[slot])[0] for slot, one in enumerate(singles)]
    while ended < 10:
        masks = venv.action_masks()
        assert observations == pytest.approx(np.array(expected), abs=1e-4)
        assert masks.tolist() == [one.action_masks().tolist() for one in singles]
        actions = (rng.random(masks.shape) * masks).argmax(1)
        observations, rewards, dones, infos = venv.step(actions)
        for slot, one in enumerate(singles):
            expected[slot], reward, over, _, info = one.step(actions[slot])
            spent[slot] += info["cost"]
            assert (rewards[slot], dones[slot]) == (pytest.approx(reward, abs=1e-6), over)
            if over:
                assert (infos[slot]["score"], infos[slot]["cost"]) == pytest.approx((info["score"], spent[slot]))
                expected[slot], spent[slot], ended = one.reset(options=venv.reset_infos[slot])[0], 0, ended + 1
    venv.close()


def test_the_seed_decides_the_episodes(two_cheap):
    def observations(venv):
        return np.stack([venv.reset(), *(venv.step(venv.action_masks().argmax(1))[0] for _ in range(6))]).tolist()

    first, again, other = (puppeteer.make_vec_env(two_cheap, 8, seed=seed) for seed in (0, 0, 1))
    expected = observations(first)
    assert expected == observations(again) != observations(other)
    other.seed(0)
    assert observations(other) == expected


def test_masks_reach_through_wrappers_and_a_masked_action_ends_its_episode(two_cheap):
    venv = VecNormalize(VecMonitor(puppeteer.make_vec_env(two_cheap, 2, cost_weight=0.1)), norm_reward=False)
    venv.reset()
    assert np.array(venv.env_method("action_masks")).tolist() == [[1, 1, 1, 0, 0, 0, 0]] * 2
    _, rewards, dones, infos = venv.step(np.array([2, 3]))
    assert (rewards.tolist(), dones.tolist()) == (pytest.approx([-0.1, 0]), [False, True])
    assert (infos[1]["illegal"], infos[1]["episode"]["l"]) == (True, 1)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_envs": 0}, "n_envs must be"),
        ({"split": "dev"}, 'no tasks in the split "dev"'),
        ({"cost_wieght": 0.1}, "cost_wieght"),
    ],
)
def test_make_vec_env_names_a_mistake(pool, settings, message):
    with pytest.raises((PuppeteerError, TypeError), match=message):
        puppeteer.make_vec_env(pool, **settings)


def test_the_examples_in_the_docs_run(pool, tmp_path, monkeypatch):
    """On a small pool, in place of the demo."""
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("library.md", "python")[:-1]).replace('"demo"', repr(str(pool))), names := {})
    assert names["episode"].next_agent() == Router.load("runs/c").start("q").next_agent() == "good"
