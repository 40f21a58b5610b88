"""The agent graph of a policy's episodes: an edge runs from each agent to the next one called on its path."""

from typing import Any

import numpy as np
import polars as pl

_ROUTES = 5


def agent_graph(calls: np.ndarray, agents: tuple[str, ...]) -> dict[str, Any]:
    """`calls` is [episodes, paths, steps], with -1 past a path's end.

    An episode's density is its distinct edges between two agents, over the n·(n − 1) possible among the n that it
    called; episodes with one agent have none. A cycle closes whenever a path comes back to an agent.
    """
    count, episodes = len(agents), len(calls)
    source, target = calls[:, :, :-1], calls[:, :, 1:]
    edges = np.where(target >= 0, source * count + target, -1).reshape(episodes, -1)
    nodes = _distinct(calls.reshape(episodes, -1))
    links = _distinct(np.where((source == target).reshape(episodes, -1), -1, edges))
    several = nodes > 1
    cycles, closed = {}, calls < 0
    for length in range(1, calls.shape[2]):
        closes = (calls[:, :, length:] == calls[:, :, :-length]) & ~closed[:, :, length:]
        closed[:, :, length:] |= closes
        if closes.any():
            cycles[str(length)] = float(closes.sum() / episodes)
    last = np.take_along_axis(calls, (calls >= 0).sum(2, keepdims=True) - 1, 2)

    def tally(values: np.ndarray) -> list[tuple[int, float]]:
        used, times = np.unique(values[values >= 0], return_counts=True)
        return list(zip(used.tolist(), (times / episodes).tolist(), strict=True))

    def named(links: np.ndarray) -> list[dict[str, Any]]:
        return [{"from": agents[e // count], "to": agents[e % count], "per_episode": n} for e, n in tally(links)]

    return {
        "density": float((links[several] / (nodes * (nodes - 1))[several]).mean()) if several.any() else 0.0,
        "cycles": sum(cycles.values()),
        "cycles_by_length": cycles,
        "edges": named(edges),
        "closing_edges": named(edges[closed[:, :, 1:].reshape(episodes, -1)]),
        "first": {agents[agent]: share for agent, share in tally(calls[:, :, 0])},
        "last": {agents[agent]: share for agent, share in tally(last)},
        "routes": _commonest(calls.reshape(-1, calls.shape[2]), agents),
    }


def _commonest(paths: np.ndarray, agents: tuple[str, ...]) -> list[dict[str, Any]]:
    counted = pl.DataFrame(paths, orient="row").group_by(pl.all(), maintain_order=True).len()
    return [
        {"calls": [agents[agent] for agent in route if agent >= 0], "share": times / len(paths)}
        for *route, times in counted.sort("len", descending=True, maintain_order=True).head(_ROUTES).rows()
    ]


def _distinct(values: np.ndarray) -> np.ndarray:
    """How many different values, other than -1, each row holds."""
    return (np.diff(np.sort(values), prepend=-1) != 0).sum(1)
