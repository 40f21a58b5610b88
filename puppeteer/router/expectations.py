"""What episodes were like on the validation tasks, for traffic to be compared with. None of it needs a label."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from .policy.network import Layout, Observation

# What is measured, and of which agent. With no agent, it is of the whole episode: its `cost` in the prices' unit, its
# `calls`, or the `belief` in its likeliest answer when it stopped.
Signal = tuple[str, str]
OUTLIER = 3.0  # standard deviations


class Spread(NamedTuple):
    mean: float
    deviation: float
    clipped_mean: float  # of the values once they are held within OUTLIER deviations of the mean
    episodes: int


def spread_of(values: np.ndarray) -> Spread:
    """The deviation is at least a twentieth of the mean, so that a signal which never varied may do so a little."""
    mean = float(np.mean(values, dtype=float))
    deviation = max(float(np.std(values, dtype=float)), abs(mean) / 20, 1e-12)
    clipped = np.clip(values, mean - OUTLIER * deviation, mean + OUTLIER * deviation)
    return Spread(mean, deviation, float(np.mean(clipped, dtype=float)), len(values))


def agent_signals(replies: Sequence[tuple[str, int, str | None]]) -> dict[Signal, float]:
    """From the agent, the characters and the answer of each whole reply of an episode.

    Of each agent's first reply, `length` is the logarithm of its characters, and `agreement` is whether another agent
    gave the same answer. There is no `agreement` unless some other agent answered.
    """
    signals = {}
    for agent, characters, answer in reversed(replies):
        signals["length", agent] = math.log1p(characters)
        if others := [given for other, _, given in replies if given and other != agent]:
            signals["agreement", agent] = float(answer in others)
    return signals


def belief_in(layout: Layout, observation: Observation) -> np.ndarray:
    """[decisions]: for a pool, the chance that its likeliest answer is right."""
    return observation.context[:, layout.context.index("belief")] / 2
