"""A pipeline's router beside its fixed policies, on the same held-out tasks. Calls go through the recording."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean
from typing import Any, Self

import numpy as np
import polars as pl

from puppeteer.evaluation.measures import resampled_means, with_interval
from puppeteer.evaluation.settings import EvalSettings
from puppeteer.evaluation.trial import LEARNED, RULES, TUNED_RULES, Trial
from puppeteer.evaluation.tuned_rules import Changes, tune
from puppeteer.evaluation.watching import WATCHED, Watched, swayed_in
from puppeteer.pool.environment import Environment
from puppeteer.recording.replay import Recorded
from puppeteer.recording.runner import Played, Stage, Start, finished, means
from puppeteer.rollout.play import Outcomes
from puppeteer.rollout.prepare import hash_questions
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pipeline.router import PipelineRouter
from puppeteer.router.workflows.pool.state import Pool
from puppeteer.tasks.groups import task_groups
from puppeteer.tasks.task import SPLITS, Task, in_hash_order

_TUNING_TASKS = {True: 300, False: 50}  # by whether the models are simulated
# About how many episodes of the rules a trial costs for each task, given that its policies share many calls.
_PER_TUNING_TASK, _PER_TEST_TASK = 10, 5

Episodes = list[Played | None]


@dataclass(frozen=True)
class Splits:
    train: list[Task]
    tuning: list[Task]
    test: list[Task]
    leaked: int = 0  # test tasks that were left out, as the router was trained on them

    @classmethod
    def of(cls, env: Environment, settings: EvalSettings) -> Self:
        tasks = in_hash_order(env.tasks())
        train, validation, test = ([task for task in tasks if task.split == split] for split in SPLITS)
        most = _TUNING_TASKS[env.simulated] if settings.tuning_tasks is None else settings.tuning_tasks
        return cls(train, (validation or train)[:most], test)

    def without(self, trained_on: np.ndarray) -> Self:
        seen = np.isin(hash_questions(task.question for task in self.test), trained_on)
        if seen.all():
            raise PuppeteerError("there is no test task that the router was not trained on; add some")
        test = [task for task, leak in zip(self.test, seen, strict=True) if not leak]
        return replace(self, test=test, leaked=int(seen.sum()))


@dataclass(frozen=True)
class Result:
    """A trial, with the tables that its outcomes' rows point into."""

    trial: Trial
    pool: Pool
    recorded: Recorded
    curve: tuple[tuple[float, float, float], ...]  # the router's, on the validation tasks
    facts: dict[str, Any]


def episodes_in_trial(splits: Splits) -> int:
    return _PER_TUNING_TASK * len(splits.tuning) + _PER_TEST_TASK * len(splits.test)


async def pipeline_trial(stage: Stage, router: PipelineRouter, splits: Splits, settings: EvalSettings) -> Result:
    unit, weights = router.pipeline.cost_unit, settings.all_weights(router.weight_range)
    # Each weight costs episodes, and those far below the highest all call for the same ones.
    weights = [weight for weight in weights if weight in settings.cost_weights or 10 * weight >= weights[-1]]
    known: dict[tuple[Any, ...], Episodes] = {}
    # Tasks are in the order of their hashes, so the first are a fair sample.
    watched = {
        weight: [Watched(task, weight) for task in splits.test[:WATCHED]]
        for weight in (settings.cost_weights if router.network else [None])
    }

    async def play(tasks: list[Task], style: str, changes: Changes = (), weight: float | None = None) -> Episodes:
        weight = weight if router.network else None
        if (key := (tasks is splits.test, style, changes, weight)) not in known:
            policy = router if style == LEARNED else router.fixed(style, **dict(changes))
            first = watched.get(weight, []) if style == LEARNED and tasks is splits.test else []
            known[key] = await stage.play(policy, [*first, *(Start(task, weight) for task in tasks[len(first) :])])
        return known[key]

    async def measure(style: str, changes: Changes = (), weight: float | None = None) -> tuple[float, float]:
        quality, cost = means(finished(stage, await play(splits.tuning, style, changes, weight)))
        return quality, cost / unit

    curve: tuple[tuple[float, float, float], ...] = ()
    matching = None
    styles: dict[str, str] = {RULES: "rules"} | {name: name for name in settings.baselines}
    styles |= {TUNED_RULES: "rules"} if splits.tuning else {}
    if splits.tuning and router.network:
        points = [(weight, *await measure(LEARNED, weight=weight)) for weight in weights]
        curve = tuple((weight, quality, cost * unit) for weight, quality, cost in points if weight)
        matching = _matching_weight(router.changed(curve=curve), (await measure("rules"))[0])
        weights = sorted({*weights, matching})
    tuned = {
        name: await tune(router.pipeline, style, weights, measure)
        if splits.tuning and name != RULES
        else [()] * len(weights)
        for name, style in styles.items()
    }
    played = {LEARNED: [await play(splits.test, LEARNED, weight=weight) for weight in weights]}
    played |= {name: [await play(splits.test, styles[name], changes) for changes in tuned[name]] for name in styles}

    distinct = {id(episodes): episodes for by_weight in played.values() for episodes in by_weight}
    whole = [all(by_policy) for by_policy in zip(*distinct.values(), strict=True)]
    if not any(whole):
        raise PuppeteerError(f"no test task was finished and scored by every policy: {stage.failure}")
    kept = {key: [one for one, ok in zip(all_, whole, strict=True) if one and ok] for key, all_ in distinct.items()}
    outcomes, pool, recorded = _tables(router, kept, [*compress(splits.test, whole)])
    by_policy = {name: [outcomes[id(episodes)] for episodes in by_weight] for name, by_weight in played.items()}
    seen = {
        weight: [start.begun[0] for start in compress(watched[weight if router.network else None], whole)]
        for weight in settings.cost_weights
    }
    trial = Trial(
        np.arange(sum(whole)),
        {"without a reply or a score": whole.count(False), "trained on": splits.leaked},
        len(splits.tuning),
        tuple(weights),
        by_policy,
        {name: [", ".join(f"{k}={v}" for k, v in one) or "as in env.yaml" for one in tuned[name]] for name in tuned},
        RULES,
        by_policy[RULES][0],
        dict(zip(weights, by_policy[RULES], strict=True)),
        {weight: swayed_in(router, episodes) for weight, episodes in seen.items() if router.network and episodes},
        {(weight, at): episode.account() for weight in seen for at, episode in enumerate(seen[weight])},
    )
    chosen = [weights.index(weight) for weight in settings.cost_weights]
    usage = {name: _usage([one for at in chosen for one in kept[id(all_[at])]]) for name, all_ in played.items()}
    facts = {"pipeline": router.pipeline.kind, "simulation": stage.caller is None, "usage": usage}
    if matching is not None:
        facts["against_rules"] = _against(by_policy[LEARNED][weights.index(matching)], trial.of_reference, matching)
    return Result(trial, pool, recorded, curve, facts)


def _matching_weight(router: PipelineRouter, quality: float) -> float:
    """At which the router reaches the rules' quality on the validation tasks; its lowest if it never does."""
    try:
        return float(f"{router.weight_for(quality=quality):.3g}") if router.curve else router.weight_range[0]
    except PuppeteerError:
        return router.weight_range[0]


def _against(learned: Outcomes, rules: Outcomes, weight: float) -> dict[str, Any]:
    drawn = resampled_means({"lead": learned.score - rules.score, "learned": learned.cost, "rules": rules.cost})
    share = np.divide(drawn["learned"], drawn["rules"], np.ones_like(drawn["rules"]), where=drawn["rules"] > 0)
    return {
        "cost_weight": weight,
        "quality_lead": with_interval(100 * drawn["lead"]),
        "cost_share": with_interval(share),
    }


def _usage(played: Sequence[Played]) -> dict[str, Any]:
    """Per episode."""
    return {
        "calls": fmean(len(one.calls) for one in played),
        "tokens": fmean(sum(tokens for _, tokens in one.used) for one in played),
        "gate_failures": fmean(one.invalid for one in played),
        "dropped_messages": fmean(one.dropped for one in played),
        "stopped": {why: count / len(played) for why, count in Counter(one.stopped for one in played).most_common()},
    }


def _tables(
    router: PipelineRouter, played: dict[int, list[Played]], tasks: Sequence[Task]
) -> tuple[dict[int, Outcomes], Pool, Recorded]:
    """In the form of a pool's: a step for each agent stands for its calls, and one more for each answer returned."""
    pipeline, outcomes = router.pipeline, {}
    names = tuple(pipeline.seats)
    steps: dict[tuple[str, str | None], int] = {(name, None): index for index, name in enumerate(names)}
    longest = max(2, *(len(one.calls) for episodes in played.values() for one in episodes))
    for key, episodes in played.items():
        rows = np.full((len(episodes), 1, longest), -1, np.int32)
        for index, one in enumerate(episodes):
            rows[index, 0, : len(one.calls)] = [steps[name, None] for name in one.calls]
        ends = [one.returned for one in episodes]
        returned = [steps.setdefault((end.agent, end.answer), len(steps)) if end else -1 for end in ends]
        score, cost = np.array([(one.score, sum(one.costs) / pipeline.cost_unit) for one in episodes]).T
        outcomes[key] = Outcomes(rows, np.array(returned), score, cost)
    cells = [(names.index(name), answer) for name, answer in steps]
    table = pl.DataFrame(cells, {"agent": pl.Int32, "answer": pl.String}, orient="row")
    asked = pl.DataFrame(
        [(t.task_id, t.question, True) for t in tasks], ["task_id", "question", "covered"], orient="row"
    )
    asked = asked.with_columns(task_groups(asked["question"], pl.Series([t.group for t in tasks], dtype=pl.String)))
    recorded = Recorded(asked, table, (), pipeline.extractor)
    return outcomes, Pool(names, (), (), cost_unit=pipeline.cost_unit), recorded
