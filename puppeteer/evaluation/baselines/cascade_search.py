"""The exact search for the best cascade of agents that read the task alone.

It covers every single agent, every order of 3 that stops once 2 agree, and every order of 4 that stops once 2, or 3,
agree. A cascade always returns the answer of the last agent that it called, so for each first pair, all choices of
the third and fourth agent are two matrix products.
"""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from puppeteer.rollout.replay import Replay
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.pool.state import agree

MAX_COLUMNS = 64  # agents and their samples; of more, those that do best alone at some weight are searched


def search_cascades(
    replay: Replay, tasks: np.ndarray, weights: Sequence[float], available: np.ndarray, price: np.ndarray
) -> list[Cascade]:
    """The best cascade on `tasks`, which must be covered, for each weight."""
    pool, weight = replay.pool, np.array(weights)[:, None]
    agent, sample = np.nonzero((replay.first[tasks[0], :, :4] >= 0) & available[:, None])
    rows = replay.first[tasks][:, agent, sample]  # [tasks, columns]
    score, cost = replay.score[rows] * (replay.signature[rows] != 0), replay.cost[rows] * price[agent]
    if len(agent) > MAX_COLUMNS:
        rank = np.argsort(np.argsort(weight * cost.mean(0) - score.mean(0))).min(0)
        kept = np.sort(np.lexsort((rank, sample))[:MAX_COLUMNS])
        agent, sample, rows, score, cost = (array[..., kept] for array in (agent, sample, rows, score, cost))
    signatures = np.ascontiguousarray(replay.signature[rows].T)
    same = np.array([agree(pool, signatures, column) for column in signatures])  # [columns, columns, tasks]
    # A further sample of an agent can only follow the one before it.
    follows = np.where(sample > 0, np.arange(len(agent)) - 1, -1)

    best, found = np.full(len(weights), -np.inf), [Cascade(())] * len(weights)
    for head, agreeing, quality, spend, valid in _families(score, cost, same, follows, pool.steps):
        utility = np.where(valid.ravel(), quality.ravel() - weight * spend.ravel(), -np.inf)
        for index in np.flatnonzero(utility.max(1) > best + 1e-4):
            columns = [*head, *np.unravel_index(utility[index].argmax(), valid.shape)]
            best[index], found[index] = utility[index].max(), Cascade(tuple(agent[columns].tolist()), agreeing)
    return found


def _families(
    score: np.ndarray, cost: np.ndarray, same: np.ndarray, follows: np.ndarray, steps: int
) -> Iterator[tuple[tuple[int, ...], int | None, np.ndarray, np.ndarray, np.ndarray]]:
    """The first columns, how many must agree, and the total score, total cost and validity of each way to go on."""
    count = len(follows)
    columns = np.arange(count)
    both = np.hstack([score, cost]).astype(np.float32)
    scores, costs = score.sum(0), cost.sum(0)
    yield (), None, scores, costs, follows < 0
    for a, b in combinations(range(count), 2) if steps >= 3 else ():
        if follows[a] >= 0 or follows[b] not in (-1, a):
            continue
        unused = (columns != a) & (columns != b)
        third = unused & ((follows < 0) | (follows == a) | (follows == b))
        fourth = third[:, None] & unused & (columns[:, None] != columns) & (third | (follows == columns[:, None]))
        agreed, differed = np.flatnonzero(same[a, b]), np.flatnonzero(~same[a, b])
        onward, pair_cost = both[differed], costs[a] + costs[b]
        reached = onward.sum(0, np.float64)
        quality, spend = score[agreed, a].sum() + reached[:count], pair_cost + reached[count:]
        yield (a, b), 2, quality, spend, third
        if steps >= 4:
            # [third, score then cost of the fourth], over the tasks where no two of three agree ...
            split = (~(same[a] | same[b])).take(differed, 1).astype(np.float32) @ onward
            yield (
                (a, b),
                2,
                (quality - split.diagonal())[:, None] + split[:, :count],
                spend[:, None] + split[:, count:],
                fourth,
            )
            # ... and over those where all three do.
            spared = (same[a] & same[b]).take(agreed, 1).astype(np.float32) @ both[agreed]
            quality = scores - spared[:, :count] + spared.diagonal()[:, None]
            yield (a, b), 3, quality, pair_cost + costs[:, None] + costs - spared[:, count:], fourth
