"""Equal values give equal routers: what training reads of a log does not depend on how its numbers are spelled."""

import polars as pl
import pytest

from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import import_calls
from puppeteer.recording.replay import read_recorded


def imported(folder, spelling, grader=None):
    rows = [
        {
            "question": f"What is {task} plus {task}?",
            "agent": agent,
            "response": f"It comes to {2 * task + error}.",
            "answer": spelling.format(2 * task + error),
            "score": 1 - error,
            "cost": 1,
        }
        for task in range(60)
        for agent, error in (("small", task % 2), ("large", 0))
    ]
    import_calls(pl.DataFrame(rows), folder, grader)
    return load_environment(folder)


@pytest.mark.parametrize("grader", [None, "exact", "math"])
def test_a_log_that_pandas_wrote_gives_the_same_steps(tmp_path, grader):
    plain, floats = imported(tmp_path / "a", "{}", grader), imported(tmp_path / "b", "{:.1f}", grader)
    assert read_recorded(floats).steps.equals(read_recorded(plain).steps)


def test_so_does_one_that_was_stored_with_that_spelling(tmp_path):
    env = imported(tmp_path / "a", "{}")
    steps, path = read_recorded(env).steps, env.folder / env.spec.outcomes.path
    stored = pl.read_parquet(path).with_columns(pl.col("answer") + ".0")
    stored.write_parquet(path, metadata={"puppeteer_format": pl.read_parquet_metadata(path)["puppeteer_format"]})
    assert read_recorded(env).steps.equals(steps)
