"""Choosing a pool's cut-offs from its training tasks, and fitting what to expect of calls that have one.

A call under a hard token cap is a prefix of the uncapped call. So a recording with token counts replays every lower
cap: under the cap it is the same reply, and over it there is no answer, and the prompt and the cap are billed.
"""

from dataclasses import replace

import numpy as np

from puppeteer.estimators.estimates import Readings
from puppeteer.estimators.linear import regress
from puppeteer.recording.replay import Recorded
from puppeteer.router.policy.estimates import Estimates, cut_off_inputs, token_inputs
from puppeteer.router.workflows.pool.pool import Pool

QUANTILES = (0.5, 0.75, 0.88, 0.96)  # of an agent's output tokens
_HIGH_WEIGHT = 0.4  # a cut-off must be able to pay at this cost weight
_LEAST_SAVING = 0.01  # in cost units, on a mean call
_FEWEST_CALLS = 8  # that a cut-off would have stopped


def capped_cost(cost: np.ndarray, tokens: np.ndarray, price: np.ndarray, cap: np.ndarray | float) -> np.ndarray:
    """`price` is that of an output token, in the unit of `cost`. Calls whose tokens are NaN are never cut off."""
    return np.where(tokens > cap, cost - (tokens - np.minimum(cap, tokens)) * price, cost)


def token_columns(recorded: Recorded) -> tuple[np.ndarray, np.ndarray]:
    """[steps]: output tokens, and the price of one. Both are NaN for a step that cannot be replayed under a cap."""
    price = recorded.steps["output_price"].to_numpy()
    return np.where(np.isnan(price), np.nan, recorded.steps["output_tokens"].to_numpy()), price


def choose_cut_offs(pool: Pool, recorded: Recorded, train: np.ndarray) -> tuple[tuple[int, int], ...]:
    """The quantiles of each agent's tokens past which a call costs much and is worth little.

    What the rest of such a call costs must be at least half of what it earns, since another agent can then step in.
    """
    if "steps" in pool.reads:  # such an agent would read the part that was cut, which no recording holds
        return ()
    task, agent, score = (recorded.steps[column].to_numpy() for column in ("task", "agent", "score"))
    (tokens, price), read = (
        token_columns(recorded),
        {one for _, inputs, _ in pool.logged for some, _ in inputs for one in some},
    )
    found = []
    for index in pool.answerers:
        own = (agent == index) & train[task]
        if np.isnan(tokens[own]).any() or (index in read and pool.revisers):
            continue
        for cap in np.unique(np.ceil(np.quantile(tokens[own], QUANTILES))):
            over = own & (tokens > cap)
            saved = ((tokens[over] - cap) * price[over]).sum() / pool.cost_unit
            enough = cap >= 1 and over.sum() >= _FEWEST_CALLS and saved >= _LEAST_SAVING * own.sum()
            if enough and _HIGH_WEIGHT * saved >= 0.5 * score[over].sum():
                found.append((index, int(cap)))
    return tuple(found)


def fit_cut_offs(
    pool: Pool, estimates: Estimates, recorded: Recorded, readings: Readings, train: np.ndarray
) -> Estimates:
    """Add the models of capped calls, and of what a reply's tokens tell. Both build on the held-out readings."""
    task, agent, score, cost = (recorded.steps[column].to_numpy() for column in ("task", "agent", "score", "cost"))
    tokens, price = token_columns(recorded)
    models = np.zeros((2, len(pool.cut_offs), 3), np.float32)
    for index, (whose, cap) in enumerate(pool.cut_offs):
        rows = np.flatnonzero((agent == whose) & train[task])
        prior, expected = readings.prior[task[rows], whose], readings.cost[task[rows], whose]
        inputs = cut_off_inputs(prior - estimates.skill[whose], expected / estimates.mean_cost[whose])
        right, penalty = score[rows] * (tokens[rows] <= cap), np.array([3, 3, 1e-3])
        # Each is a share: of the right answers, those that come within the cap; of the cost, what is still paid.
        models[0, index] = _fit_share(inputs, right, score[rows], penalty)
        models[1, index] = _fit_share(
            inputs, capped_cost(cost[rows], tokens[rows], price[rows], cap), cost[rows], penalty
        )

    rows = np.flatnonzero(train[task] & ~np.isnan(tokens) & recorded.steps["answer"].is_not_null().to_numpy())
    counted = np.zeros((len(pool.agents), 4), np.float32)
    for whose in np.unique(agent[rows]):
        own = rows[agent[rows] == whose]
        usual = np.log1p(tokens[own]).mean()
        inputs = token_inputs(readings.evidence[own], tokens[own], usual)
        counted[whose] = *regress(inputs, score[own], np.array([10, 3, 1]), readings.evidence[own]), usual
    return replace(estimates, cut_offs=models, tokens=counted)


def _fit_share(inputs: np.ndarray, part: np.ndarray, whole: np.ndarray, penalty: np.ndarray) -> np.ndarray:
    kept = whole > 0
    if not kept.any():
        return np.zeros(inputs.shape[1])
    return regress(inputs[kept], part[kept] / whole[kept], penalty, weights=whole[kept] / whole[kept].mean())
