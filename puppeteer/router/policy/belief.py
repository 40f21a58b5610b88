"""How likely each answer so far is to be right: from who gave it, who gave another, and what the checkers said.

The model is logistic and knows agents only by their skill, so a few hundred tasks are enough to fit it.
The votes may be a torch tensor; see arrays.py.
"""

import numpy as np

from ..workflows.pool.pool import Pool
from ..workflows.pool.state import VOTE, State, agree
from .arrays import like, namespace, stacked, where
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
        return where(state.slot >= 0, state.belief, _NO_ANSWER)
    return compute_beliefs(pool, estimates, state, agreement(pool, state) if agrees is None else agrees)


def compute_beliefs(pool: Pool, estimates: Estimates, state: State, agrees: np.ndarray) -> np.ndarray:
    features = answer_features(pool, state.vote, state.step, agrees, estimates.support(state.verdict))
    logits = (like(features, estimates.belief) @ features.reshape(len(features), -1)).reshape(state.slot.shape)
    return where(state.slot >= 0, logits, _NO_ANSWER)


def answer_features(
    pool: Pool, vote: np.ndarray, replies: np.ndarray, agrees: np.ndarray, support: np.ndarray | None = None
) -> np.ndarray:
    """[features, episodes, steps], for each step's answer.

    `vote` is [episodes, steps, VOTE], and `replies` counts each episode's steps, with or without an answer. In a pool
    with checkers, `support` [episodes, steps] is what their verdicts add to the logit of each draft.
    """
    xp, width, shape = namespace(vote), len(VOTE), vote.shape[:2]
    same, out = like(vote, agrees), xp.empty((feature_count(pool), *shape), dtype=xp.float32)
    sides = xp.empty((2, width, *shape), dtype=xp.float32)  # the votes for it, and those against
    total = (xp.ones(shape[1], dtype=xp.float32) @ vote).T[:, :, None]
    sides[0] = (same @ vote).swapaxes(1, 2).swapaxes(0, 1)
    sides[1] = total - sides[0]
    votes, divisors = sides[0, 0], sides[:, :1].clip(1)
    out[: 2 * width] = sides.reshape(2 * width, *shape)
    rest = out[2 * width : _PLAIN]
    rest[:6] = (sides[:, 1:4] / divisors).reshape(6, *shape)
    rest[6], rest[7], rest[8] = votes == 1, votes == 2, sides[1, 0] > 0
    rest[9] = (vote[:, :, 0] / divisors[0, 0]).sum(1)[:, None]  # distinct answers
    rest[10] = like(vote, replies)[:, None] - total[0]  # replies with no answer
    rest[11] = vote[:, :, 3] if pool.tolerance else 0  # tells apart similar texts, which share their votes
    rest[12] = 1
    if pool.checkers and support is not None:
        # Drafts are summed by their odds too, so that one which passed counts for more than many that failed.
        own = xp.stack([like(vote, support), like(vote, np.exp(support)) * vote[:, :, 0]], 2)
        backing = (same @ own).swapaxes(1, 2).swapaxes(0, 1)
        against = own.sum(1).T[:, :, None] - backing
        checked = (
            backing[0] / xp.sqrt(divisors[0, 0]),
            backing[0] / divisors[0, 0],
            xp.log(backing[1] + 1e-2),
            against[0] / xp.sqrt(divisors[1, 0]),
            against[0] / divisors[1, 0],
            xp.log(against[1].clip(0) + 0.3),
            xp.log(divisors[0, 0]),
            xp.log1p(sides[1, 0]),
        )
        out[_PLAIN:] = stacked(vote, checked)
    return out
