import polars as pl
import pytest

from puppeteer.recording.headroom import measure_headroom
from puppeteer.recording.replay import STEP_SCHEMA, Recorded


def recorded(scores, costs, splits=None, covered=True, critiques=()):
    """scores: [tasks, agents]. A critique is (task, the row that it read, its score), and costs 1."""
    rows = [(t, a, 0, [], "", "x", score, costs[a]) for t, row in enumerate(scores) for a, score in enumerate(row)]
    rows += [(task, len(costs), 0, [read], "", "x", score, 1) for task, read, score in critiques]
    tasks = pl.DataFrame({"split": splits or ["train"] * len(scores)}).with_columns(covered=covered)
    return Recorded(tasks, pl.DataFrame(rows, STEP_SCHEMA, orient="row"), (), None)


def test_figures_worked_out_by_hand():
    scores = [[1, 1, 1], [1, 0, 0], [1, 0, 0], [0, 1, 1], [0, 0, 1]]
    headroom = measure_headroom(recorded(scores, [10, 1, 2], ["train"] * 3 + ["validation", "test"]))
    assert (headroom.tasks, headroom.best, headroom.gain) == (4, 0, 0.25)
    assert headroom.gain_margin == pytest.approx(1.96 * 0.5 / 2)
    assert headroom.saving == pytest.approx(1 - (1 + 10 + 10 + 1) / 40)
    assert [(a, own.score, own.adds) for a, own in headroom.agents.items()] == [(1, 0.5, 2), (2, 0.5, 0), (0, 0.75, 2)]


def test_a_critic_is_charged_for_its_draft_and_cannot_be_the_best_agent():
    headroom = measure_headroom(recorded([[0], [1]], [5], critiques=[(0, 0, 1), (1, 1, 1)]))
    assert (headroom.best, headroom.gain, headroom.saving) == (0, 0.5, 0)
    assert [(a, own.adds) for a, own in headroom.agents.items()] == [(0, 1), (1, 1)]


def test_tasks_that_lack_a_step_give_no_figures():
    assert measure_headroom(recorded([[1], [0]], [1], covered=False)) is None
