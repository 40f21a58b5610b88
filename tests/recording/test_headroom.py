import numpy as np
import polars as pl
import pytest

from puppeteer.recording.headroom import measure_headroom, share
from puppeteer.recording.replay import STEP_SCHEMA, Recorded


def steps(rows):
    return pl.DataFrame([(*row, None, None, None, None) for row in rows], STEP_SCHEMA, orient="row")


def recorded(scores, costs, splits=None, covered=True, critiques=()):
    """scores: [tasks, agents]. A critique is (task, the row that it read, its score), and costs 1."""
    rows = [(t, a, 0, [], "", "x", score, costs[a]) for t, row in enumerate(scores) for a, score in enumerate(row)]
    rows += [(task, len(costs), 0, [read], "", "x", score, 1) for task, read, score in critiques]
    tasks = pl.DataFrame({"split": splits or ["train"] * len(scores)}).with_columns(covered=covered)
    return Recorded(tasks, steps(rows), (), None)


def test_figures_worked_out_by_hand():
    scores = [[1, 1, 1], [1, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1]]
    headroom = measure_headroom(recorded(scores, [10, 1, 2], ["train"] * 3 + ["validation", "test"]))
    assert (headroom.tasks, headroom.best, headroom.gain.value) == (4, 0, 0.25)
    assert headroom.gain.low == pytest.approx(1 - 0.975 ** (1 / 4))
    assert headroom.saving.value == pytest.approx(1 - (1 + 10 + 10 + 1) / 40)
    assert [(a, own.score.value, own.adds) for a, own in headroom.agents.items()] == [
        (1, 0.5, 2),
        (2, 0.5, 0),
        (0, 0.75, 2),
    ]


def test_a_critic_is_charged_for_its_draft_and_cannot_be_the_best_agent():
    headroom = measure_headroom(recorded([[0], [1]], [5], critiques=[(0, 0, 1), (1, 1, 1)]))
    assert (headroom.best, headroom.gain.value, headroom.saving.value) == (0, 0.5, 0)
    assert [(a, own.adds) for a, own in headroom.agents.items()] == [(0, 1), (1, 1)]


def test_tasks_that_lack_a_step_give_no_figures():
    assert measure_headroom(recorded([[1], [0]], [1], covered=False)) is None


def test_seeing_nothing_in_a_pilot_does_not_rule_it_out():
    assert share(0, 70) == pytest.approx((0, 0, 1 - 0.025 ** (1 / 70)))


def pilots(scores_of, costs, count=20):
    """Simulated pilots of 70 tasks. `scores_of` makes a task's scores from two numbers drawn evenly from 0 to 1."""
    draws = np.random.default_rng(0).random((count, 70, 2))
    return [measure_headroom(recorded([[float(s) for s in scores_of(*task)] for task in d], costs)) for d in draws]


def test_agents_with_different_mistakes_have_headroom_and_the_interval_holds_the_truth():
    found = pilots(lambda x, y: (x < 0.7, y < 0.5), [1, 1])
    assert sum(one.verdict == "has" for one in found) >= 19
    assert sum(one.gain.low <= 0.3 * 0.5 <= one.gain.high for one in found) >= 18
    assert not any(own.idle for one in found for own in one.agents.values())


@pytest.mark.parametrize(
    ("scores_of", "costs"),
    [
        (lambda x, _: (x < 0.7, x < 0.7), [1, 1]),
        (lambda x, _: (x < 0.7, x < 0.5), [1, 3]),
        (lambda x, _: (x < 0.6, 0), [1, 0.01]),
    ],
    ids=["a copy", "worse and dearer", "cheap and always wrong"],
)
def test_an_agent_that_cannot_help_gives_no_headroom_and_is_named(scores_of, costs):
    for one in pilots(scores_of, costs, 5):
        assert (one.verdict, [agent for agent, own in one.agents.items() if own.idle]) == ("shows no useful", [1])


def test_a_slight_gain_is_not_called_headroom():
    assert sum(one.verdict == "has" for one in pilots(lambda x, y: (x < 0.9, y < 0.1), [1, 1])) == 0


def test_an_agent_with_lucky_hits_is_named_as_behind_a_cheaper_one():
    assert all(one.agents[1].behind == 0 for one in pilots(lambda x, y: (x < 0.8, y < 0.3), [1, 2], 5))


def test_a_guesser_among_options_is_no_headroom():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(20):
        gold, guess = rng.choice(list("ABCD"), (2, 70)).tolist()
        good = [right if rng.random() < 0.7 else "E" for right in gold]
        rows = [
            (task, agent, 0, [], "", answers[task], float(answers[task] == gold[task]), cost)
            for task in range(70)
            for agent, (answers, cost) in enumerate([(good, 1), (guess, 0.01)])
        ]
        tasks = pl.DataFrame({"split": ["train"] * 70, "covered": True})
        headroom = measure_headroom(Recorded(tasks, steps(rows), (), "choice"))
        verdicts.append((headroom.verdict, headroom.agents[1].guesses))
    assert verdicts.count(("shows no useful", True)) >= 18
