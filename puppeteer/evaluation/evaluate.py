"""Evaluating a frozen router, and writing eval.json, episodes.jsonl and report.html."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from puppeteer.evaluation.episodes import write_episodes
from puppeteer.evaluation.pipeline import Result, Splits, episodes_in_trial, pipeline_trial
from puppeteer.evaluation.report.page import report
from puppeteer.evaluation.report.samples import samples_of
from puppeteer.evaluation.results import results_of
from puppeteer.evaluation.settings import CURVE_WEIGHTS, EvalSettings
from puppeteer.evaluation.text import printable
from puppeteer.evaluation.trial import Source, Trial, run_trial
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import at_prices_of
from puppeteer.recording.estimate import episode_cost
from puppeteer.recording.replay import read_recorded
from puppeteer.recording.runner import measured_rules, open_stage
from puppeteer.recording.spending import agreed_limit
from puppeteer.rollout.prepare import replay_for
from puppeteer.rollout.replay import Replay
from puppeteer.router import BaseRouter, Router
from puppeteer.router.callables import wait_for
from puppeteer.router.files import write_text
from puppeteer.router.workflows.pipeline.router import PipelineRouter

log = logging.getLogger(__name__)

_SAME_PRICE = 1.25  # cost estimates that are off by less than this factor are left as they are


def evaluate(router: BaseRouter, env: Environment, out: Path, settings: EvalSettings, **calling: Any) -> dict[str, Any]:
    """A pipeline's evaluation makes the calls that its recording lacks; `calling` has the options of `open_caller`."""
    if isinstance(router, PipelineRouter):
        result = wait_for(_pipeline_trial(router, env, settings, **calling))
        return _write(result.trial, result, env.name, out, settings, result.facts)
    assert isinstance(router, Router)
    weights = settings.all_weights(router.weight_range)
    replay = replay_for(router, env, read_recorded(env))
    _follow_prices(replay)
    return _write(run_trial(router, replay, weights, settings.cost_weights), replay, env.name, out, settings, {})


async def _pipeline_trial(
    router: PipelineRouter, env: Environment, settings: EvalSettings, max_spend: float | None = None, **calling: Any
) -> Result:
    if not router.network:  # a fixed policy serves any weight, and would be charted over all of them
        router = router.changed(weight_range=(CURVE_WEIGHTS[0], max(CURVE_WEIGHTS[-1], *settings.cost_weights)))
    settings.all_weights(router.weight_range)  # refused before anything is paid for
    router = at_prices_of(env, router)
    splits = Splits.of(env, settings).without(router.trained_on)
    limit = agreed_limit(env, max_spend, lambda: episodes_in_trial(splits) * episode_cost(env))
    async with open_stage(env, router, max_spend=limit, **calling) as stage:
        if not router.pipeline.usual:
            measured = await measured_rules(stage, router.fixed(), splits.tuning or splits.test)
            router = router.changed(pipeline=replace(measured.pipeline, style=router.pipeline.style))
        return await pipeline_trial(stage, router, splits, settings)


def write_results(
    trial: Trial, replay: Source, name: str, out: Path, settings: EvalSettings, **facts: Any
) -> dict[str, Any]:
    """At the end of training, whose folder `out` is: its metrics give the report's training curves."""
    metrics = out / "metrics.jsonl"
    history = [json.loads(line) for line in metrics.read_text().splitlines()] if metrics.exists() else []
    return _write(trial, replay, name, out, settings, facts, history)


def _write(
    trial: Trial,
    replay: Source,
    name: str,
    out: Path,
    settings: EvalSettings,
    facts: Mapping[str, Any],
    history: Sequence[Mapping[str, float]] = (),
) -> dict[str, Any]:
    results = results_of(trial, replay, printable(name), settings.cost_weights) | dict(facts)
    write_episodes(out / "episodes.jsonl", trial, replay, settings.cost_weights)
    write_text(out / "eval.json", json.dumps(results, indent=1, ensure_ascii=False, allow_nan=False) + "\n")
    write_text(
        out / "report.html", report(results, history, samples_of(trial, replay, results) if settings.samples else [])
    )
    return results


def _follow_prices(replay: Replay) -> None:
    """Baselines are tuned at the environment's prices, so the router is told of those that have changed."""
    task, agent = (replay.recorded.steps[column].to_numpy() for column in ("task", "agent"))
    rows = np.flatnonzero(np.isin(task, replay.tasks("train", "validation")))
    paid, expected = (
        np.bincount(agent[rows], cost, len(replay.pool.agents))
        for cost in (replay.cost[rows], replay.readings.cost[task[rows], agent[rows]])
    )
    changed = (paid > expected * _SAME_PRICE) | (paid < expected / _SAME_PRICE)
    cost = replay.readings.cost.copy()
    for index in np.flatnonzero(changed):
        log.info("The price of %s has changed, and the router is told so", replay.pool.agents[index])
        shape = cost[:, index] if expected[index] else np.ones(len(cost))  # it may have been free
        cost[:, index] = shape * paid[index] / shape[task[rows[agent[rows] == index]]].sum()
    replay.readings = replace(replay.readings, cost=cost)
