"""How likely each answer so far is to be right: from who gave it, who gave another, and what the checkers said.

The model is logistic and knows agents only by their skill, so a few hundred tasks are enough to fit it.
"""

import numpy as np

from ..workflows.pool.pool import Pool
from ..workflows.pool.state import VOTE, State, agree
from .estimates import Estimates

_PLAIN, _CHECKED = 2 * len(VOTE) + 13, 8  # features
_NO_ANSWER = -50


def feature_count(pool: Pool) -> int:
    return _PLAIN + _CHECKED * bool(pool.checkers)


def agreement(pool: Pool, state: State) -> np.ndarray:
    """[episodes, steps, steps]: whether two steps gave the same answer."""
    return agree(pool, state.signature[:, :, None], state.signature[:, None])


def beliefs(pool: Pool, estimates: Estimates, state: State, agrees: np.ndarray | None = None) -> np.ndarray:
    """[episodes, steps]: the logit that each step's answer is right; very low where a step has none."""
    if pool.checkers:  # which are aimed by it, so it has been worked out
        return np.where(state.slot >= 0, state.belief, _NO_ANSWER)
    return compute_beliefs(pool, estimates, state, agreement(pool, state) if agrees is None else agrees)


def compute_beliefs(pool: Pool, estimates: Estimates, state: State, agrees: np.ndarray) -> np.ndarray:
    features = answer_features(pool, state.vote, state.step, agrees, estimates.support(state.verdict))
    logits = (estimates.belief @ features.reshape(len(features), -1)).reshape(state.slot.shape)
    return np.where(state.slot >= 0, logits, _NO_ANSWER)


def answer_features(
    pool: Pool, vote: np.ndarray, replies: np.ndarray, agrees: np.ndarray, support: np.ndarray | None = None
) -> np.ndarray:
    """[features, episodes, steps], for each step's answer.

    `vote` is [episodes, steps, VOTE], and `replies` counts each episode's steps, with or without an answer. In a pool
    with checkers, `support` [episodes, steps] is what their verdicts add to the logit of each draft.
    """
    width, shape = len(VOTE), vote.shape[:2]
    out, same = np.empty((feature_count(pool), *shape), np.float32), agrees.astype(np.float32)
    sides = out[: 2 * width].reshape(2, width, *shape)  # the votes for it, and those against
    total = (np.ones(shape[1], np.float32) @ vote).T[:, :, None]
    sides[0] = (same @ vote).transpose(2, 0, 1)
    np.subtract(total, sides[0], out=sides[1])
    votes, divisors = out[0], np.maximum(sides[:, :1], 1)
    rest = out[2 * width : _PLAIN]
    np.divide(sides[:, 1:4], divisors, out=rest[:6].reshape(2, 3, *shape))
    rest[6], rest[7], rest[8] = votes == 1, votes == 2, out[width] > 0
    rest[9] = np.vecdot(vote[:, :, 0], 1 / divisors[0, 0])[:, None]  # distinct answers
    rest[10] = replies[:, None] - total[0]  # replies with no answer
    rest[11] = vote[:, :, 3] if pool.tolerance else 0  # tells apart similar texts, which share their votes
    rest[12] = 1
    if pool.checkers and support is not None:
        # Drafts are summed by their odds too, so that one which passed counts for more than many that failed.
        own = np.stack([support, np.exp(support) * vote[:, :, 0]], 2)
        backing = (same @ own).transpose(2, 0, 1)
        against = own.sum(1).T[:, :, None] - backing
        out[_PLAIN:] = (
            backing[0] / np.sqrt(divisors[0, 0]),
            backing[0] / divisors[0, 0],
            np.log(backing[1] + 1e-2),
            against[0] / np.sqrt(divisors[1, 0]),
            against[0] / divisors[1, 0],
            np.log(np.maximum(against[1], 0) + 0.3),
            np.log(divisors[0, 0]),
            np.log1p(sides[1, 0]),
        )
    return out
