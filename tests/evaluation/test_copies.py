import numpy as np
import polars as pl

from puppeteer.evaluation.evaluate import evaluate
from puppeteer.evaluation.settings import EvalSettings
from tests import pools

WORDINGS = ("What is {}?", "what is {}", "WHAT IS {}!", "Please, what is {}?", "So what is {}.", "What exactly is {}?")


def noise_with_copies(questions=150):
    """Questions and answers are random, and so is which agent is right. Only a question's copies give its answer."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(questions):
        topic = "".join(rng.choice(list("bcdfgklmnprst"), 12))
        answers = rng.integers(100_000, 999_999, 2)
        rows += [
            (wording.format(topic), agent, f"It is {answer}.", str(answers[0]), 1.0)
            for wording in WORDINGS
            for agent, answer in zip("ab", rng.permutation(answers), strict=True)
        ]
    return pl.DataFrame(rows, ["question", "agent", "response", "gold", "cost"], orient="row")


def test_pure_noise_with_copies_does_not_win(tmp_path):
    env = pools.imported(tmp_path / "env", noise_with_copies())
    results = evaluate(pools.trained(pools.replay_of(env)), env, tmp_path, eval=EvalSettings(cost_weights=(0.1,)))
    assert results["verdict"]["result"] != "wins"
    assert results["policies"]["learned"]["quality"]["value"] < 0.7
