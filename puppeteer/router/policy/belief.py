"""How likely each answer so far is to be right, from who gave it, who gave another, and how their replies read.

The model is logistic and knows agents only by their skill, so a few hundred tasks are enough to fit it.
"""

import numpy as np

from ..workflows.pool.state import VOTE, Pool, State, agree
from .estimates import Estimates

FEATURES = 2 * len(VOTE) + 13


def agreement(pool: Pool, state: State) -> np.ndarray:
    """[episodes, steps, steps]: whether two steps gave the same answer."""
    return agree(pool, state.signature[:, :, None], state.signature[:, None])


def beliefs(pool: Pool, estimates: Estimates, state: State) -> np.ndarray:
    """[episodes, steps]: the logit that each step's answer is right; very low where a step has none."""
    features = answer_features(pool, state.vote, state.step, agreement(pool, state))
    return np.where(state.slot >= 0, np.tensordot(estimates.belief, features, 1), -50)


def answer_features(pool: Pool, vote: np.ndarray, replies: np.ndarray, agrees: np.ndarray) -> np.ndarray:
    """[FEATURES, episodes, steps], for each step's answer. Feature 0 is its number of votes.

    `vote` is [episodes, steps, VOTE], and `replies` counts each episode's steps, with or without an answer.
    """
    width, shape = len(VOTE), vote.shape[:2]
    out = np.empty((FEATURES, *shape), np.float32)
    sides = out[: 2 * width].reshape(2, width, *shape)  # the votes for it, and those against
    total = (np.ones(shape[1], np.float32) @ vote).T[:, :, None]
    sides[0] = (agrees.astype(np.float32) @ vote).transpose(2, 0, 1)
    np.subtract(total, sides[0], out=sides[1])
    votes, divisors = out[0], np.maximum(sides[:, :1], 1)
    rest = out[2 * width :]
    np.divide(sides[:, 1:4], divisors, out=rest[:6].reshape(2, 3, *shape))
    rest[6], rest[7], rest[8] = votes == 1, votes == 2, out[width] > 0
    rest[9] = np.vecdot(vote[:, :, 0], 1 / divisors[0, 0])[:, None]  # distinct answers
    rest[10] = replies[:, None] - total[0]  # replies with no answer
    rest[11] = vote[:, :, 3] if pool.tolerance else 0  # tells apart similar texts, which share their votes
    rest[12] = 1
    return out
