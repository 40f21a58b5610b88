import json
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from puppeteer import PuppeteerError
from puppeteer.cli.main import main
from puppeteer.evaluation.evaluate import evaluate
from puppeteer.evaluation.settings import EvalSettings
from tests import pools

ONE_WEIGHT = EvalSettings(cost_weights=(0.1,))


def on(router, folder, calls):
    return evaluate(router, pools.imported(folder / "env", calls), folder / "out", eval=ONE_WEIGHT)


def test_the_figures_can_be_worked_out_again_from_the_episodes(router, two_cheap_env, two_cheap, tmp_path, capsys):
    router.save(tmp_path / "router")
    assert main(["eval", f"router={tmp_path}", f"env={two_cheap_env.folder}", f"out={tmp_path}"]) == 0
    results, episodes = json.loads((tmp_path / "eval.json").read_text()), pl.read_ndjson(tmp_path / "episodes.jsonl")
    assert results["verdict"]["text"] in capsys.readouterr().out
    assert set(results["policies"]) == {
        *("learned", "cascade", "best single", "majority vote", "one-shot", "random", "oracle"),
        *("threshold cascade", "untrained network"),
        *(f"single:{agent}" for agent in pools.TWO_CHEAP),
    }
    assert [name for name, policy in results["policies"].items() if not policy["reachable"]] == ["oracle"]
    for name, policy in results["policies"].items():
        lines = episodes.filter(pl.col("cost_weight").is_in(results["cost_weights"]), policy=name)
        assert len(lines) == 4 * len(two_cheap.tasks("test"))
        utility = 100 * (lines["score"] - lines["cost_weight"] * lines["cost"] / results["cost_unit"]).mean()
        assert policy["utility"]["value"] == pytest.approx(utility)
    for line in episodes.iter_rows(named=True):
        assert line["cost"] == pytest.approx(sum(pools.TWO_CHEAP[agent][0] for agent in line["calls"]))
        assert line["answered_by"] in (line["calls"] if line["answer"] else [None])
    assert results["reference"] == {"agent": "dear", "quality": 1, "cost": 1}
    assert results["policies"]["cascade"]["saving"]["value"] == pytest.approx(1 / 0.4, rel=0.2)
    assert results["policies"]["single:left"]["saving"] is None


def test_a_bad_router_is_told_that_it_loses(router, two_cheap_env, tmp_path):
    idle = {name: np.zeros_like(weights) for name, weights in router.network.items()}
    idle["preference_bias"][-1] = 1
    results = evaluate(
        replace(router, network=idle), two_cheap_env, tmp_path, eval={"cost_weights": [0.1], "decline": True}
    )
    assert (results["verdict"]["result"], results["verdict"]["against"]) == ("loses", "cascade")
    assert "loses to the best baseline" in (tmp_path / "report.html").read_text()


def test_agents_in_another_order_give_the_same_result(router, two_cheap_env, tmp_path):
    reordered = on(router, tmp_path, pools.logs(pools.TWO_CHEAP, 1000).sort("agent", maintain_order=True))
    original = evaluate(router, two_cheap_env, tmp_path / "original", eval=ONE_WEIGHT)
    assert reordered["policies"]["learned"] == original["policies"]["learned"]


def test_new_prices_reach_the_router(router, tmp_path):
    results = on(router, tmp_path, pools.logs({"left": (0.4, 0.8), "right": (0.4, 0.8), "dear": (0.05, 1)}, 300))
    assert results["policies"]["learned"]["cost"]["value"] == pytest.approx(0.05)


def test_tasks_that_the_router_was_trained_on_are_left_out(router, two_cheap, tmp_path):
    split = pl.when(pl.col("task_id").str.len_chars() < 3).then(pl.lit("train")).otherwise(pl.lit("test"))
    tasks = on(router, tmp_path, pools.logs(pools.TWO_CHEAP, 1000).with_columns(split=split))["tasks"]
    seen = (two_cheap.tasks("train") >= 10).sum()
    assert (tasks["left_out"]["trained on"], tasks["compared"]) == (seen, 990 - seen)


def test_a_mismatched_or_missing_router_is_an_error(router, tmp_path, capsys):
    with pytest.raises(PuppeteerError, match="trained for the agents left, right, dear, but env has left, other"):
        on(router, tmp_path, pools.logs({"left": (1, 1), "other": (1, 1)}, 30))
    assert main(["eval", f"router={tmp_path}", f"env={tmp_path / 'env'}", f"out={tmp_path / 'out'}"]) == 1
    assert "there is no router in" in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_another_routers_run_folder_is_not_written_into(router, two_cheap_env, tmp_path, capsys):
    router.save(tmp_path / "a" / "router")
    pools.with_pool(router, paths=2).save(tmp_path / "b" / "router")
    assert main(["eval", f"router={tmp_path / 'a'}", f"env={two_cheap_env.folder}", f"out={tmp_path / 'b'}"]) == 1
    assert "the run folder of another router" in capsys.readouterr().err
    assert not (tmp_path / "b" / "eval.json").exists()


def trained_and_evaluated(folder, calls, settings=ONE_WEIGHT):
    env = pools.imported(folder, calls)
    return evaluate(pools.trained(pools.replay_of(env)), env, folder, eval=settings)


def test_logs_of_escalated_failures_are_not_trusted_but_random_gaps_are(tmp_path):
    calls = pools.logs({"small": (0.05, 0.8), "large": (1, 0.9)})
    failed = (~pl.col("response").str.contains(pl.col("gold"))).first().over("task_id")
    kept = (pl.col("agent") == "small") | pl.col("task_id").str.contains("[05]$")
    escalated = trained_and_evaluated(tmp_path / "escalated", calls.filter(kept | failed))["verdict"]
    assert (escalated["result"], "no fair sample, since small scores" in escalated["text"]) == ("unproven", True)
    assert "No. These figures cannot be trusted." in (tmp_path / "escalated" / "report.html").read_text()
    assert "fair sample" not in trained_and_evaluated(tmp_path / "random", calls.filter(kept))["verdict"]["text"]


def test_a_router_cannot_win_just_by_declining_to_answer(tmp_path):
    results = trained_and_evaluated(tmp_path, pools.logs({"a": (1, 0.06), "b": (1, 0.08)}), EvalSettings(decline=True))
    assert (results["verdict"]["against"], results["verdict"]["result"] != "wins") == ("cascade or no call", True)


def test_an_agent_that_was_free_is_no_longer_taken_to_be(tmp_path):
    was = pools.replay_of(pools.imported(tmp_path / "was", pools.logs({"free": (0, 0.9), "paid": (1, 0.93)}, 1500)))
    results = on(pools.trained(was), tmp_path, pools.logs({"free": (30, 0.9), "paid": (1, 0.93)}, 300))
    assert results["policies"]["learned"]["cost"]["value"] < 2
