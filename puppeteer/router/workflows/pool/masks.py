"""Which actions are legal in a pool's episodes, and why the others are not."""

import numpy as np

from .pool import Pool
from .state import State, logged_reads, was_read


def barred(pool: Pool, state: State) -> dict[str, np.ndarray]:
    """For each reason not to make a call, where it holds: arrays that broadcast to [episodes, options]."""
    by_agent = {"unavailable": ~state.available, "out of calls": state.made >= pool.call_limits}
    if pool.revisers:
        by_agent["nothing to read"] = _nothing_to_read(pool, state)
    plain = len(pool.options) == len(pool.agents)
    reasons = {reason: where if plain else where[:, pool.option_agent] for reason, where in by_agent.items()}
    reasons["step limit"] = (state.step + state.checks >= pool.max_calls)[:, None]
    # The margin is for rounding: a budget of exactly one call's cost buys that call.
    reasons["over budget"] = state.cost * (1 - 1e-5) > state.budget[:, None]
    if pool.checkers:
        reasons["step limit"] = reasons["step limit"] | ((state.step >= pool.steps)[:, None] & (pool.option_check < 0))
        reasons["no draft to check"] = np.zeros(state.cost.shape, bool)
        reasons["no draft to check"][:, pool.checks] = state.target < 0
    if pool.cut_offs:
        capped = pool.option_cap < np.inf
        reasons["cut-offs are off"] = capped & ~state.may_cut[:, pool.option_agent]
        # A cut-off reply is no reply, so another call must remain to give one.
        left = ((pool.call_limits - state.made) * state.available * ~pool.readers).sum(1)
        last = (np.minimum(left, pool.steps - state.step) <= 1) & (state.step == state.cut) & ~state.may_decline
        reasons["no call could follow a cut-off"] = capped & last[:, None]
    return reasons


def legal(pool: Pool, state: State) -> np.ndarray:
    """[episodes, actions]. Some action is always legal.

    Unless an episode may decline, it returns an answer if it has one, and one that fits its question if it has such. It
    can stop with none only once it has a whole reply, or can make no call.
    """
    options = len(pool.options)
    mask = np.empty((len(state), len(pool.actions)), bool)
    calls, *others = barred(pool, state).values()
    for reason in others:
        calls = calls | reason
    mask[:, :options] = ~calls
    mask[:, options:-1] = state.slot == np.arange(pool.steps)
    if pool.checks_fit:
        fits = state.signature & np.uint64(1) == 1
        mask[:, options:-1] &= fits | ~fits.any(1, keepdims=True)
    mask[:, -1] = state.may_decline | ((state.draft < 0) & ((state.step > state.cut) | calls.all(1)))
    return mask


def _nothing_to_read(pool: Pool, state: State) -> np.ndarray:
    """[episodes, agents]"""
    draft = (was_read(pool, state, np.ones(len(state), bool)) & (state.level < pool.depth)).any(1)
    # An agent that has read this draft, and gave no answer, would be sent the same request again.
    since = np.where(np.arange(pool.steps) > state.draft[:, None], state.agent, -1)
    fresh = (since[:, :, None] != np.arange(len(pool.agents))).all(1)
    steps = (state.step > 0) & (state.step <= pool.depth)
    nothing = pool.readers & ~np.where(pool.reads_latest, draft[:, None] & fresh, steps[:, None])
    nothing[:, list(pool.checkers)] = False
    for agent, *_ in pool.logged:
        if agent in pool.revisers:
            nothing[:, agent] = logged_reads(pool, state, agent)[1] < 0
    return nothing
