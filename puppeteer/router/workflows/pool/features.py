"""What the policy sees of a pool's episodes: a context, and a row of features for each action.

Stored routers hold weights for these, so a change here is a change of the router format.
"""

import numpy as np

from ...policy.belief import agreement, answer_features
from ...policy.estimates import MAX_LOGIT, Estimates, sigmoid
from ...policy.network import Layout, Observation, best_action
from .state import Pool, State, legal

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
_NO_ANSWER = -MAX_LOGIT - 1  # below the logit of any answer


def layout(pool: Pool) -> Layout:
    recent = [f"stance {age + 1} back" for age in range(pool.last_k)]
    return Layout((*_OVERALL, *recent, *(f"can call {agent}" for agent in pool.agents)), _ROW, pool.actions)


def observe(pool: Pool, estimates: Estimates, state: State) -> Observation:
    episodes, agents = len(state), len(pool.agents)
    each, mask, agrees = np.arange(episodes), legal(pool, state), agreement(pool, state)
    tally = answer_features(pool, state.vote, state.step, agrees)
    belief = (estimates.belief @ tally.reshape(len(tally), -1)).reshape(episodes, -1)

    rows = np.zeros((len(_ROW), *mask.shape), np.float32)
    call, leads, chance, logit, above, charge, log_charge, called = rows
    logit[:, :agents] = state.prior
    logit[:, agents:] = _NO_ANSWER
    np.copyto(logit[:, agents:-1], np.minimum(np.maximum(belief, -MAX_LOGIT), MAX_LOGIT), where=mask[:, agents:-1])
    chance[:] = sigmoid(logit)
    logit *= 1 / 3
    leader = logit[:, agents:-1].argmax(1)
    at_leader = each, agents + leader
    best, votes = chance[at_leader], tally[0, each, leader]
    np.subtract(chance, best[:, None], out=above)
    leads[at_leader] = 1
    call[:, :agents] = 1
    charged = charge[:, :agents] = np.minimum(4 * state.weight[:, None] * state.cost, 8)
    log_charge[:, :agents] = 0.5 * np.log(charged + 4e-4) + 1.3
    called[:, :agents] = state.made

    context = np.empty((len(_OVERALL) + pool.last_k + agents, episodes), np.float32)
    context[: len(_OVERALL)] = (
        np.log(state.weight + 1e-6) * 0.8 + 2.4,
        0.5 / (0.5 + state.budget),
        state.step == 0,
        state.step / 3,
        state.prior @ np.full(agents, 2 / 3 / agents, np.float32),
        2 * best,
        2 * logit[at_leader] * (votes > 0),
        2 * (chance - leads)[:, agents:].max(1),
        votes / 2,
        (state.step - votes) / 2,
    )
    # A step's stance is positive if it gave the leading answer, and negative if it gave another or none.
    back = state.step - np.arange(1, pool.last_k + 1)[:, None]
    context[len(_OVERALL) : -agents] = (agrees[each, leader, np.maximum(back, 0)] - 0.5) * (back >= 0)
    context[-agents:] = mask[:, :agents].T - 1.0
    return Observation(context.T, rows.transpose(1, 0, 2), mask)


def leading_action(obs: Observation) -> np.ndarray:
    """[episodes]: the stop that returns the likeliest answer, or no answer if there is none."""
    return best_action(obs.rows[:, _ROW.index("leader")] + 1e-3 * np.arange(obs.mask.shape[1]), obs.mask)
