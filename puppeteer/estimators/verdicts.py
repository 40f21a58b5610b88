"""Fitting each checker's record: how much its approval, and its objection, tell of a draft."""

from dataclasses import replace

import numpy as np

from puppeteer.estimators.estimates import Readings
from puppeteer.estimators.linear import regress
from puppeteer.recording.replay import Recorded
from puppeteer.router.policy.estimates import Estimates, verdict_inputs
from puppeteer.router.workflows.pool.pool import Pool

_OVERLAPS = (0.0, 0.05, 0.1, 0.2, 0.35, 0.6)  # how far checkers repeat one another
_MOST_DRAFTS = 20_000


def verdict_rows(pool: Pool, recorded: Recorded) -> np.ndarray:
    """[steps + 1, checkers]: the row of each checker's verdict on a step, or -1."""
    agent, table = (
        recorded.steps["agent"].to_numpy(),
        np.full((len(recorded.steps) + 1, len(pool.checkers)), -1, np.int32),
    )
    for column, checker in enumerate(pool.checkers):
        rows = np.flatnonzero(agent == checker)[::-1]  # of several verdicts on one draft, the first is kept
        table[recorded.steps["read"].gather(rows).list.first().to_numpy(), column] = rows
    return table


def all_verdicts(pool: Pool, recorded: Recorded) -> np.ndarray:
    """[steps + 1, checkers], as a state holds them."""
    return (2 * np.append(recorded.steps["verdict"].to_numpy(), np.nan) - 1)[verdict_rows(pool, recorded)]


def fit_verdicts(
    pool: Pool, estimates: Estimates, recorded: Recorded, readings: Readings, train: np.ndarray
) -> Estimates:
    """An episode sees only some of a draft's verdicts, so the fit does too."""
    task, score = (recorded.steps[column].to_numpy() for column in ("task", "score"))
    drafts, rng = (
        np.flatnonzero(train[task] & recorded.steps["answer"].is_not_null().to_numpy()),
        np.random.default_rng(0),
    )
    rows = np.resize(rng.permutation(drafts), min(4 * len(drafts), _MOST_DRAFTS))
    verdicts = all_verdicts(pool, recorded)[rows]
    verdicts[rng.random(verdicts.shape) > rng.random((len(rows), 1))] = np.nan
    checkers, base = len(pool.checkers), readings.evidence[rows]

    def fitted(overlap: float) -> tuple[float, np.ndarray]:
        each = verdict_inputs(verdicts, overlap)  # [rows, 2, checkers]
        inputs = np.column_stack([each.reshape(len(rows), -1), each.sum(2), base, np.ones(len(rows))])
        # A checker starts from the record of them all. A task's drafts are far from independent evidence.
        scale = len(rows) / len(np.unique(task[rows]))
        weights = regress(inputs, score[rows], scale * np.array([*[0.5] * (2 * checkers), 0.05, 0.05, 0.05, 0.01]))
        logits = inputs @ weights
        own = weights[: 2 * checkers].reshape(2, checkers) + weights[2 * checkers : -2, None]
        return (score[rows] * logits - np.logaddexp(0, logits)).sum(), np.vstack([own, np.full(checkers, overlap)])

    return replace(estimates, verdicts=max(map(fitted, _OVERLAPS), key=lambda fit: fit[0])[1].astype(np.float32))
