"""A judge's verdict, multiplied by a score that needs no model."""

import pytest

from puppeteer import PuppeteerError
from scripts.loopback import Loopback
from tests.live_envs import make_env, served, with_caller


def score(folder, times, answer, **grading):
    with Loopback("Score: 8") as server:
        grading |= {"grader": "judge", "judge": {"model": "m", "rubric": "Good", "times": times}}
        env = make_env(folder, served(server.url), grading=grading)
        (folder / "tasks.jsonl").write_text('{"question": "Write.", "gold": "dog, ball, park, run"}')
        return with_caller(
            env, lambda caller: caller.run(env.grader().scoring(env.tasks()[0], answer))
        ), server.requests


@pytest.mark.parametrize(("answer", "expected"), [("Dogs ran.", (0.4, 1)), ("Cats sat.", (0, 0))])
def test_coverage(tmp_path, answer, expected):
    assert score(tmp_path, "coverage", answer) == expected


@pytest.mark.parametrize(
    ("program", "runs"),
    [
        ("print('x' * 100_000)", True),
        ("input('Your move: ')", True),
        ("if __name__ == '__main__':\n    1 / 0", False),
        ("def broken(:", False),
        ("open(OUTSIDE, 'w')", False),
    ],
)
def test_a_program_must_run_in_the_sandbox(tmp_path, program, runs):
    program = program.replace("OUTSIDE", repr(str(tmp_path / "outside")))
    assert score(tmp_path, "runs", program, answers="code") == (0.8 * runs, runs)
    assert not (tmp_path / "outside").exists()


def test_only_code_is_run(tmp_path):
    with pytest.raises(PuppeteerError, match="add `answers: code`"):
        score(tmp_path, "runs", "")
