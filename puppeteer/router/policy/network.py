"""The policy network. It scores a row of features for each action, so it serves any workflow.

The context decides how much each feature of a row counts, and adds a preference for each action. That keeps nearly
all the work in three matrix products. `scores` is written once, for numpy arrays and torch tensors alike.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np


@dataclass(frozen=True)
class Layout:
    """The names of a workflow's inputs and actions. A warm start matches weights by them."""

    context: tuple[str, ...]
    row: tuple[str, ...]
    actions: tuple[str, ...]


class View(NamedTuple):
    """A batch of decisions."""

    context: np.ndarray  # [decisions, context]
    rows: np.ndarray  # [decisions, row features, actions]
    mask: np.ndarray  # [decisions, actions]: what is legal

    def flat(self) -> np.ndarray:
        """[decisions, context + row features × actions], as Gymnasium observes it."""
        return np.concatenate([self.context, self.rows.reshape(len(self.rows), -1)], 1)


def leanings(layout: Layout) -> np.ndarray:
    """The emphasis of an untrained network: return the likeliest answer, and call agents that are good value."""
    return np.array([{"chance": 3, "leader": 2, "charge": -1}.get(feature, 0) for feature in layout.row], np.float32)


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


def sample(chances: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return rng.multinomial(1, chances).argmax(1)
