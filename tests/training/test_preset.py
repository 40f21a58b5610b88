import pytest

import puppeteer
from puppeteer.cli.settings import parse
from puppeteer.cli.train import Settings
from puppeteer.training.api import _nested
from puppeteer.training.settings import TrainSettings
from tests.training.test_deep import Model, deep_env


def test_the_preset_is_the_papers_training():
    paper = parse("train", Settings, ["preset=paper"])
    assert (paper.algorithm.baseline, paper.algorithm.groups, paper.algorithm.imitation) == ("none", 1, 0)
    assert (paper.reward.step_cost, paper.paths) == ("log", 3)


@pytest.mark.parametrize(
    ("typed", "given"),
    [
        (["preset=ours"], {"preset": "ours"}),
        (["preset=paper", "live=true"], {"preset": "paper", "live": True}),
        (["reward=linear", "preset=paper", "paths=2"], {"preset": "paper", "reward": "linear", "paths": 2}),
        (["preset=paper", "algorithm=ppo"], {"preset": "paper", "algorithm": "ppo"}),
        (["preset=paper", "algorithm.rounds=5"], {"preset": "paper", "algorithm": {"rounds": 5}}),
        (["preset=paper", "online.pilot=5"], {"preset": "paper", "online.pilot": 5}),
    ],
)
def test_python_and_the_command_agree(typed, given):
    assert (
        TrainSettings.checked(_nested(given), "test").identity() == parse("train", Settings, typed).of_run().identity()
    )


def test_it_trains_a_deep_pool_live(tmp_path):
    small = {"algorithm": {"rounds": 20}, "online": {"pilot": 4, "test_tasks": 3, "rounds": 2}}
    folder = deep_env(tmp_path / "env").folder
    run = puppeteer.train(folder, tmp_path, callables={"m": Model()}, preset="paper", live=True, max_spend=1e6, **small)
    assert run.router.workflow.pool.paths == 3
    assert run.results["live"]["rounds"] == 2
    assert run.results["policies"]["learned"]["cost"]["value"] >= 2  # the two solvers each start a path
