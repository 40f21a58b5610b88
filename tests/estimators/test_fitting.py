import numpy as np
import polars as pl
import pytest
from scipy import sparse
from scipy.special import expit

from puppeteer import PuppeteerError
from puppeteer.estimators.estimates import readings_of
from puppeteer.estimators.linear import FOLDS, cross_fitted_ridge, regress
from tests import pools


def test_ridge_predictions_are_those_of_exact_fits_on_the_other_folds():
    rng = np.random.default_rng(0)
    words, targets, fold = rng.random((50, 8)), rng.normal(size=(50, 1)), np.arange(50) % FOLDS
    _, held_out = cross_fitted_ridge(sparse.csr_array(words), targets, np.ones((50, 1), bool), fold, 2.0)
    rest = words[fold != 1]
    exact = np.linalg.solve(rest.T @ rest + 2 * np.eye(8), rest.T @ targets[fold != 1])
    assert held_out[fold == 1] == pytest.approx(words[fold == 1] @ exact, abs=1e-4)


def test_logistic_regression_recovers_its_weights_even_from_a_bad_start():
    inputs = np.column_stack([np.linspace(-2, 2, 200), np.ones(200)])
    fitted = regress(inputs, expit(inputs @ [1.5, -0.5]), np.full(2, 1e-6), offset=9)
    assert fitted == pytest.approx([1.5, -9.5], abs=1e-3)


def test_words_that_only_name_a_task_teach_nothing(two_cheap):
    """Each question and each answer is unique, so a model that had seen a task would know its score."""
    steps = two_cheap.recorded.steps.with_row_index().filter(pl.col("task").is_in(two_cheap.tasks("train")), agent=0)
    rows = steps["index"].to_numpy()
    assert abs(np.corrcoef(two_cheap.readings.evidence[rows], two_cheap.score[rows])[0, 1]) < 0.2


def test_held_out_tasks_read_as_they_will_in_use(two_cheap):
    again, tasks = readings_of(two_cheap.estimates, two_cheap.recorded, ["test"]), two_cheap.tasks("test")
    rows = two_cheap.first[tasks, :, 0]
    assert again.prior[tasks] == pytest.approx(two_cheap.readings.prior[tasks], abs=1e-5)
    assert again.evidence[rows] == pytest.approx(two_cheap.readings.evidence[rows], abs=1e-5)
    assert np.isnan(again.evidence[two_cheap.first[two_cheap.tasks("train"), :, 0]]).all()


def test_costs_are_in_units_of_the_most_accurate_agent_and_follow_the_question(tmp_path):
    calls = pools.logs(
        {"best": (4, 0.9), "free": (0, 0.5), "dearer": (8, 0.6)},
        question=lambda n: f"{n} " + "word " * (9 + n % 2 * 90),
    )
    long = pl.col("question").str.len_chars() > 99
    replay = pools.replay_of(pools.imported(tmp_path, calls.with_columns(pl.col("cost") * (0.5 + long))))
    assert replay.pool.cost_unit == pytest.approx(4, rel=0.1)
    for alike in (slice(0, None, 2), slice(1, None, 2)):
        paid = replay.cost[replay.first[alike, :, 0]]
        assert replay.readings.cost[alike].mean(0) == pytest.approx(paid.mean(0), rel=0.12)


def test_a_hedging_reply_is_doubted(tmp_path):
    calls = pools.logs({"a": (1, 0.6), "b": (1, 0.6)})
    wrong = ~pl.col("response").str.contains(pl.col("gold"))
    opening = pl.when(wrong).then(pl.lit("Perhaps. ")).otherwise(pl.lit("Clearly. "))
    replay = pools.replay_of(pools.imported(tmp_path, calls.with_columns(response=opening + pl.col("response"))))
    rows = replay.first[replay.tasks("test"), :, 0]
    assert ((replay.readings.evidence[rows] > 0) == (replay.score[rows] == 1)).all()


def test_an_agent_without_training_calls_is_named(tmp_path):
    calls = pools.logs(pools.TWO_CHEAP, 20).with_columns(split=pl.lit("train"))
    late = pools.logs({"late": (1, 1)}, 1, question=lambda _: "?").with_columns(
        task_id=pl.lit("x"), split=pl.lit("test")
    )
    with pytest.raises(PuppeteerError, match="no training task has a recorded call by late"):
        pools.replay_of(pools.imported(tmp_path, pl.concat([calls, late])))


def test_hindsight_softens_a_wrong_gold_label_and_leaves_held_out_scores_alone(tmp_path):
    calls = pools.logs(dict.fromkeys("abcd", (1, 0.8)))
    mislabelled = pl.col("task_id").str.ends_with("00") | pl.col("task_id").str.ends_with("50")
    calls = calls.with_columns(gold=pl.when(mislabelled).then(pl.lit("1")).otherwise("gold"))
    replay = pools.replay_of(pools.imported(tmp_path, calls))
    rows = replay.first[replay.tasks("train"), :, 0]
    votes = (replay.signature[rows][:, :, None] == replay.signature[rows][:, None]).sum(2)
    outvoting, outvoted = (
        rows[(votes >= 3) & (replay.score[rows] == 0)],
        rows[(votes == 1) & (votes.max(1) > 1)[:, None]],
    )
    assert len(outvoting) and (replay.training_score[outvoting] > 0.6).all()
    assert (replay.training_score[outvoted] < 0.1).all()
    assert replay.training_score[rows].mean(0) == pytest.approx(replay.score[rows].mean(0), abs=0.01)
    held_out = replay.first[replay.tasks("validation", "test"), :, 0]
    assert (replay.training_score[held_out] == replay.score[held_out]).all()


def test_a_question_logged_under_several_ids_does_not_give_itself_away(tmp_path):
    calls = pools.logs({"a": (1, 0.5), "b": (1, 0.5)})
    thrice = pl.concat(calls.with_columns(pl.col("task_id") + suffix) for suffix in "xyz")
    replay = pools.replay_of(pools.imported(tmp_path, thrice))
    tasks = replay.tasks("train")
    rows = replay.first[tasks, 0, 0]
    for estimate in (replay.readings.prior[tasks, 0], replay.readings.evidence[rows]):
        assert np.corrcoef(estimate, replay.score[rows])[0, 1] < 0.3


def test_a_pool_that_is_never_right_is_pointed_out(tmp_path, caplog):
    env = pools.imported(tmp_path, pools.logs({"left": (1, 0), "right": (2, 0)}, 50))
    pools.replay_of(env)
    assert "Every reply to a training task scores 0" in caplog.text
