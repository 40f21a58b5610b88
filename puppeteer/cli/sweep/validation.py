"""What a finished run is ranked by: its router's utility on the validation tasks. No test figure is read here."""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from puppeteer.pool.environment import Environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.live import router_for
from puppeteer.rollout.pilot import Splits
from puppeteer.rollout.prepare import hash_questions
from puppeteer.router import Router
from puppeteer.tasks.task import pilot_of
from puppeteer.training.settings import TrainSettings


def validation_figures(settings: TrainSettings, env: Environment, folder: Path) -> dict[str, Any]:
    """`validation` and the `yardstick` that runs must share to be compared by it, or else `why` there is none."""
    if settings.folds:
        return {"why": "folds= measures on every task, the test split included, and leaves none to rank on"}
    router = router_for(folder, env)
    questions = hash_questions(_validation_questions(settings, env))
    if not len(questions) or not router.curve:
        return {"why": "there is no validation task to rank on; give some tasks the split validation, and record them"}
    if settings.warm_start and np.isin(questions, Router.load(settings.warm_start).trained_on).mean() > 0.05:
        return {"why": "the router in warm_start was trained on these validation tasks"}
    unit = router.workflow.cost_unit
    weights = np.array(settings.eval.cost_weights)
    measured_at, qualities, spends = np.array(router.curve_with_cut_offs or router.curve).T
    quality, cost = np.interp(weights, measured_at, qualities), np.interp(weights, measured_at, spends) / unit
    return {
        "validation": {
            "utility": float(100 * (quality - weights * cost).mean()),
            "quality": float(quality.mean()),
            "cost": float(cost.mean()),
        },
        "yardstick": {
            "env": env.name,
            "tasks": len(questions),
            "cost_weights": sorted(settings.eval.cost_weights),
            "cost_unit": float(f"{unit:.6g}"),
            "simulation": env.simulated,
            "digest": hashlib.sha256(bytes(env.folder) + np.sort(questions).tobytes()).hexdigest()[:16],
        },
    }


def _validation_questions(settings: TrainSettings, env: Environment) -> list[str]:
    """Those that the router's curve was measured on."""
    if env.spec.pipeline:  # with no validation split, it is tuned on training tasks
        return [
            task.question for task in Splits.of(env, settings.eval.tuning_tasks).tuning if task.split == "validation"
        ]
    tasks = read_recorded(env).tasks.filter("covered", split="validation")
    if settings.live:
        pilot = pilot_of([task for task in env.tasks() if task.split == "validation"], settings.online.validation_pilot)
        tasks = tasks.filter(pl.col("task_id").is_in([task.task_id for task in pilot]))
    return tasks["question"].to_list()
