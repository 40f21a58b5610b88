"""How likely each answer so far is to be right, from who gave it, who gave another, and how their replies read.

The model is logistic and knows agents only by their skill, so a few hundred tasks are enough to fit it.
"""

import numpy as np

from .pool import VOTE, Pool, State, agree

FEATURES = 2 * len(VOTE) + 13


def agreement(pool: Pool, state: State) -> np.ndarray:
    """[episodes, steps, steps]: whether two steps gave the same answer."""
    return agree(pool, state.signature[:, :, None], state.signature[:, None])


def answer_features(pool: Pool, state: State, agrees: np.ndarray) -> np.ndarray:
    """[FEATURES, episodes, steps], for each step's answer. Feature 0 is its number of votes."""
    width = len(VOTE)
    out = np.empty((FEATURES, *state.slot.shape), np.float32)
    sides = out[: 2 * width].reshape(2, width, *state.slot.shape)  # the votes for it, and those against
    total = np.einsum("esv->ve", state.vote)[:, :, None]
    sides[0] = (agrees.astype(np.float32) @ state.vote).transpose(2, 0, 1)
    sides[1] = total - sides[0]
    votes, against = counts = sides[:, 0]
    rest = out[2 * width :]
    rest[:6] = (sides[:, 1:4] / np.maximum(counts, 1)[:, None]).reshape(6, *votes.shape)
    rest[6], rest[7], rest[8] = votes == 1, votes == 2, against > 0
    rest[9] = np.einsum("es->e", state.vote[:, :, 0] / np.maximum(votes, 1))[:, None]  # distinct answers
    rest[10] = state.step[:, None] - total[0]  # replies with no answer
    rest[11] = state.vote[:, :, 3] if pool.tolerance else 0  # tells apart similar texts, which share their votes
    rest[12] = 1
    return out
