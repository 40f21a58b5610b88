"""A steadier reward for training: an answer's score, mixed with its chance of being right given all recorded replies.

A wrong gold label, or a lucky guess, would otherwise teach the policy a rule that holds on that one task. The chance
rests on more than any episode sees, and is fitted to the scores agent by agent, so the best policy hardly moves.
"""

import numpy as np
from scipy.special import expit

from puppeteer.estimators.estimates import Readings
from puppeteer.estimators.linear import regress
from puppeteer.estimators.verdicts import all_verdicts
from puppeteer.recording.replay import Recorded
from puppeteer.router.policy.belief import answer_features
from puppeteer.router.policy.estimates import Estimates
from puppeteer.router.workflows.pool.pool import Pool
from puppeteer.router.workflows.pool.state import agree

SHARE = 0.75  # of the reward that comes from the chance
_FITTED_TASKS = 8000
_CELLS = 2**21  # pairs of steps that are compared at once
_MAX_STEPS = 512  # a task's further steps keep their plain scores


def in_hindsight(
    pool: Pool, estimates: Estimates, recorded: Recorded, readings: Readings, signature: np.ndarray
) -> np.ndarray:
    """[steps]. Only the steps of training tasks are looked at, or changed. `signature` has a 0 at its end."""
    task, agent, score = (recorded.steps[column].to_numpy() for column in ("task", "agent", "score"))
    rows = np.flatnonzero((recorded.tasks["split"] == "train").to_numpy()[task] & np.isin(agent, pool.answerers))
    support = estimates.support(all_verdicts(pool, recorded))
    rows = rows[np.argsort(task[rows], stable=True)]
    _, starts, counts = np.unique(task[rows], return_index=True, return_counts=True)
    places = np.arange(min(counts.max(), _MAX_STEPS))
    table = np.where(places < counts[:, None], rows[np.minimum(starts[:, None] + places, len(rows) - 1)], -1)
    table = np.random.default_rng(0).permutation(table)  # [tasks, steps]

    def tallied(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each step with an answer: its row, its features, and whether it is the first with that answer."""
        who, signed = agent[steps], signature[steps]
        answered, agrees = signed != 0, agree(pool, signed[:, :, None], signed[:, None])
        prior, reader = readings.prior[task[steps], who], pool.readers[who]
        vote = np.stack([answered, estimates.skill[who], prior, readings.evidence[steps], reader, 0 * reader], 2)
        tally = answer_features(
            pool,
            (vote * answered[:, :, None]).astype(np.float32),
            (steps >= 0).sum(1),
            agrees,
            None if support is None else support[steps],
        )
        backers = agrees.astype(np.float32) @ np.eye(len(pool.agents), dtype=np.float32)[who]
        first = agrees.argmax(2) == places
        return steps[answered], np.hstack([tally[:, answered].T, backers[answered]]), first[answered]

    size = max(min(_CELLS // len(places) ** 2, _FITTED_TASKS), 1)
    chunks = [table[start : start + size] for start in range(0, len(table), size)]
    fitted, features, first = map(np.concatenate, zip(*map(tallied, chunks[: _FITTED_TASKS // size]), strict=True))
    penalty = np.ones(features.shape[1])
    penalty[-len(pool.agents) :] = 10
    weights = regress(features[first], score[fitted[first]], penalty)
    merit = score.copy()
    for steps, features, _ in map(tallied, chunks):
        merit[steps] += SHARE * (expit(features @ weights) - score[steps])
    return merit
