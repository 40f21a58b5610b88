"""What the policy observes of a pool's episodes: a context, and a row of features for each action.

Stored routers hold weights for these, so a change here is a change of the router format.
"""

import numpy as np

from ...policy.arrays import like, namespace, stacked, where
from ...policy.belief import agreement, beliefs
from ...policy.estimates import MAX_LOGIT, Estimates, sigmoid
from ...policy.network import Layout, Observation, best_action
from .masks import legal
from .pool import Pool
from .state import State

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
# Only pools with cut-offs, or with checkers, have these.
_CUT_CONTEXT, _CUT_ROW = ("cut-offs are on", "replies cut off"), ("capped",)
_CHECK_CONTEXT = ("checks", "leader's support", "leader's checks", "draft's support", "draft's checks", "draft leads")
_CHECK_ROW = ("check", "target's doubt", "target's support", "target's checks", "checker's record")
_NO_ANSWER = -MAX_LOGIT - 1  # below the logit of any answer


def layout(pool: Pool) -> Layout:
    recent = [f"stance {age + 1} back" for age in range(pool.last_k)]
    context = (*_OVERALL, *recent, *(f"can call {agent}" for agent in pool.agents))
    cuts, checks = bool(pool.cut_offs), bool(pool.checkers)
    return Layout(
        context + _CUT_CONTEXT * cuts + _CHECK_CONTEXT * checks,
        _ROW + _CUT_ROW * cuts + _CHECK_ROW * checks,
        pool.actions,
    )


def observe(pool: Pool, estimates: Estimates, state: State, mask: np.ndarray | None = None) -> Observation:
    """Given the `mask` of legal actions, the state's prior, cost, votes and belief may be tensors; see arrays.py."""
    episodes, agents, options = len(state), len(pool.agents), len(pool.options)
    each, mask, agrees = np.arange(episodes), legal(pool, state) if mask is None else mask, agreement(pool, state)
    xp, belief = namespace(state.prior), beliefs(pool, estimates, state, agrees)

    logit = xp.full(mask.shape, _NO_ANSWER, dtype=xp.float32)
    logit[:, :options] = state.prior
    logit[:, options:-1] = where(mask[:, options:-1], belief.clip(-MAX_LOGIT, MAX_LOGIT), _NO_ANSWER)
    chance, logit = sigmoid(logit), logit * (1 / 3)
    leader = np.asarray(logit[:, options:-1].argmax(1))
    at_leader, leads = (each, options + leader), xp.zeros_like(logit)
    best, votes, leads[at_leader] = chance[at_leader], agrees[each, leader].sum(1), 1
    charged = (4 * like(logit, state.weight[:, None]) * state.cost).clip(None, 8)
    made = _count(pool, state.made if options == agents else state.made[:, pool.option_agent])

    more = len(_CUT_ROW) * bool(pool.cut_offs) + len(_CHECK_ROW) * bool(pool.checkers)
    rows = xp.zeros((len(_ROW) + more, *mask.shape), dtype=xp.float32)  # in the order of _ROW
    rows[0, :, :options] = 1
    rows[1], rows[2], rows[3], rows[4] = leads, chance, logit, chance - best[:, None]
    rows[5, :, :options] = charged
    rows[6, :, :options] = 0.5 * xp.log(charged + 4e-4) + 1.3
    rows[7, :, :options] = like(logit, made)

    answerers = list(pool.answerers) if pool.checkers else slice(agents)
    back = state.step - np.arange(1, pool.last_k + 1)[:, None]
    context = [
        np.log(state.weight + 1e-6) * 0.8 + 2.4,
        0.5 / (0.5 + state.budget),
        state.step == 0,
        _count(pool, state.step) / 3,
        state.prior[:, answerers] @ xp.full((len(pool.answerers),), 2 / 3 / len(pool.answerers), dtype=xp.float32),
        2 * best,
        2 * logit[at_leader] * like(logit, votes > 0),
        2 * xp.amax((chance - leads)[:, options:], 1),
        _count(pool, votes) / 2,
        _count(pool, state.step - votes) / 2,
        # A step's stance is positive if it gave the leading answer, and negative if it gave another or none.
        *(agrees[each, leader, np.maximum(back, 0)] - 0.5) * (back >= 0),
        *mask[:, :agents].T - 1.0,
    ]
    if pool.cut_offs:
        context += [mask[:, pool.capped].any(1), state.cut]
        rows[len(_ROW), :, pool.capped] = 1
    if pool.checkers:
        context += _of_checks(pool, estimates, state, agrees[each, leader], belief, rows)
    return Observation(stacked(logit, context).T, rows.swapaxes(0, 1), mask)


def _count(pool: Pool, counts: np.ndarray) -> np.ndarray:
    """In a pool with checkers, whose episodes are long, large counts are drawn together."""
    return 2 * np.log1p(counts, dtype=np.float32) if pool.checkers else counts


def _of_checks(
    pool: Pool, estimates: Estimates, state: State, leading: np.ndarray, belief: np.ndarray, rows: np.ndarray
) -> list[np.ndarray]:
    """Fill in the rows of the checkers' calls, and return the context. `leading` marks the leader's steps."""
    each, support = np.arange(len(state)), estimates.support(state.verdict)
    checked = np.log1p((~np.isnan(state.verdict)).sum(2, dtype=np.float32))
    at = each[:, None], state.target
    chance = sigmoid(belief[at].clip(-MAX_LOGIT, MAX_LOGIT))
    record = np.tile(estimates.verdicts[0] - estimates.verdicts[1], 3) / 2
    rows[2:5, :, pool.checks] = 0  # a checker has no chance of its own
    for row, values in enumerate((1, 4 * chance * (1 - chance), support[at] / 2, checked[at], record)):
        rows[row - len(_CHECK_ROW)][:, pool.checks] = like(rows, values)
    votes, drafted = leading.sum(1).clip(1), state.draft >= 0
    return [
        np.log1p(state.checks) / 2,
        np.vecdot(support, leading) / votes,
        np.vecdot(checked, leading) / np.sqrt(votes),
        support[each, state.draft] * drafted,
        checked[each, state.draft] * drafted,
        leading[each, state.draft],
    ]


def leading_action(obs: Observation) -> np.ndarray:
    """[episodes]: the stop that returns the likeliest answer, or no answer if there is none."""
    return best_action(obs.rows[:, _ROW.index("leader")] + 1e-3 * np.arange(obs.mask.shape[1]), obs.mask)
