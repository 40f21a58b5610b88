"""RouteLLM's GSM8K table, by 5-fold cross-validation."""

import json
from collections.abc import Iterator

import numpy as np

from puppeteer.evaluation.measures import RESAMPLES, with_interval
from puppeteer.rollout.prepare import fit_replay, question_hashes
from puppeteer.router.policy.estimates import sigmoid
from scripts.studies.bench import Bench, Row, resplit

NAME, FOLDS = "routellm-gsm8k", 5


def apgr(gain: np.ndarray, priority: np.ndarray) -> float:
    """The share of the strong model's total `gain` that is recovered, averaged over its share of calls from 0 to 1."""
    recovered = np.cumulative_sum(gain[np.argsort(-priority, stable=True)], include_initial=True) / gain.sum()
    return float(np.trapezoid(recovered) / len(gain))


def routellm(bench: Bench) -> Iterator[Row]:
    """Questions go to the strong model in order of the gain expected by estimates that were fitted on other folds."""
    run, whole = bench.run(NAME, 0, f"folds={FOLDS}"), bench.replay(NAME)
    tasks, (weak, strong) = np.arange(len(whole.recorded.tasks)), np.argsort(whole.estimates.skill)
    asked, read = np.zeros((2, len(tasks)))
    for fold in range(FOLDS):
        held_out = question_hashes(whole.recorded, tasks) % FOLDS == fold
        replay = fit_replay(whole.pool, resplit(whole.recorded, np.where(held_out, "test", "train")))
        chance, rows = sigmoid(replay.readings.prior), replay.first[:, :, 0]
        right = sigmoid(replay.readings.evidence[rows[:, weak]]) * (replay.signature[rows[:, weak]] != 0)
        asked[held_out], read[held_out] = (
            (chance[:, strong] - chance[:, weak])[held_out],
            (chance[:, strong] - right)[held_out],
        )
    gain, rng = replay.score[rows[:, strong]] - replay.score[rows[:, weak]], np.random.default_rng(0)
    random = [apgr(gain, rng.random(len(tasks))) for _ in range(RESAMPLES)]
    yield _row("APGR, random", [float(np.mean(random)), *random])
    samples = [tasks, *rng.integers(len(tasks), size=(RESAMPLES, len(tasks)))]
    for label, priority in (("APGR, from the question alone", asked), ("APGR, after reading the weak reply", read)):
        yield _row(label, [apgr(gain[sample], priority[sample]) for sample in samples])
    verdict = json.loads((run / "eval.json").read_text())["verdict"]
    yield {
        "measure": f"The router's lead in utility over {verdict['against']}",
        "value (95%)": "{value:+.2f} ({low:+.2f}, {high:+.2f})".format(**verdict["lead"]),
    }


def _row(label: str, samples: list[float]) -> Row:
    return {
        "measure": label,
        "value (95%)": "{value:.3f} ({low:.3f}, {high:.3f})".format(**with_interval(np.array(samples))),
    }
