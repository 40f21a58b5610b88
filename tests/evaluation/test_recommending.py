import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from puppeteer.cli.main import main
from puppeteer.evaluation.advice import serve_command
from puppeteer.evaluation.evaluate import evaluate
from puppeteer.evaluation.weight_choice import Figures, choose_weight
from puppeteer.pool.environment import load_environment
from puppeteer.router import Router
from tests import pools
from tests.evaluation.pages import Page, results_in

WEIGHTS = (0.01, 0.03, 0.1, 0.3)


def figures(quality, cost, tasks):
    return Figures(1.0 * (np.arange(tasks) < round(quality * tasks)), np.full(tasks, cost))


@pytest.mark.parametrize(
    ("curve", "tasks", "weight", "rule"),
    [
        ([(0.85, 0.8), (0.82, 0.5), (0.8, 0.3), (0.7, 0.1)], 1000, 0.1, "matches"),
        ([(0.85, 0.8), (0.82, 0.31), (0.8, 0.3), (0.7, 0.1)], 1000, 0.03, "matches"),  # it costs about the same
        ([(0.9, 2.0), (0.8, 0.5), (0.8, 0.3), (0.7, 0.1)], 10, 0.1, "best quality"),  # ten tasks prove nothing
        ([(0.9, 5.0), (0.85, 2.0), (0.8, 1.0), (0.8, 1.0)], 1000, 0.03, "improves"),
        ([(0.8, 5.0), (0.77, 0.9), (0.75, 0.3), (0.7, 0.1)], 1000, 0.03, "best quality"),
        ([(0.7, 5.0), (0.7, 3.0), (0.7, 2.0), (0.6, 2.0)], 1000, 0.1, "best quality"),
    ],
)
def test_the_weight_that_is_chosen_against_a_reference_of_80_percent(curve, tasks, weight, rule):
    played = [figures(*point, tasks) for point in curve]
    assert choose_weight(WEIGHTS, played, figures(0.8, 1, tasks)) == (weight, rule, tasks)


def check_against_episodes(own, lines):
    assert own["quality"]["value"] == pytest.approx(lines["score"].mean())
    assert own["cost"]["value"] == pytest.approx(lines["cost"].mean())


def test_a_run_recommends_one_weight_and_its_router_uses_it(odd_run):
    results, router = results_in(odd_run), Router.load(odd_run)
    own, episodes = results["recommended"], pl.read_ndjson(odd_run / "episodes.jsonl")
    check_against_episodes(own, episodes.filter(policy="learned", cost_weight=own["cost_weight"]))
    assert own["saved"]["value"] == pytest.approx(results["reference"]["cost"] - own["cost"]["value"])
    assert router.start("Which?").conditions.cost_weight == own["cost_weight"] == router.recommended_weight
    without = router.changed(recommended_weight=None)
    assert (without.checked_weight(None), without.fingerprint) == (0.05, router.fingerprint)
    assert "puppeteer serve router=. " in Page(odd_run).text


def test_the_test_tasks_have_no_say_in_the_weight(router, two_cheap_env, two_cheap, tmp_path):
    tests = pl.col("task_id").is_in(two_cheap.recorded.tasks.filter(split="test")["task_id"].to_list())
    spoilt = pl.when(tests & (pl.col("agent") != "dear")).then(pl.lit("The answer is 1.")).otherwise("response")
    env = pools.imported(tmp_path, pools.logs(pools.TWO_CHEAP, 1000).with_columns(response=spoilt))
    usual, other = (evaluate(router, one)["recommended"] for one in (two_cheap_env, env))
    assert (other["cost_weight"], other["chosen_on"]) == (usual["cost_weight"], len(two_cheap.tasks("validation")))
    assert other["quality"]["high"] < usual["quality"]["low"]


def test_worth_and_payback_are_what_can_be_worked_out_by_hand(router, two_cheap_env, two_cheap):
    results = evaluate(router.changed(recommended_weight=0.1), two_cheap_env, eval={"cost_weights": [0.03]})
    own, back = results["recommended"], results["payback"]
    assert (own["cost_weight"], own["rule"], own["is_default"]) == (0.1, "stored", True)
    alone = pools.on_test(two_cheap, router, 0.1, available=np.array([True, True, False]))
    assert own["without"]["agents"]["dear"]["quality"]["value"] == pytest.approx(alone.score.mean())
    assert own["without"]["agents"]["dear"]["quality_lead"]["high"] < 0
    assert back["paid"] == pytest.approx(1000 * sum(cost for cost, _ in pools.TWO_CHEAP.values()))
    assert back["questions"]["value"] == pytest.approx(back["paid"] / own["saved"]["value"], abs=1)


def test_each_fold_is_measured_at_the_weight_that_the_others_choose(tmp_path, capsys):
    env = pools.imported(tmp_path / "env", pools.logs(pools.TWO_CHEAP, 150))
    quick = ["algorithm.rounds=2", "algorithm.groups=32", "algorithm.imitation=10"]
    assert main(["train", f"env={env.folder}", f"out={tmp_path}/run", "folds=2", *quick]) == 0
    own, episodes = results_in(tmp_path / "run")["recommended"], pl.read_ndjson(tmp_path / "run" / "episodes.jsonl")
    chosen = pl.col("cost_weight") == pl.col("fold").replace_strict(dict(enumerate(own["fold_weights"])))
    lines = episodes.filter(chosen, policy="learned")
    assert len(lines) == 150
    check_against_episodes(own, lines)
    assert Router.load(tmp_path / "run").recommended_weight == own["cost_weight"]
    assert capsys.readouterr().out.startswith(f"At cost_weight={own['cost_weight']:g}, ")


def test_the_command_serves_what_was_measured(tmp_path):
    (router := tmp_path / "my run").mkdir()
    results = {"recommended": {"cost_weight": 0.2, "is_default": False}, "decline": True}
    command = shlex.split(serve_command(results, router, load_environment("demo"), Path(tmp_path)))
    assert command == ["puppeteer", "serve", "router=my run", "env=demo", "cost_weight=0.2", "decline=true"]
