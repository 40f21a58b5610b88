"""GroupPPO as a Stable-Baselines3 algorithm, and the stock algorithm in a run."""

import csv
import pickle

import gymnasium
import numpy as np
import polars as pl
import pytest
from safetensors.numpy import load_file
from sb3_contrib.common.maskable.callbacks import MaskableEvalCallback
from stable_baselines3.common.callbacks import BaseCallback, CheckpointCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecMonitor

import puppeteer
from puppeteer import GroupPPO, PuppeteerError, Router, make_vec_env
from puppeteer.training import progress
from puppeteer.training.progress import Progress
from tests import pools
from tests.encoders.ordered import toy

DIAGNOSTICS = ["approx_kl", "clip_fraction", "loss"]
BRIEF = {"cost_weights": [0.3], "tuning_tasks": 0, "baselines": []}
SIMULATION = {"pilot": 40, "rounds": 4, "groups": 4, "group_size": 4, "test_tasks": 8}


class Events(BaseCallback):
    def __init__(self, most=np.inf):
        super().__init__()
        self.seen, self.most = [], most

    def _on_training_start(self):
        self.seen.append("begin")

    def _on_rollout_start(self):
        self.seen.append("collect")

    def _on_rollout_end(self):
        self.seen.append("collected")

    def _on_step(self):
        self.seen.append("step")
        return self.n_calls < self.most

    def _on_training_end(self):
        self.seen.append("end")


@pytest.fixture
def venv(two_cheap):
    return make_vec_env(two_cheap, 32, seed=0)


def metrics_in(folder):
    return pl.read_ndjson(folder / "metrics.jsonl", infer_schema_length=None)


def test_learn_runs_for_its_timesteps_and_goes_on_or_starts_again(venv):
    model = GroupPPO(VecMonitor(venv), groups=8)
    assert model.learn(1000) is model
    assert 1000 <= (first := model.num_timesteps) < 1000 + 8 * 8 * 4
    assert model.learn(1000, reset_num_timesteps=False).num_timesteps >= first + 1000
    assert model.learn(1).round == 1


def test_it_learns_on_puppeteer_v0(two_cheap):
    model = GroupPPO(gymnasium.make("Puppeteer-v0", env=two_cheap), rounds=60, groups=128, learning_rate=5e-3)
    before = pools.on_test(two_cheap, model.router(), 0.1).utility(0.1)
    assert pools.on_test(two_cheap, model.learn().router(), 0.1).utility(0.1) > 95 > before


def test_a_callback_sees_each_round_and_can_stop_the_training(venv):
    model = GroupPPO(venv, groups=8).learn(callback=(events := Events(most=2)))
    assert events.seen == ["begin", *["collect", "collected", "step"] * 2, "end"]
    assert (model.round, events.num_timesteps) == (2, model.num_timesteps)


def test_stock_callbacks_evaluate_it_and_save_it(venv, two_cheap, tmp_path):
    held_out = VecMonitor(make_vec_env(two_cheap, 8, "validation", 0.1))
    evaluating = MaskableEvalCallback(
        held_out, n_eval_episodes=32, eval_freq=2, best_model_save_path=tmp_path, verbose=0
    )
    model = GroupPPO(VecMonitor(venv), rounds=4, groups=8).learn(callback=[evaluating, CheckpointCallback(4, tmp_path)])
    assert 0.5 < evaluating.best_mean_reward < 1
    assert GroupPPO.load(tmp_path / "best_model").round in (2, 4)
    assert GroupPPO.load(tmp_path / f"rl_model_{model.num_timesteps}_steps.zip").round == 4


def test_the_logger_gets_each_round(venv, tmp_path):
    model = GroupPPO(venv, rounds=3, groups=32, learning_rate=0.05)
    model.set_logger(configure(str(tmp_path), ["csv"]))
    model.learn().logger.close()
    rows = list(csv.DictReader((tmp_path / "progress.csv").read_text().splitlines()))
    assert [float(row["train/learning_rate"]) for row in rows] == pytest.approx([0.05, 0.1 / 3, 0.05 / 3])
    assert all(float(rows[0][name]) > 0 for name in ("train/approx_kl", "train/clip_fraction", "rollout/score"))


def test_an_update_that_moves_nothing_has_no_divergence_and_clips_nothing(venv):
    model = GroupPPO(venv, groups=32, learning_rate=1e-12).learn(1, log_interval=0)
    assert [model.logger.name_to_value[f"train/{name}"] for name in DIAGNOSTICS[:2]] == pytest.approx([0, 0], abs=1e-6)


def test_predict_decides_as_its_router_does(venv, two_cheap):
    model = GroupPPO(venv, rounds=3, groups=32, learning_rate=0.05).learn()
    seen = model.rollout.observations
    actions, _ = model.predict(seen.flat(), action_masks=seen.mask, deterministic=True)
    assert actions.tolist() == model.router().choose(seen).tolist()
    assert seen.mask[range(len(actions)), model.predict(seen.flat(), action_masks=seen.mask)[0]].all()


def test_a_saved_model_holds_no_pickle_and_goes_on_as_if_it_had_never_stopped(venv, tmp_path, monkeypatch):
    whole = GroupPPO(venv, width=8, seed=3, rounds=4, groups=8).learn()
    GroupPPO(venv, width=8, seed=3, rounds=4, groups=8).learn(callback=Events(most=2)).save(tmp_path / "model")
    assert load_file(tmp_path / "model")["network.hidden"].shape == (8, 8)
    for name in ("load", "loads", "Unpickler"):
        monkeypatch.delattr(pickle, name)
    resumed = GroupPPO.load(tmp_path / "model", env=venv).learn(reset_num_timesteps=False)
    np.testing.assert_equal(resumed.network.arrays(), whole.network.arrays())
    assert resumed.num_timesteps == whole.num_timesteps


def test_a_model_that_is_loaded_without_an_environment_only_predicts(venv, readers, tmp_path):
    (model := GroupPPO(venv, rounds=2, groups=8).learn()).save(tmp_path / "model")
    loaded, asked = GroupPPO.load(tmp_path / "model"), {"observation": venv.reset(), "deterministic": True}
    assert loaded.predict(**asked)[0].tolist() == model.predict(**asked)[0].tolist()
    with pytest.raises(PuppeteerError, match="has no environment"):
        loaded.learn()
    with pytest.raises(PuppeteerError, match="other inputs or actions"):
        GroupPPO.load(tmp_path / "model", env=make_vec_env(readers, 1))


def test_other_environments_and_unknown_settings_are_refused(venv):
    with pytest.raises(PuppeteerError, match=r"trains on puppeteer\.make_vec_env"):
        GroupPPO(gymnasium.make("CartPole-v1"))
    with pytest.raises(PuppeteerError, match="gamma"):
        GroupPPO(venv, gamma=0.9)


@pytest.mark.parametrize("algorithm", ["ppo", "maskable_ppo"])
@pytest.mark.parametrize("kind", ["pool", "pipeline"])
def test_a_run_logs_its_updates_and_resumes(two_cheap_env, small_sim, tmp_path, monkeypatch, kind, algorithm):
    settings = {
        "pool": {"env": two_cheap_env.folder, "algorithm": {"kind": algorithm, "rounds": 4, "groups": 32}},
        "pipeline": {"env": small_sim, "algorithm": {"kind": algorithm}, "simulation": SIMULATION},
    }[kind] | {"eval": BRIEF}
    log = Progress._log

    def interrupted(self):
        log(self)
        if self.model.round == 2:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Progress, "_log", interrupted)
        patch.setattr(progress, "CHECKPOINT_SECONDS", 0)
        puppeteer.train(out=tmp_path / "run", **settings)
    before = metrics_in(tmp_path / "run")
    run = puppeteer.train(out=tmp_path / "run", **settings)
    metrics = metrics_in(tmp_path / "run")
    assert (metrics["round"].to_list(), metrics["loss"][:2].to_list()) == ([1, 2, 3, 4], before["loss"].to_list())
    assert np.isfinite(metrics[DIAGNOSTICS].to_numpy()).all() and (metrics["approx_kl"] > 0).all()
    assert run.results["policies"]["learned"]["quality"]["value"] > 0.5
    has_critic = any(name.startswith("critic.") for name in load_file(tmp_path / "run" / "checkpoint.safetensors"))
    assert has_critic == (algorithm == "maskable_ppo")
    if algorithm == "ppo":
        assert puppeteer.train(out=tmp_path / "whole", **settings).router.fingerprint == run.router.fingerprint


def test_the_stock_algorithm_can_learn_the_pool(two_cheap):
    """It starts at 90, by always calling the dear agent, and with some seeds it stays there."""
    routers = (pools.trained(two_cheap, seed, {"kind": "maskable_ppo", "imitation": 0}) for seed in range(5))
    assert any(pools.on_test(two_cheap, router, 0.1).utility(0.1) > 94 for router in routers)


@pytest.mark.parametrize("policy", ["no text", "light", "transformer"])
def test_a_pipelines_policy_reads_the_question(small_sim, tmp_path, policy):
    settings = {"reads_text": False} if policy == "no text" else {"kind": policy}
    if policy == "transformer":
        settings["encoder"] = toy(tmp_path / "encoder")
    run = puppeteer.train(small_sim, tmp_path / "run", policy=settings, simulation=SIMULATION, eval=BRIEF)
    router = Router.load(run.folder)
    assert ("question ease" in router.layout.context, bool(router.encoder)) == (
        policy != "no text",
        policy == "transformer",
    )
    again = puppeteer.evaluate(router, small_sim, eval=BRIEF)
    assert again["policies"]["learned"]["quality"]["value"] > 0.5
    episodes = [router.start(question) for question in ("Simulated task 0001", "Simulated case 9999")]
    first, second = (episode.pending.context for episode in episodes)
    assert (first != second).any() == (policy != "no text")
