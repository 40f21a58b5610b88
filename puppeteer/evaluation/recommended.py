"""eval.json's `recommended`: the router at one cost weight, and what each of its parts contributes there."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from puppeteer.evaluation.measures import resampled_means, times_less, with_interval
from puppeteer.evaluation.trial import CHECKERS, LEARNED, UNCUT, Source, Trial, agents_of
from puppeteer.pool.environment import Environment

Drawn = tuple[np.ndarray, np.ndarray]  # quality and cost, in the layout of `resampled_means`


def against(own: Drawn, other: Drawn, unit: float) -> dict[str, Any]:
    """A policy's figures beside another's. `saved` is for one task, and `saving` is how many times less it costs."""
    return {
        "quality": with_interval(own[0]),
        "cost": with_interval(own[1] * unit),
        "quality_lead": with_interval(own[0] - other[0]),
        "saved": with_interval((other[1] - own[1]) * unit),
        "saving": with_interval(times_less(own[1], other[1])) if other[1][0] else None,
    }


def recommended(trial: Trial, source: Source, rival: str, questions: np.ndarray) -> dict[str, Any]:
    """`rival` is the best baseline. Tasks with the same entry in `questions` are resampled together."""
    choice, unit, agents = trial.choice, source.pool.cost_unit, source.pool.agents
    policies = {name: trial.deployed(name) for name in (LEARNED, UNCUT, rival) if name in trial.outcomes}
    played = {("policy", name): one for name, one in policies.items()} | {("reference", ""): trial.of_reference}
    played |= trial.ablations
    means = resampled_means(
        {(key, part): getattr(one, part) for key, one in played.items() for part in ("score", "cost")}, questions
    )
    drawn = {key: (means[key, "score"], means[key, "cost"]) for key in played}
    own, reference = drawn["policy", LEARNED], drawn["reference", ""]

    def without(key: tuple[str, str]) -> dict[str, Any] | None:
        if key not in drawn:
            return None
        lost = 100 * (own[0] - drawn[key][0] - choice.weight * (own[1] - drawn[key][1]))
        return against(drawn[key], own, unit) | {"utility_lost": with_interval(lost)}

    rows = policies[LEARNED].rows
    calls = np.bincount(agents_of(source)[rows[rows >= 0]], minlength=len(agents)) / len(rows)
    return {
        "cost_weight": choice.weight,
        "rule": choice.rule,
        "chosen_on": choice.tasks,
        **({"fold_weights": [*trial.fold_weights]} if trial.fold_weights else {}),
        **against(own, reference, unit),
        "best_baseline": against(drawn["policy", rival], reference, unit),
        "calls": dict(zip(agents, calls.tolist(), strict=True)),
        "without": {
            "agents": {name: found for name in agents if (found := without(("agent", name)))},
            "checkers": without(CHECKERS),
            "cut_offs": without(("policy", UNCUT)),
        },
    }


def money(env: Environment, source: Source, results: Mapping[str, Any]) -> dict[str, Any]:
    """What the prices are in, and after how many questions the saving has made up for the calls behind this run."""
    prices = [model.price for model in env.spec.models.values() if model.price]
    by_size = any(price.parameters for price in prices) and not any(price.is_money for price in prices)
    facts: dict[str, Any] = {"currency": env.spec.currency, "priced_by_size": by_size, "payback": None}
    # A recording does not say which model made a call, so only a replayed one can be added up.
    replayed = "pipeline" not in results and "live" not in results
    paid = float(source.recorded.steps["cost"].sum()) if replayed else results.get("live", {}).get("spent", 0)
    if paid and not env.simulated:
        saved = results["recommended"]["saved"]
        ends = {"value": saved["value"], "low": saved["high"], "high": saved["low"]}
        questions = {end: math.ceil(paid / each) if each > 1e-9 * paid else None for end, each in ends.items()}
        facts["payback"] = {"paid": paid, "for": "recording" if replayed else "run", "questions": questions}
    return facts
