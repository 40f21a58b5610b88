"""A cascade makes calls in a fixed order until a rule says to stop. It is a baseline, and ships like a router."""

from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np

from ...policy.belief import agreement, beliefs
from ...policy.estimates import Estimates, sigmoid
from ...policy.network import best_action
from ...storage import added, stored_fields
from .pool import Pool
from .state import State, stop_with


@dataclass(frozen=True)
class Cascade:
    """It skips the calls that are masked, and makes one without its cut-off if only that is masked.

    With no rule for stopping, all its calls are made. With no order, it makes the one call of the best value.
    """

    order: tuple[int, ...]  # of the pool's options
    agree: int | None = None  # stop once this many answers are the same
    vote: bool = False  # return the best supported answer, the earliest on a tie, and not the last one
    threshold: float | None = added(None)  # stop once the belief in an answer reaches this, and return the likeliest
    # These read each draft in turn, until one objects. Without a threshold, a draft that all approve is returned.
    checkers: tuple[int, ...] = added(())

    def act(self, pool: Pool, estimates: Estimates, state: State, mask: np.ndarray) -> np.ndarray:
        each = np.arange(len(state))
        if self.order:
            order = np.array(self.order)
            agents = pool.option_agent[order]
            earlier = np.tril(agents[:, None] == agents, -1).sum(1)
            due = mask[:, agents] & (state.made[:, agents] <= earlier)
            call, going = order[due.argmax(1)], due.any(1)
            call = np.where(mask[each, call], call, pool.option_agent[call])
        else:
            call, going = best_value(pool, state, mask), (state.step == 0) & mask[:, : len(pool.options)].any(1)

        if self.threshold is None:
            votes = agreement(pool, state).sum(2)
            merit = votes + pool.steps * (state.verdict > 0).sum(2) if self.checkers else votes
            done, step = votes.max(1) >= (self.agree or np.inf), merit.argmax(1) if self.vote else state.step - 1
            step = np.where(done, votes.argmax(1), step) if self.checkers else step
        else:
            belief = beliefs(pool, estimates, state)
            done, step = sigmoid(belief.max(1)) >= self.threshold, belief.argmax(1)

        if self.checkers:
            checkers = np.array(self.checkers)
            verdicts = state.verdict[each, state.draft][:, pool.option_check[checkers]]
            passing, unread = (state.draft >= 0) & ~(verdicts <= 0).any(1), mask[:, checkers]
            checking = passing & unread.any(1)
            call, going = np.where(checking, checkers[unread.argmax(1)], call), going | checking
            if self.threshold is None:
                approved = passing & ~checking & (verdicts > 0).any(1)
                done, step = done | approved, np.where(approved, state.draft, step)
        return or_fallback(pool, state, mask, np.where(going & ~done, call, stop_with(pool, state.slot[each, step])))

    def describe(self, pool: Pool) -> str:
        runs = [(pool.option_name(option), len(list(same))) for option, same in groupby(self.order)]
        calls = " → ".join(f"{name} × {count}" if count > 2 else " → ".join([name] * count) for name, count in runs)
        if self.checkers:
            calls += f", each checked by {' and '.join(pool.agents[checker] for checker in self.checkers)}"
        if self.threshold is not None and (len(self.order) > 1 or self.checkers):
            return f"{calls}, until the belief in an answer is {self.threshold:.0%}"
        stops = {None: ["one is approved"] * bool(self.checkers), 1: ["one answers"]}
        until = stops.get(self.agree, [*stops[None], f"{self.agree} agree"])
        ending = f", until {' or '.join(until)}" if until else ""
        return (calls or "the call of the best value") + ending + ", then vote" * (self.vote and not self.agree)

    def stored(self) -> dict[str, Any]:
        return stored_fields(self)


def best_value(pool: Pool, state: State, mask: np.ndarray) -> np.ndarray:
    """[episodes]: the legal call with no cut-off whose chance on the question, less its weighted cost, is highest."""
    agents = len(pool.agents)
    return best_action(
        sigmoid(state.prior[:, :agents]) - state.weight[:, None] * state.cost[:, :agents], mask[:, :agents]
    )


def or_fallback(pool: Pool, state: State, mask: np.ndarray, action: np.ndarray) -> np.ndarray:
    """A fixed policy that may not decline returns its latest answer, or else makes the call of the best value."""
    each = np.arange(len(state))
    if (legal := mask[each, action]).all():
        return action
    draft = state.draft
    if pool.checks_fit:
        returnable = mask[each[:, None], stop_with(pool, state.slot)] & (state.slot >= 0)
        draft = np.where(returnable, np.arange(pool.steps), -1).max(1)
    latest = stop_with(pool, np.where(draft >= 0, state.slot[each, draft], -1))
    call = best_value(pool, state, mask)
    call = np.where(mask[each, call], call, mask.argmax(1))  # a budget may leave only calls with a cut-off
    return np.where(legal, action, np.where(mask[each, latest], latest, call))
