import numpy as np
import pytest

from puppeteer.evaluation.graph import agent_graph
from puppeteer.evaluation.measures import resampled_means, saving, with_interval
from puppeteer.evaluation.results import verdict


@pytest.mark.parametrize(("target", "expected"), [(0.85, 4), (0.9, 2.5), (0.5, 20), (0.95, 0)])
def test_saving_is_read_from_the_curve(target, expected):
    quality, cost = np.array([[0.9], [0.8], [0.6]]), np.array([[0.8], [0.2], [0.1]])
    assert saving(quality, cost, np.array([target]), np.array([2.0])) == pytest.approx([expected])


def test_intervals_have_the_textbook_width_and_are_paired():
    scores = (np.arange(2500) % 2).astype(float)
    means = resampled_means({"a": scores, "b": scores + 0.01})
    assert with_interval(means["a"]) == pytest.approx({"value": 0.5, "low": 0.4804, "high": 0.5196}, abs=0.002)
    assert with_interval(means["b"] - means["a"]) == pytest.approx(
        dict.fromkeys(["value", "low", "high"], 0.01), abs=1e-4
    )


@pytest.mark.parametrize(
    ("low", "high", "tasks", "result", "words"),
    [
        (0.1, 2, 500, "wins", "beats the best baseline, cascade"),
        (-0.1, 2, 500, "unproven", "not shown to beat"),
        (0, 0, 500, "unproven", "not shown to beat"),
        (-2, -0.1, 500, "loses", "loses to the best baseline, cascade, so use that"),
        (1, 2, 8, "unproven", "too few"),
    ],
)
def test_the_verdict_follows_the_interval(low, high, tasks, result, words):
    found = verdict("cascade", {"value": (low + high) / 2, "low": low, "high": high}, tasks)
    assert found["result"] == result
    assert words in found["text"]


def test_graph_density_and_cycles_worked_out_by_hand():
    graph = agent_graph(np.array([[[0, 1, 0, 0]], [[0, 1, 2, -1]], [[2, -1, -1, -1]], [[-1] * 4]]), ("a", "b", "c"))
    assert graph["density"] == pytest.approx((2 / 2 + 2 / 6) / 2)
    assert (graph["cycles"], graph["cycles_by_length"]) == (0.5, {"1": 0.25, "2": 0.25})
    assert {"from": "a", "to": "b", "per_episode": 0.5} in graph["edges"]
    assert [(edge["from"], edge["to"]) for edge in graph["closing_edges"]] == [("a", "a"), ("b", "a")]
    assert (graph["first"], graph["last"]) == ({"a": 0.5, "c": 0.25}, {"a": 0.25, "c": 0.5})
    assert graph["routes"][1:] == [{"calls": list(calls), "share": 0.25} for calls in ("abc", "c", "")]


def test_repeats_of_a_question_do_not_narrow_an_interval():
    scores = (np.arange(200) % 2).astype(float)
    repeated = resampled_means({"a": np.repeat(scores, 5)}, np.repeat(np.arange(200), 5))
    assert repeated["a"] == pytest.approx(resampled_means({"a": scores})["a"])
