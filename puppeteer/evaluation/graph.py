"""The agent graph of a policy's episodes: an edge runs from each agent to the next one called on its path."""

from typing import Any

import numpy as np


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
    used, times = np.unique(edges[edges >= 0], return_counts=True)
    return {
        "density": float((links[several] / (nodes * (nodes - 1))[several]).mean()) if several.any() else 0.0,
        "cycles": sum(cycles.values()),
        "cycles_by_length": cycles,
        "edges": [
            {"from": agents[edge // count], "to": agents[edge % count], "per_episode": float(time / episodes)}
            for edge, time in zip(used, times, strict=True)
        ],
    }


def _distinct(values: np.ndarray) -> np.ndarray:
    """How many different values, other than -1, each row holds."""
    return (np.diff(np.sort(values), prepend=-1) != 0).sum(1)
