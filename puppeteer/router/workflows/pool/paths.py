"""Parallel paths: an episode branches at its first call, each path goes on alone, and their answers vote."""

from collections.abc import Callable

import numpy as np

from .pool import Pool
from .state import agree

MAX_PATHS = 16


def branch(pool: Pool, mask: np.ndarray, paths: int, choose: Callable[[int, np.ndarray], np.ndarray]) -> np.ndarray:
    """[episodes, paths]: first actions. `choose(path, mask)` is never offered an agent that an earlier path took."""
    actions = []
    for path in range(paths):
        actions.append(choose(path, mask))
        mask = mask.copy()
        calling = np.flatnonzero(actions[-1] < len(pool.options))
        mask[calling, : len(pool.options)] &= pool.option_agent != pool.option_agent[actions[-1][calling], None]
        mask[:, -1] |= ~mask.any(1)
    return np.stack(actions, 1)


def winner(pool: Pool, signatures: np.ndarray) -> np.ndarray:
    """[episodes]: the path whose answer most paths share; the earliest on a tie. `signatures` is [episodes, paths]."""
    votes = agree(pool, signatures[:, :, None], signatures[:, None]).sum(2)
    fits = signatures & np.uint64(pool.checks_fit)  # an answer that fits its question comes first
    return (votes + signatures.shape[1] * fits).argmax(1)
