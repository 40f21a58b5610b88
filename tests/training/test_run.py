import json
import shutil
import signal
from pathlib import Path

import polars as pl
import pytest
import yaml

from puppeteer import Router
from puppeteer.cli.main import main
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.training import run_folder
from puppeteer.training.progress import Progress
from puppeteer.training.settings import Training
from puppeteer.training.trainer import Trainer
from tests import pools
from tests.live_envs import start, wait_until

FEW = ["algorithm.rounds=3", "algorithm.groups=32", "algorithm.imitation=5"]


def train(env, out, *arguments):
    return main(["train", f"env={env.folder}", f"out={out}", *arguments])


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


def test_a_killed_run_resumes_and_ends_identical(two_cheap_env, tmp_path):
    arguments, killed = ["algorithm.rounds=700", "algorithm.groups=16"], tmp_path / "killed"
    process = start("train", f"env={two_cheap_env.folder}", f"out={killed}", *arguments)
    wait_until((killed / "checkpoint.safetensors").exists)
    lines = (killed / "metrics.jsonl").stat().st_size
    wait_until(lambda: (killed / "metrics.jsonl").stat().st_size > lines + 500)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    assert not (killed / "router").exists()

    assert train(two_cheap_env, killed, *arguments) == train(two_cheap_env, tmp_path / "whole", *arguments) == 0
    resumed, whole = contents(killed), contents(tmp_path / "whole")
    assert {file.name for file in whole} == {
        *("config.yaml", "metrics.jsonl", "checkpoint.safetensors", "router.json", "weights.safetensors"),
        *("eval.json", "episodes.jsonl", "report.html"),
    }
    assert [file.name for file in whole if whole[file] != resumed[file]] == ["config.yaml"]  # it names its folder
    metrics = pl.read_ndjson(killed / "metrics.jsonl", infer_schema_length=None)
    assert metrics["round"].to_list() == list(range(1, 701))
    assert metrics["validation_utility"].count() == 10


def test_a_folder_with_another_run_is_refused_and_left_alone(two_cheap_env, tmp_path, capsys):
    out = tmp_path / "a, é (1)"
    assert train(two_cheap_env, out, *FEW) == 0
    before = contents(out)
    other = pools.imported(tmp_path / "other", pools.logs(pools.TWO_CHEAP, 1000, seed=1))
    for env, change, why in [(two_cheap_env, ["seed=1"], "seed is 0 there, and 1 now"), (other, [], "calls differ")]:
        assert train(env, out, *FEW, *change) == 1
        assert why in capsys.readouterr().err
    with run_folder.locked(out):
        assert train(two_cheap_env, out, *FEW) == 1
    assert "another run is training" in capsys.readouterr().err
    assert contents(out) == before

    assert train(two_cheap_env, out, *FEW, "eval.cost_weights=[0,0.2]") == 0
    assert json.loads((out / "eval.json").read_text())["cost_weights"] == [0, 0.2]
    (out / "checkpoint.safetensors").write_bytes(b"torn")
    assert train(two_cheap_env, out, *FEW) == 1
    assert "checkpoint.safetensors is damaged" in capsys.readouterr().err
    (out / "config.yaml").unlink()
    assert train(two_cheap_env, out, *FEW) == 1
    assert "not from a run that can be resumed" in capsys.readouterr().err


def test_config_groups_and_the_command_that_a_router_keeps(readers_env, tmp_path):
    assert train(readers_env, tmp_path, "algorithm=reinforce", "algorithm.rounds=20", "reward=log", "paths=2") == 0
    config, router = yaml.safe_load((tmp_path / "config.yaml").read_text()), Router.load(tmp_path)
    assert (config["reward"]["step_cost"], config["algorithm"]["baseline"], router.workflow.pool.paths) == (
        "log",
        "none",
        2,
    )
    assert "reward.step_cost=log" in router.command
    assert "/" not in router.command


def test_cross_validation_holds_out_every_task_once(tmp_path):
    env = pools.imported(tmp_path / "env", pools.logs(pools.TWO_CHEAP, 90))
    assert train(env, tmp_path, *FEW, "folds=3") == 0
    episodes = pl.read_ndjson(tmp_path / "episodes.jsonl").filter(policy="learned", cost_weight=0.1)
    assert sorted(episodes["task_id"]) == sorted(f"t{n}" for n in range(90))
    assert len(Router.load(tmp_path).trained_on) == 90


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["eval.cost_weights=[1]", "conditions.max_weight=0.5"], "range ends at 0.5"),
        (["device=cuda:99"], "use device=cpu"),
        (["rounds=3"], "did you mean algorithm.rounds"),
        (["algorithm.group_size=1"], "a group of one"),
        (["warm_start=nowhere"], "no router in nowhere"),
        (["live=true"], "imported from logs"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(two_cheap_env, tmp_path, capsys, arguments, message):
    assert train(two_cheap_env, tmp_path / "out", *arguments) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("arguments", [[], ["folds=3"]])
def test_logs_with_no_covered_task_give_a_router_that_is_called_untested(tmp_path, capsys, arguments):
    env = pools.imported(tmp_path, pools.logs(pools.TWO_CHEAP, 90).gather_every(2))
    assert train(env, tmp_path / "out", *FEW, *arguments) == 0
    assert "The router is untested: no train or validation task has a call by every agent" in capsys.readouterr().out
    assert Router.load(tmp_path / "out").start("q").next_agent()
    assert not (tmp_path / "out" / "eval.json").exists()


def test_the_trained_range_grows_to_hold_the_evaluated_weights(two_cheap_env, tmp_path):
    assert train(two_cheap_env, tmp_path, *FEW, "eval.cost_weights=[0.001,1]") == 0
    assert Router.load(tmp_path).weight_range == (0.001, 1)


def test_a_warm_start_remembers_what_the_earlier_router_saw(tmp_path, capsys):
    env = pools.imported(tmp_path / "env", pools.logs(pools.TWO_CHEAP, 90))
    assert train(env, tmp_path / "all", *FEW, "folds=2") == 0
    assert train(env, tmp_path / "warm", *FEW, f"warm_start={tmp_path / 'all'}") == 0
    assert "trained on every test task" in capsys.readouterr().out


def test_a_checkpoint_of_format_1_opens_whole(two_cheap, tmp_path):
    """It was taken after 40 rounds of 4 updates on the same simulated pool."""
    shutil.copy(Path(__file__).with_name("stored") / "checkpoint.safetensors", tmp_path)
    trainer = Trainer(ReplayCollector(two_cheap), Training.checked({"policy": {"width": 8}}, "test"))
    Progress(tmp_path, trainer.model, range(40))
    moments = trainer.model.policy.optimizer.state.values()
    assert (trainer.model.round, [float(one["step"]) for one in moments]) == (40, [160] * 8)
    assert pools.on_test(two_cheap, trainer.router(), 0.1).utility(0.1) > 95
