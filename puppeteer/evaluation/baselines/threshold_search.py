"""A beam search for the best cascade that stops once the router's own belief in an answer passes a threshold."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.router.policy.belief import beliefs
from puppeteer.router.policy.estimates import sigmoid
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.pool.state import legal

THRESHOLDS = sigmoid(np.linspace(-2, 5.5, 31)).round(3)
_SEARCHED_TASKS = 2500  # the best orders on these are then compared on all tasks
_OPENERS = 6  # for each weight, the agents that do best alone may go first
_BEAM, _FINALISTS = 2, 3  # orders for each weight


@dataclass(frozen=True)
class _Node:
    """Every task after the same calls, and where each threshold has got to."""

    order: tuple[int, ...]
    state: ReplayState
    going: np.ndarray  # [thresholds, tasks]: 1 where the episode has not stopped
    score: np.ndarray  # [thresholds]: the total over the episodes that have
    quality: np.ndarray  # [thresholds]: the total if the others stopped here too
    cost: np.ndarray  # [thresholds]


def search_thresholds(
    replay: Replay, start: ReplayState, weights: Sequence[float], hints: Iterable[Sequence[int]] = ()
) -> list[Cascade]:
    """The best cascade on these episodes for each weight. The orders in `hints` are tried too."""
    weight = np.array(weights)[:, None]

    def utility(node: _Node) -> np.ndarray:
        """[weights, thresholds]"""
        return node.quality - weight * node.cost

    def best(nodes: Sequence[_Node], count: int) -> list[_Node]:
        ranked = np.argsort([-utility(node).max(1) for node in nodes], 0, stable=True)
        return [nodes[index] for index in np.unique(ranked[:count])]

    sample = start.take(np.random.default_rng(0).permutation(len(start))[:_SEARCHED_TASKS])
    level = list(_children(replay, _root(sample)))
    found, count = best(level, _FINALISTS), _OPENERS
    while level := [child for node in best(level, count) for child in _children(replay, node)]:
        before, found, count = found, best(found + level, _FINALISTS), _BEAM
        if len(level[0].order) > 3 and {node.order for node in found} == {node.order for node in before}:
            break

    nodes: dict[tuple[int, ...], _Node] = {(): _root(start)}
    for order in sorted({node.order for node in found} | set(map(tuple, hints))):
        for length in range(1, len(order) + 1):
            if order[:length] not in nodes:
                nodes[order[:length]] = _after(replay, nodes[order[: length - 1]], order[length - 1])
    tried = sorted(nodes.values(), key=lambda node: len(node.order))[1:]
    utilities = np.stack(list(map(utility, tried)), 1)  # [weights, orders, thresholds]
    chosen = (np.unravel_index(one.argmax(), one.shape) for one in utilities)
    return [Cascade(tried[node].order, threshold=float(THRESHOLDS[threshold])) for node, threshold in chosen]


def _root(state: ReplayState) -> _Node:
    return _Node((), state, np.ones((len(THRESHOLDS), len(state)), np.float32), *np.zeros((3, len(THRESHOLDS))))


def _children(replay: Replay, node: _Node) -> Iterator[_Node]:
    possible = legal(replay.pool, node.state)[:, : len(replay.pool.agents)].any(0)
    return (_after(replay, node, agent) for agent in np.flatnonzero(possible).tolist())


def _after(replay: Replay, node: _Node, agent: int) -> _Node:
    pool, each = replay.pool, np.arange(len(node.state))
    rows, state, paid = replay.next_rows(node.state)[:, agent], node.state.take(each), np.zeros(len(each), np.float32)
    able = np.flatnonzero(legal(pool, state)[:, agent] & (rows >= 0))
    called = state if len(able) == len(each) else state.take(able)
    paid[able] = replay.call(called, np.full(len(able), agent), rows[able])
    if called is not state:
        state.put(able, called)
    belief = beliefs(pool, replay.estimates, state)
    leader = belief.argmax(1)
    right = (replay.score[state.row[each, leader]] * (state.draft >= 0)).astype(np.float32)
    going = node.going * (sigmoid(belief[each, leader]) < THRESHOLDS[:, None])
    quality = node.score + node.going @ right
    return _Node((*node.order, agent), state, going, quality - going @ right, quality, node.cost + node.going @ paid)
