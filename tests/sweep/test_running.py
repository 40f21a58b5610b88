import json
import shutil
import signal
import sys
from collections import Counter

import numpy as np
import polars as pl
import psutil
import pytest

from puppeteer import Router
from puppeteer.cli.main import main
from puppeteer.cli.sweep import running, worker
from puppeteer.cli.sweep.folder import Run
from puppeteer.cli.sweep.summary import in_words, summary_of
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.play import play_policy
from puppeteer.rollout.prepare import replay_for
from scripts.loopback import Loopback
from tests import pools
from tests.live_envs import make_env, rightly, served, start, stored_calls, wait_until
from tests.test_processes import has_ended

LIVE = ["live=true", "online.pilot=12", "online.test_tasks=8", "online.rounds=2", "online.groups=4"]
SIMULATED = ["simulation.pilot=4", "simulation.rounds=1", "simulation.groups=2", "simulation.test_tasks=2"]


def test_a_sweep_ranks_on_validation_survives_a_failure_and_resumes(sweep, started, summary, env, out, monkeypatch):
    train = worker.train
    with monkeypatch.context() as patch:
        patch.setattr(worker, "train", lambda own, command: train(own, command) if own.seed else 1 / 0)
        assert sweep("seed=0,1") == 1
    assert summary()["unranked"] == [
        {"folder": "seed=0", "state": "failed", "why": "unexpected ZeroDivisionError: division by zero"}
    ]
    assert sweep("seed=1,0") == sweep("seed=0,1") == 0
    assert [run.name for run in started] == ["seed=0", "seed=1", "seed=0"]

    utilities = []
    for seed in (0, 1):
        router = Router.load(out / f"seed={seed}")
        replay = replay_for(router, env, read_recorded(env), ["validation"])
        tasks = replay.tasks("validation")
        played = {w: play_policy(replay, router.workflow, router.policy, tasks, w) for w in (0.01, 0.03, 0.1, 0.3)}
        utilities.append([outcomes.utility(w) for w, outcomes in played.items()])
    (ranking,) = summary()["rankings"]
    (row,) = ranking["settings"]
    assert (ranking["tasks"], len(row["runs"])) == (len(tasks), 2)
    assert row["utility"] == pytest.approx(np.mean(utilities), abs=1e-3)


def test_a_finished_run_whose_data_has_changed_is_not_ranked(sweep, started, summary, tmp_path):
    env = pools.imported(tmp_path / "env", pools.logs(pools.TWO_CHEAP, 90))
    assert sweep(env=env.folder) == 0
    shutil.rmtree(env.folder)
    pools.imported(env.folder, pools.logs(pools.TWO_CHEAP, 90, seed=1))
    assert sweep(env=env.folder) == 1
    assert "holds a different run" in summary()["unranked"][0]["why"]


def test_other_cost_weights_get_a_table_of_their_own(sweep, started, summary, capsys):
    assert sweep("eval.cost_weights=[0.01],[0.25]") == 0
    assert [ranking["cost_weights"] for ranking in summary()["rankings"]] == [[0.01], [0.25]]
    assert "do not compare them" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("first", "second", "words"),
    [
        ([90, 91, 92], [80, 81, 82], "a leads the next by 10.00 points, which is beyond"),
        ([80, 99], [90, 91], "b leads the next by 1.00 points, which is within"),
        ([90], [80], "one seed cannot tell"),
    ],
)
def test_seeds_are_grouped_and_a_lead_is_weighed_against_them(tmp_path, first, second, words):
    yardstick = {"env": "e", "tasks": 9, "cost_weights": [0.1], "simulation": False}
    ended = [
        (
            Run(f"{name}{seed}", {"x": name, "seed": str(seed)}, {"reward": name}, ""),
            {"state": "done", "validation": {"utility": utility, "quality": 1, "cost": 1}, "yardstick": yardstick},
        )
        for name, utilities in [("a", first), ("b", second)]
        for seed, utility in enumerate(utilities)
    ]
    text = in_words(summary_of(ended), tmp_path)
    assert words in text
    assert "whichever reward" in text


def test_runs_without_honest_validation_figures_say_why(sweep, started, summary, out, tmp_path):
    assert sweep("folds=2") == 0
    assert "the test split included" in summary()["unranked"][0]["why"]
    shutil.move(out, tmp_path / "all")
    assert sweep(f"warm_start={tmp_path / 'all' / 'run'}") == 0
    assert "trained on these validation tasks" in summary()["unranked"][0]["why"]
    shutil.rmtree(out)
    split = pl.when(pl.col("task_id").str.ends_with("0")).then(pl.lit("test")).otherwise(pl.lit("train"))
    assert sweep(env=pools.imported(tmp_path, pools.logs(pools.TWO_CHEAP, 60).with_columns(split=split)).folder) == 0
    assert "no validation task" in summary()["unranked"][0]["why"]


@pytest.mark.slow
def test_pipelines_are_ranked_only_if_they_played_validation_tasks(sweep, started, summary):
    assert sweep("eval.tuning_tasks=0,3", "eval.baselines=[]", env="vmao-sim", brief=SIMULATED) == 0
    (ranking,), (unranked,) = summary()["rankings"], summary()["unranked"]
    assert (ranking["tasks"], ranking["simulation"], unranked["folder"]) == (3, True, "eval.tuning_tasks=0")


def test_every_run_is_checked_before_the_first_starts(sweep, started, out, capsys, env):
    assert sweep("warm_start=null,nowhere", "device=cpu,cuda:99", "live=false,true") == 1
    said = capsys.readouterr().err
    assert [text for text in ("no router in nowhere", "device=cuda:99", "imported from logs") if text not in said] == []
    assert sweep(env="vmao-sim,nowhere") == 1
    said = capsys.readouterr().err
    assert "no effect on this pipeline" in said
    assert "env=nowhere" in said
    assert not started
    assert not out.exists()


def test_a_folder_that_is_not_a_sweeps_is_left_alone(sweep, out, capsys):
    out.mkdir()
    for name, message in [("summary.txt", "not from a sweep"), ("sweep.json", "is damaged")]:
        (out / name).write_text("mine")
        assert sweep("seed=0,1") == 1
        assert message in capsys.readouterr().err
        assert (out / name).read_text() == "mine"


def test_max_spend_caps_the_whole_sweep_and_no_call_is_paid_for_twice(sweep, started, summary, tmp_path, capsys):
    with Loopback(rightly) as server:
        models = {name: served(server.url, name=name, price={"call": 1}) for name in "ab"}
        env = make_env(tmp_path / "env", models, {name: {"model": name} for name in models}, 80)
        assert sweep("seed=0,1", *LIVE, env=env.folder) == 1
        assert "add max_spend=" in capsys.readouterr().err
        assert server.requests == 0
        assert sweep("seed=0,1", *LIVE, "max_spend=20", env=env.folder) == 1
        assert server.requests == 20
        assert sweep("seed=0,1", *LIVE, "max_spend=200", env=env.folder) == 0
    assert set(Counter(map(json.dumps, server.bodies)).values()) == {1}
    assert summary()["rankings"][0]["tasks"] == 3


def test_a_killed_process_takes_no_other_with_it(sweep, summary, monkeypatch, out):
    """The first ends only once the second has begun, so they must run at the same time."""
    program = (
        "import os, pathlib, sys, time; sign = pathlib.Path(sys.argv[1], 'sign')\n"
        "if sys.argv[2] == '1': sign.touch(); sys.exit(3)\n"
        "for _ in range(6000): os.kill(os.getpid(), 9) if sign.exists() else time.sleep(0.01)"
    )
    monkeypatch.setattr(running, "worker_command", lambda out: [sys.executable, "-c", program, str(out)])
    assert sweep("seed=0,1", "launcher.jobs=2") == 1
    killed, other = (run["why"] for run in summary()["unranked"])
    assert "was killed" in killed
    assert "status 3" in other


@pytest.mark.parametrize(
    "stop", [signal.SIGKILL, *(pytest.param(one, marks=pytest.mark.slow) for one in (signal.SIGTERM, signal.SIGINT))]
)
def test_a_live_sweep_that_is_killed_stops_paying_and_keeps_what_it_paid_for(tmp_path, stop):
    with Loopback(rightly, latency=0.5) as server:
        env = make_env(tmp_path / "env", served(server.url, price={"call": 1}), tasks=400)
        settings = [f"env={env.folder}", f"out={tmp_path / 'out'}", "live=true", "max_spend=1000", "concurrency=4"]
        parent = start("train", "-m", "seed=0,1", *settings)
        wait_until(lambda: server.requests >= 8)
        [child] = psutil.Process(parent.pid).children()
        parent.send_signal(stop)
        paid = server.requests
        parent.communicate()
        wait_until(lambda: has_ended(child))
    assert server.requests <= paid + 4
    assert stored_calls(env) == server.requests


@pytest.mark.slow
def test_a_run_of_a_sweep_is_the_run_that_train_makes_alone(sweep, env, out, tmp_path):
    assert sweep("seed=0,1", "launcher.jobs=2", brief=pools.QUICK_ARGUMENTS) == 0
    assert main(["train", f"env={env.folder}", f"out={tmp_path / 'alone'}", "seed=1", *pools.QUICK_ARGUMENTS]) == 0
    for name in ("router/router.json", "eval.json"):
        assert (out / "seed=1" / name).read_bytes() == (tmp_path / "alone" / name).read_bytes()
    assert "The router is in" in (out / "seed=1" / "train.log").read_text()


@pytest.mark.slow
def test_a_run_that_wandb_keeps_offline_says_so_in_the_terminal(sweep, caplog):
    assert sweep("tracker=wandb", "tracker.offline=true") == 0
    assert "wandb sync wandb/offline-run" in caplog.text
