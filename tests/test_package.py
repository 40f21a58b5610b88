"""The package as users get it, the shipped demo, and the walk from `init` to `ask`."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest

from puppeteer import Router
from puppeteer.cli.main import main
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from scripts.convert import convert
from tests.real_server import MODEL, real_server  # noqa: F401

ROOT = Path(__file__).parents[1]


def test_the_demo_is_whole_and_comes_from_its_recipe():
    env = load_environment("demo")
    recorded = read_recorded(env)
    assert recorded.tasks["covered"].sum() == len(recorded.tasks) == 1500
    assert recorded.steps["agent"].n_unique() == 6
    assert sum(file.stat().st_size for file in env.folder.rglob("*")) < 3e6
    generated = subprocess.check_output([sys.executable, "-m", "scripts.demo_tasks"], cwd=ROOT)
    assert generated == (env.folder / "tasks.jsonl").read_bytes()


def test_default_training_beats_every_single_agent_on_the_demo(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(["train"]) == 0
    policies = json.loads(Path("runs/demo/eval.json").read_text())["policies"]
    assert policies["best single"]["router_lead"]["low"] > 0


@pytest.mark.parametrize("name", ["demo", "math-roles", "mmlu-pro", "mixed"])
def test_the_checkpoints_open_and_decide(name):
    folder = ROOT / "checkpoints" / name
    router = Router.load(folder)
    assert router.command == f"puppeteer train env={name}"
    assert router.start("What is 17 times 6?").next_agent() in router.agents
    assert sum(file.stat().st_size for file in folder.iterdir()) < 2e6


def test_the_demos_checkpoint_still_gives_the_figures_that_it_was_saved_with():
    """Any change to what a stored router computes, from reading text to scoring, shows here."""
    from puppeteer.rollout.play import play_policy
    from puppeteer.rollout.prepare import replay_for

    router, env = Router.load(ROOT / "checkpoints" / "demo"), load_environment("demo")
    recorded = read_recorded(env)
    # When it was saved, this one reply held no answer that could be read.
    steps = recorded.steps.with_columns(answer=pl.when(pl.col("text") != "nine").then("answer"))
    replay = replay_for(router, env, replace(recorded, steps=steps), ["validation"])
    for weight, quality, spend in router.curve:
        outcomes = play_policy(replay, router.workflow, router.policy, replay.tasks("validation"), weight, decline=True)
        assert (outcomes.score.mean(), outcomes.cost.mean() * router.workflow.pool.cost_unit) == pytest.approx(
            (quality, spend), rel=0.01
        )


@pytest.mark.parametrize("page", ["process.md", "training.md"])
def test_the_python_in_the_docs_runs(page, monkeypatch, capsys):
    monkeypatch.chdir(ROOT)
    (example,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)
    exec(example, {})
    assert "program" in capsys.readouterr().out


def test_links_in_the_docs_lead_somewhere():
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("checkpoints/*.md")]:
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name} links to {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
                assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-").lower() for text in headings], (
                    page.name
                )


@pytest.mark.slow
def test_installed_from_a_wheel_it_trains_in_any_folder(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "-o", tmp_path, ROOT], check=True)
    site, (wheel,) = tmp_path / "site", tmp_path.glob("*.whl")
    subprocess.run([sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "-t", site, wheel], check=True)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "puppeteer", "puppeteer_rl"}
    there = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(site)}}
    subprocess.run([sys.executable, "-m", "puppeteer", "train", "algorithm.rounds=2"], check=True, **there)
    assert (tmp_path / "runs" / "demo" / "report.html").exists()
    program = "from puppeteer.shipped_files import shipped; print(shipped('envs'))"
    assert str(site) in subprocess.check_output([sys.executable, "-c", program], text=True, **there)


@pytest.mark.slow
def test_on_math_roles_the_router_leads_and_the_cascade_matches_the_reference(shared, tmp_path):
    subprocess.run(["tar", "-xf", shared / "data" / "faithful-cot.tar.xz", "-C", tmp_path], check=True)
    convert("math-roles", tmp_path / "env", tmp_path)
    assert main(["train", f"env={tmp_path / 'env'}", f"out={tmp_path / 'run'}"]) == 0
    policies = json.loads((tmp_path / "run" / "eval.json").read_text())["policies"]
    assert policies["best single"]["router_lead"]["value"] >= 2
    assert policies["cascade"]["utility"]["value"] == pytest.approx(94.3, abs=0.3)


@pytest.mark.slow
def test_from_init_to_ask_on_a_real_server(real_server, tmp_path, capsys):  # noqa: F811
    env, run = tmp_path / "mine", tmp_path / "run"
    assert main(["init", f"out={env}", f"base_url={real_server}", f"model={MODEL}"]) == 0
    # Fewer and easier tasks, and shorter replies, than in the docs, for the sake of time.
    tasks = {
        "question": [f"What is {n} + 2?" for n in range(6)],
        "gold": range(2, 8),
        "split": ["train"] * 5 + ["test"],
    }
    pl.DataFrame(tasks).write_ndjson(env / "tasks.jsonl")
    (env / "env.yaml").write_text(re.sub(r"max_tokens: \d+", "max_tokens: 96", (env / "env.yaml").read_text()))
    for command in (["check"], ["record", "concurrency=2"], ["check"], ["train", f"out={run}", "algorithm.rounds=20"]):
        assert main([*command, f"env={env}"]) == 0
    critic = list(load_environment(env).spec.agents).index("critic")
    assert critic in read_recorded(load_environment(env)).steps["agent"]
    capsys.readouterr()
    assert main(["ask", f"router={run}", f"env={env}", "question=What is 17 times 6?", "cost_weight=0"]) == 0
    assert capsys.readouterr().out.startswith("1. ")
