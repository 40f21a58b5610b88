"""What the policy sees of a pool's episodes: a context, and a row of features for each action.

Stored routers hold weights for these, so a change here is a change of the router format.
"""

import numpy as np

from .belief import agreement, answer_features
from .estimates import MAX_LOGIT, Estimates, sigmoid
from .network import Layout, View, best_action
from .pool import Pool, State, legal

_OVERALL = (
    "log weight",
    "tight budget",
    "first step",
    "step",
    "ease",
    "belief",
    "belief logit",
    "runner-up",
    "votes",
    "other steps",
)
# For a call, `chance` is the agent's estimate on this question; for an answer, it is the belief in it.
_ROW = ("call", "leader", "chance", "logit", "above leader", "charge", "log charge", "called")


def layout(pool: Pool) -> Layout:
    recent = [f"{what} {age + 1} back" for what in ("stance", "evidence") for age in range(pool.last_k)]
    agents = [f"{what} {agent}" for what in ("can call", "stance of") for agent in pool.agents]
    return Layout((*_OVERALL, *recent, *agents), _ROW, pool.actions)


def view(pool: Pool, estimates: Estimates, state: State) -> View:
    episodes, agents, k = len(state), len(pool.agents), pool.last_k
    each = np.arange(episodes)
    mask = legal(pool, state)
    agrees = agreement(pool, state)
    tally = answer_features(pool, state, agrees)
    belief = np.einsum("f,fes->es", estimates.belief, tally).clip(-MAX_LOGIT, MAX_LOGIT)

    rows = np.zeros((len(_ROW), *mask.shape), np.float32)
    call, leads, chance, logit, above, charge, log_charge, called = rows
    logit[:, :agents] = state.prior
    logit[:, agents:] = -MAX_LOGIT - 1
    np.copyto(logit[:, agents:-1], belief, where=mask[:, agents:-1])
    chance[:] = sigmoid(logit)
    logit *= 1 / 3
    leader = logit[:, agents:-1].argmax(1)
    best = chance[each, agents + leader]
    above[:] = chance - best[:, None]
    leads[each, agents + leader] = 1
    call[:, :agents] = 1
    charged = np.minimum(state.weight[:, None] * state.cost, 2)
    charge[:, :agents] = 4 * charged
    log_charge[:, :agents] = 0.5 * np.log(charged + 1e-4) + 2
    called[:, :agents] = state.made

    # A step's stance is 1 if it gave the leading answer, and -1 if it gave another or none.
    stance = (agrees[each, leader] * np.float32(2) - 1) * (state.agent >= 0)
    context = np.empty((len(_OVERALL) + 2 * k + 2 * agents, episodes), np.float32)
    votes = tally[0, each, leader]
    context[: len(_OVERALL)] = (
        np.log(state.weight + 1e-6) * 0.8 + 2.4,
        1 / (1 + 2 * state.budget),
        state.step == 0,
        state.step / 3,
        np.einsum("ea->e", logit[:, :agents]) * (2 / agents),
        2 * best,
        2 * logit[each, agents + leader] * (votes > 0),
        2 * (chance[:, agents:] * (1 - leads[:, agents:])).max(1),
        votes / 2,
        (state.step - votes) / 2,
    )
    rest = context[len(_OVERALL) :]
    back = state.step - np.arange(1, k + 1)[:, None]  # [k, episodes]
    held, back = back >= 0, np.maximum(back, 0)
    rest[:k] = stance[each, back] * held * 0.5
    rest[k : 2 * k] = state.vote[each, back, 3] * held * 0.15
    rest[2 * k : -agents] = mask[:, :agents].T - 1.0
    cells = each[:, None] + np.maximum(state.agent, 0) * episodes
    rest[-agents:] = np.bincount(cells.ravel(), stance.ravel(), agents * episodes).reshape(agents, episodes)
    return View(context.T, rows.transpose(1, 0, 2), mask)


def leading_action(seen: View) -> np.ndarray:
    """[episodes]: the stop that returns the likeliest answer, or no answer if there is none."""
    return best_action(seen.rows[:, _ROW.index("leader")] + 1e-3 * np.arange(seen.mask.shape[1]), seen.mask)
