"""Through submitit, with scripts that stand in for Slurm's programs."""

import os
import subprocess

import pytest

from tests.live_envs import make_env, served


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    """sbatch keeps its script as `batch`, and squeue lists the job while that file is there."""
    (folder := tmp_path / "cluster").mkdir()
    programs = {
        "sbatch": f'grep -q partition=none "$1" && echo invalid partition >&2 && exit 1\ncp "$1" {folder}/batch\n'
        "echo Submitted batch job 7",
        "squeue": f"if [ -e {folder}/batch ]; then echo 7; fi",
        "srun": "exit 1",
    }
    for name, text in programs.items():
        (folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")
    return folder


def options(cluster):
    lines = (cluster / "batch").read_text().splitlines()
    return {line.removeprefix("#SBATCH --") for line in lines if line.startswith("#SBATCH")}


def test_a_sweep_is_one_array_with_no_pickle_and_is_not_submitted_twice(sweep, cluster, summary, out, capsys):
    launcher = ["launcher=slurm", "launcher.gpus=1", "launcher.options={account:lab,exclusive:true,nice:1}"]
    assert sweep("seed=range(3)", *launcher, "launcher.setup=export A=1,2", "device=cuda:99") == 0
    assert {"array=0-2%16", "gpus-per-node=1", "account=lab", "exclusive", "nice=1", "time=240"} <= options(cluster)
    assert "\nexport A=1,2\n" in (script := (cluster / "batch").read_text())
    assert not list(out.rglob("*.pkl"))
    assert sweep("seed=range(4)", *launcher) == sweep("seed=range(4)") == 0
    assert capsys.readouterr().out.count("Slurm job 7 is still at work") == 2
    assert (cluster / "batch").read_text() == script
    assert len(summary()["unranked"]) == 3


def test_runs_that_pay_go_one_at_a_time_and_are_not_requeued(sweep, cluster, tmp_path):
    env = make_env(tmp_path / "env", served("http://127.0.0.1/v1", price={"call": 1}))
    assert sweep("seed=0,1", "launcher=slurm", "live=true", "max_spend=1", env=env.folder) == 0
    assert {"array=0-1%1", "no-requeue"} <= options(cluster)


def test_refusals_are_passed_on(sweep, cluster, capsys, monkeypatch):
    assert sweep("launcher=slurm", "launcher.partition=none") == 1
    assert "invalid partition" in capsys.readouterr().err
    monkeypatch.setenv("PATH", "")
    assert sweep("launcher=slurm") == 1
    assert "needs sbatch" in capsys.readouterr().err


@pytest.mark.slow
def test_the_batch_script_trains_its_run_and_only_the_rest_is_submitted_again(sweep, cluster, summary):
    assert sweep("seed=0,1", "launcher=slurm") == 0
    subprocess.run(["bash", cluster / "batch"], env=os.environ | {"SLURM_ARRAY_TASK_ID": "1"}, cwd="/", check=True)
    assert summary()["rankings"][0]["settings"][0]["runs"][0]["folder"] == "seed=1"
    (cluster / "batch").unlink()
    assert sweep("seed=0,1", "launcher=slurm") == 0
    assert "array=0-0%16" in options(cluster)
