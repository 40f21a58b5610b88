"""One call's effect on a batch of episodes, whether it gave a reply, hit its cut-off or gave a verdict."""

from typing import NamedTuple

import numpy as np

from ...policy.belief import agreement, compute_beliefs
from ...policy.estimates import Estimates
from .pool import Pool
from .state import State, add_reply


class Results(NamedTuple):
    """What came of one call in each episode. Each array is [episodes]."""

    option: np.ndarray
    cost: np.ndarray  # in cost units
    signature: np.ndarray  # 0 for no answer
    evidence: np.ndarray  # the logit that the reply is right, from its text and tokens
    cut: np.ndarray  # whether it hit the cut-off of its option
    verdict: np.ndarray  # of a checker, from 0 to 1


def advance(pool: Pool, estimates: Estimates, state: State, results: Results) -> None:
    """Step every episode in place."""
    each, agent = np.arange(len(state)), pool.option_agent[results.option]
    reply = agent, results.signature, estimates.skill[agent], results.evidence
    if not pool.checkers:
        add_reply(pool, state, *reply)
    else:
        check = pool.option_check[results.option]
        checking, replying = np.flatnonzero(check >= 0), np.flatnonzero(check < 0)
        cell = checking, state.target[checking, check[checking]], check[checking] % len(pool.checkers)
        state.verdict[cell] = 2 * results.verdict[checking] - 1
        state.checks[checking] += 1
        if len(replying):
            some = state.take(replying)
            add_reply(pool, some, *(array[replying] for array in reply))
            state.put(replying, some)
        _aim_checkers(pool, estimates, state)
    state.made[each, agent] += 1
    state.cut += results.cut
    state.budget = np.maximum(state.budget - results.cost, 0)


def _aim_checkers(pool: Pool, estimates: Estimates, state: State) -> None:
    """Find the drafts that each checker would be sent, among those that it has not read.

    They are the latest draft, the least checked one with the leading answer, and the likeliest one with another.
    """
    each = np.arange(len(state))
    unchecked = np.isnan(state.verdict)
    open_ = unchecked & pool.checkable[state.agent] & (state.slot >= 0)[:, :, None]
    latest = state.target[:, : len(pool.checkers)] = np.where(open_[each, state.draft], state.draft[:, None], -1)
    if not len(estimates.belief):  # a fixed plan that is being tuned has no use for the rest
        return
    agrees = agreement(pool, state)
    state.belief = compute_beliefs(pool, estimates, state, agrees)
    leading = agrees[each, state.belief.argmax(1)][:, :, None]
    fresh = unchecked.sum(2, dtype=np.float32) + np.arange(pool.steps, dtype=np.float32) / pool.steps

    def best(among: np.ndarray, merit: np.ndarray) -> np.ndarray:
        return np.where(among.any(1), np.where(among, merit[:, :, None], -np.inf).argmax(1), -1)

    state.target = np.hstack(
        [latest, best(open_ & leading, fresh), best(open_ & ~leading, state.belief + 1e-3 * fresh)]
    )
