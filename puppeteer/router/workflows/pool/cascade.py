"""A cascade calls agents in a fixed order until a rule says to stop. It is a baseline, and ships like a router."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...policy.belief import agreement, beliefs
from ...policy.estimates import Estimates, sigmoid
from ...policy.network import best_action
from ...storage import added, stored_fields
from .state import Pool, State, stop_with


@dataclass(frozen=True)
class Cascade:
    """It skips the agents that are masked. With no rule for stopping, all are called."""

    order: tuple[int, ...]
    agree: int | None = None  # stop once this many answers are the same
    vote: bool = False  # return the most common answer, the earliest on a tie, and not the last agent's
    threshold: float | None = added(None)  # stop once the belief in an answer reaches this, and return the likeliest

    def act(self, pool: Pool, estimates: Estimates, state: State, mask: np.ndarray) -> np.ndarray:
        order = np.array(self.order)
        earlier = [self.order[:position].count(agent) for position, agent in enumerate(self.order)]
        due = mask[:, order] & (state.made[:, order] <= earlier)
        if self.threshold is None:
            votes = agreement(pool, state).sum(2)
            done, step = votes.max(1) >= (self.agree or np.inf), votes.argmax(1) if self.vote else state.step - 1
        else:
            belief = beliefs(pool, estimates, state)
            done, step = sigmoid(belief.max(1)) >= self.threshold, belief.argmax(1)
        stop = stop_with(pool, state.slot[np.arange(len(state)), step])
        return or_fallback(pool, state, mask, np.where(due.any(1) & ~done, order[due.argmax(1)], stop))

    def describe(self, pool: Pool) -> str:
        agents = " → ".join(pool.agents[agent] for agent in self.order)
        if self.threshold is not None and len(self.order) > 1:
            return f"{agents}, until the belief in an answer is {self.threshold:.0%}"
        return agents + (f", until {self.agree} agree" if self.agree else ", then vote" if self.vote else "")

    def stored(self) -> dict[str, Any]:
        return stored_fields(self)


def best_value(pool: Pool, state: State, mask: np.ndarray) -> np.ndarray:
    """[episodes]: the legal call whose chance on the question, less its weighted cost, is highest."""
    return best_action(sigmoid(state.prior) - state.weight[:, None] * state.cost, mask[:, : len(pool.agents)])


def or_fallback(pool: Pool, state: State, mask: np.ndarray, action: np.ndarray) -> np.ndarray:
    """A fixed policy that may not decline returns its latest answer, or else makes the call of the best value."""
    each = np.arange(len(state))
    if (legal := mask[each, action]).all():
        return action
    latest = stop_with(pool, np.where(state.draft >= 0, state.slot[each, state.draft], -1))
    return np.where(legal, action, np.where(mask[each, latest], latest, best_value(pool, state, mask)))
