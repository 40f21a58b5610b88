"""A trial in figures: the contents of eval.json, from which the summary and the report are made."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from puppeteer.evaluation.diagnostics import habits_at, warnings_of
from puppeteer.evaluation.graph import agent_graph
from puppeteer.evaluation.measures import resampled_means, saving, with_interval
from puppeteer.evaluation.recommended import against, recommended
from puppeteer.evaluation.trial import LEARNED, ORACLE, UNCUT, UNTRAINED, Source, Trial, agents_of
from puppeteer.rollout.play import Outcomes

FORMAT_VERSION = 1
FEW_TASKS = 30  # below this, bootstrap intervals are too narrow to rest a verdict on
_MOST_UNTIMED = 0.1  # of the episodes


def results_of(trial: Trial, replay: Source, name: str, cost_weights: Sequence[float]) -> dict[str, Any]:
    """Utility is the mean over `cost_weights`; saving is read from the curve over all of the trial's weights."""
    pool, chosen = replay.pool, [trial.weights.index(weight) for weight in cost_weights]
    # A fixed policy has one outcome for many weights, and is resampled once.
    distinct = {id(one): one for outcomes in [*trial.outcomes.values(), [trial.of_reference]] for one in outcomes}
    questions = replay.recorded.tasks["group"].to_numpy()[trial.tasks]
    means = resampled_means(
        {(key, part): getattr(one, part) for key, one in distinct.items() for part in ("score", "cost")}, questions
    )
    target, spend = means[id(trial.of_reference), "score"], means[id(trial.of_reference), "cost"]

    policies: dict[str, dict[str, Any]] = {}
    utilities = {}
    for policy, outcomes in trial.outcomes.items():
        quality, cost = (np.array([means[id(one), part] for one in outcomes]) for part in ("score", "cost"))
        utility = 100 * (quality - np.array(trial.weights)[:, None] * cost)
        utilities[policy] = utility[chosen].mean(0)
        saved = with_interval(saving(quality, cost, target, spend))
        policies[policy] = {
            "reachable": policy != ORACLE,
            "quality": with_interval(quality[chosen].mean(0)),
            "cost": with_interval(cost[chosen].mean(0) * pool.cost_unit),
            "utility": with_interval(utilities[policy]),
            "saving": saved if saved["value"] else None,
            "router_lead": with_interval(utilities[LEARNED] - utilities[policy]),
            "latency": latency([outcomes[index] for index in chosen]),
            "curve": [
                {
                    "cost_weight": weight,
                    "quality": quality[index, 0],
                    "cost": cost[index, 0] * pool.cost_unit,
                    "utility": utility[index, 0],
                    "latency": latency([outcomes[index]]),
                    **({"plan": trial.plans[policy][index]} if policy in trial.plans else {}),
                }
                for index, weight in enumerate(trial.weights)
            ],
        }

    agent_of = agents_of(replay)

    def graph(outcomes: Callable[[float], Outcomes]) -> dict[str, Any]:
        return agent_graph(np.concatenate([agent_of[outcomes(weight).rows] for weight in cost_weights]), pool.agents)

    for point, one in zip(policies[LEARNED]["curve"], trial.outcomes[LEARNED], strict=True):
        calls = np.bincount(agent_of[one.rows[one.rows >= 0]], minlength=len(pool.agents)) / len(trial.tasks)
        point["calls"] = dict(zip(pool.agents, calls.tolist(), strict=True))
        point["intervals"] = against((means[id(one), "score"], means[id(one), "cost"]), (target, spend), pool.cost_unit)
    habits = [
        {"cost_weight": weight}
        | habits_at(agent_of[trial.at(LEARNED, weight).rows], trial.swayed.get(weight), pool.agents)
        for weight in cost_weights
    ]
    asked = len(np.unique(questions))
    rival = max(
        (policy for policy in policies if policy not in (LEARNED, UNCUT, ORACLE)), key=lambda p: utilities[p][0]
    )
    return {
        "format": FORMAT_VERSION,
        "env": name,
        "verdict": verdict(rival, policies[rival]["router_lead"], asked, selective_gaps(replay)),
        "recommended": recommended(trial, replay, rival, questions)
        | {"latency": latency([trial.deployed(LEARNED)]), "reference_latency": latency([trial.of_reference])},
        "warnings": warnings_of(habits, len(pool.agents)) if asked >= FEW_TASKS else [],
        "habits": habits,
        "tasks": {"compared": len(trial.tasks), "left_out": trial.left_out, "baselines_tuned_on": trial.tuned_on},
        "cost_weights": list(cost_weights),
        "cost_unit": pool.cost_unit,
        "paths": pool.paths,
        "reference": {"agent": trial.reference, "quality": target[0], "cost": spend[0] * pool.cost_unit},
        "policies": policies,
        "graph": {"before": graph(partial(trial.at, UNTRAINED)), "after": graph(partial(trial.at, LEARNED))},
    }


def latency(outcomes: Sequence[Outcomes]) -> dict[str, float] | None:
    """The seconds of an episode. None unless nearly all were timed, since the longer ones are likelier not to be."""
    seconds = np.concatenate([[np.nan] if one.seconds is None else one.seconds for one in outcomes])
    if np.isnan(seconds).mean() > _MOST_UNTIMED or not np.nansum(seconds):
        return None
    return dict(zip(("median", "p95"), np.nanpercentile(seconds, [50, 95]).tolist(), strict=True))


def selective_gaps(replay: Source) -> str | None:
    """Evidence that the fully recorded tasks are no fair sample, as when only failures went on to another agent."""
    recorded = replay.recorded
    covered = recorded.tasks["covered"].to_numpy()
    if covered.all():
        return None
    task, agent, sample, score = (recorded.steps[column].to_numpy() for column in ("task", "agent", "sample", "score"))
    for index in np.flatnonzero(~replay.pool.readers):
        own = (agent == index) & (sample == 0)
        full, partial = score[own & covered[task]], score[own & ~covered[task]]
        if len(full) and len(partial):
            noise = score[own].std() * np.sqrt(1 / len(full) + 1 / len(partial))
            if abs(full.mean() - partial.mean()) > max(4 * noise, 0.03):
                name = replay.pool.agents[index]
                return f"{name} scores {full.mean():.0%} on them and {partial.mean():.0%} on the others"
    return None


def verdict(rival: str, lead: dict[str, float], tasks: int, bias: str | None = None) -> dict[str, Any]:
    """The router against the best of the baselines that could be shipped in its place."""
    figures = f"{lead['value']:+z.2f} points of utility (95% interval {lead['low']:+z.2f} to {lead['high']:+z.2f})"
    if bias:
        result, text = (
            "unproven",
            (
                f"Trust neither this router nor these figures: the fully recorded tasks are no fair sample, "
                f"since {bias}. "
                f"Log every agent on a random sample of tasks, and import only those. Against {rival}"
            ),
        )
    elif tasks < FEW_TASKS:
        result, text = "unproven", f"{tasks} tasks are too few to tell the router from the best baseline, {rival}"
    elif lead["low"] > 0.005:
        result, text = "wins", f"The router beats the best baseline, {rival}"
    elif lead["high"] < -0.005:
        result, text = "loses", f"The router loses to the best baseline, {rival}, so use that"
    else:
        result, text = "unproven", f"The router is not shown to beat the best baseline, {rival}"
    doubt = "unfair sample" if bias else "few tasks" if tasks < FEW_TASKS else None
    return {"result": result, "doubt": doubt, "against": rival, "lead": lead, "text": f"{text}: {figures}."}
