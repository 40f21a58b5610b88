"""The policy network. It scores a row of features for each action, so it serves any workflow.

The context decides how much each feature of a row counts, and adds a preference for each action. That keeps nearly
all the work in three matrix products. `scores` is written once, for numpy arrays and torch tensors alike.
"""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np


class Layout(NamedTuple):
    """The names of a workflow's inputs and actions. A warm start matches weights by them."""

    context: tuple[str, ...]
    row: tuple[str, ...]
    actions: tuple[str, ...]


class Observation(NamedTuple):
    """A batch of decisions."""

    context: np.ndarray  # [decisions, context]
    rows: np.ndarray  # [decisions, row features, actions]
    mask: np.ndarray  # [decisions, actions]: what is legal

    def flat(self) -> np.ndarray:
        """[decisions, context + row features × actions], as Gymnasium observes it."""
        return np.concatenate([self.context, self.rows.reshape(len(self.rows), -1)], 1)


def joined(batches: Iterable[Observation]) -> Observation:
    return Observation(*map(np.concatenate, zip(*batches, strict=True)))


def initial_bias(layout: Layout) -> np.ndarray:
    """The weights that an untrained network gives a row: return the likeliest answer, and call good value."""
    return np.array([{"chance": 3, "leader": 2, "charge": -1}.get(feature, 0) for feature in layout.row], np.float32)


def untrained_action(layout: Layout, obs: Observation) -> np.ndarray:
    """[decisions]: the greedy action of a network before its first update."""
    return best_action(initial_bias(layout) @ obs.rows, obs.mask)


def _relu(values: np.ndarray) -> np.ndarray:
    return np.maximum(values, 0)


def scores(weights: Mapping[str, Any], context: Any, rows: Any, relu: Callable[[Any], Any] = _relu) -> Any:
    """[decisions, actions]: logits, before masking."""
    hidden = relu(context @ weights["input"] + weights["input_bias"])
    hidden = relu(hidden @ weights["hidden"] + weights["hidden_bias"])
    emphasis = hidden @ weights["emphasis"] + weights["emphasis_bias"]
    return (emphasis[:, :, None] * rows).sum(1) + hidden @ weights["preference"] + weights["preference_bias"]


def probabilities(logits: np.ndarray, mask: np.ndarray) -> np.ndarray:
    masked = np.where(mask, logits, -np.inf)
    odds = np.exp(masked - masked.max(1, keepdims=True), dtype=np.float64)
    return odds / odds.sum(1, keepdims=True)


def best_action(logits: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return np.where(mask, logits, -np.inf).argmax(1)
