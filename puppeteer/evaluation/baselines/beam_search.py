"""A beam search over orders of calls, with or without cut-offs, under every rule for stopping at once.

The rules are each threshold on the router's own belief, and that one, two or three answers agree.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.router.policy.belief import agreement, beliefs
from puppeteer.router.policy.estimates import sigmoid
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.pool.masks import legal

THRESHOLDS = sigmoid(np.linspace(-2, 5.5, 31)).round(3)
_AGREE = np.array([1, 2, 3, 1, 2, 3])
_RULES = (
    *(Cascade((), threshold=float(threshold)) for threshold in THRESHOLDS),
    *(Cascade((), int(agree), vote=index >= 3) for index, agree in enumerate(_AGREE)),
)
_FAMILIES = slice(len(THRESHOLDS)), slice(len(THRESHOLDS), None)
_SEARCHED_TASKS = 2500  # the best orders on these are then compared on all tasks
_OPENERS, _BEAM, _FINALISTS = 6, 2, 2  # orders for each weight and family of rules
_LONGEST = 6


@dataclass(frozen=True)
class _Node:
    """Every task after the same calls, and where each rule has got to."""

    order: tuple[int, ...]
    state: ReplayState
    going: np.ndarray  # [rules, tasks]: 1 where the episode has not stopped
    score: np.ndarray  # [rules]: the total over the episodes that have
    quality: np.ndarray  # [rules]: the total if the others stopped here too
    cost: np.ndarray  # [rules]
    whole: bool = True  # whether every task has a reply that was not cut off, so that a cascade could end here


def search_orders(
    replay: Replay, start: ReplayState, weights: Sequence[float], hints: Iterable[Sequence[int]] = ()
) -> tuple[list[Cascade], list[Cascade]]:
    """For each weight, the best cascade with a threshold, and the best that stops on agreement.

    The orders in `hints` are tried too.
    """
    weight = np.array(weights)[:, None]

    def best(nodes: Sequence[_Node], count: int) -> list[_Node]:
        if not nodes:
            return []
        utility = np.array([node.quality - weight * node.cost for node in nodes])
        ranked = [np.argsort(-utility[:, :, family].max(2), 0, stable=True)[:count] for family in _FAMILIES]
        return [nodes[index] for index in np.unique(ranked)]

    def whole(nodes: Iterable[_Node]) -> list[_Node]:
        return [node for node in nodes if node.whole]

    sample = start.take(np.random.default_rng(0).permutation(len(start))[:_SEARCHED_TASKS])
    level = list(_children(replay, _root(sample)))
    found = best(whole(level), _FINALISTS)
    for length in range(2, _LONGEST + 1):
        level = [child for node in best(level, _BEAM if length > 2 else _OPENERS) for child in _children(replay, node)]
        before, found = found, best(found + whole(level), _FINALISTS)
        if length > 3 and {node.order for node in found} == {node.order for node in before}:
            break

    nodes: dict[tuple[int, ...], _Node] = {(): _root(start)}
    for order in sorted({node.order for node in found} | set(map(tuple, hints))):
        for length in range(1, len(order) + 1):
            if order[:length] not in nodes:
                nodes[order[:length]] = _after(replay, nodes[order[: length - 1]], order[length - 1])
    tried = whole(sorted(nodes.values(), key=lambda node: len(node.order))[1:]) or [nodes[()]]
    utility = np.stack([node.quality - weight * node.cost for node in tried], 1)  # [weights, orders, rules]

    def chosen(family: slice) -> Iterator[Cascade]:
        for one in utility[:, :, family]:
            node, rule = np.unravel_index(one.argmax(), one.shape)
            yield replace(_RULES[family][rule], order=tried[node].order)

    return list(chosen(_FAMILIES[0])), list(chosen(_FAMILIES[1]))


def _root(state: ReplayState) -> _Node:
    return _Node((), state, np.ones((len(_RULES), len(state)), np.float32), *np.zeros((3, len(_RULES))))


def _children(replay: Replay, node: _Node) -> Iterator[_Node]:
    pool = replay.pool
    possible = legal(pool, node.state)[:, : len(pool.options)].any(0) & (pool.option_check < 0)
    return (_after(replay, node, option) for option in np.flatnonzero(possible).tolist())


def _after(replay: Replay, node: _Node, option: int) -> _Node:
    pool, each = replay.pool, np.arange(len(node.state))
    rows, state, paid = replay.next_rows(node.state)[:, option], node.state.take(each), np.zeros(len(each), np.float32)
    able = np.flatnonzero(legal(pool, state)[:, option] & (rows >= 0))
    called = state if len(able) == len(each) else state.take(able)
    paid[able] = replay.call(called, np.full(len(able), option), rows[able])
    if called is not state:
        state.put(able, called)

    agrees = agreement(pool, state)
    belief, votes = beliefs(pool, replay.estimates, state, agrees), agrees.sum(2)
    returned = np.array([belief.argmax(1), state.draft, votes.argmax(1)])
    right = (replay.score[state.row[each, returned]] * (state.draft >= 0)).astype(np.float32)
    going = node.going * np.vstack([sigmoid(belief.max(1)) < THRESHOLDS[:, None], votes.max(1) < _AGREE[:, None]])
    kind = np.arange(len(_RULES)), np.repeat([0, 1, 2], [len(THRESHOLDS), 3, 3])  # which answer each rule returns
    quality = node.score + (node.going @ right.T)[kind]
    totals = quality - (going @ right.T)[kind], quality, node.cost + node.going @ paid
    return _Node(
        (*node.order, option), state, going, *totals, bool((state.step > state.cut).all() or not pool.cut_offs)
    )
