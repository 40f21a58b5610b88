"""A sweep's plan: each run checked before any starts, those that are finished left out, and the money shared out."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

from puppeteer.cli.settings import Mistakes
from puppeteer.cli.sweep.folder import Plan, Run, read_outcome
from puppeteer.cli.sweep.grid import Point, folder_name
from puppeteer.estimators.encoders.devices import chosen_device
from puppeteer.pool.backends import backend_terms
from puppeteer.pool.checking import missing_keys
from puppeteer.pool.environment import Environment, load_environment
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError
from puppeteer.training.api import env_name
from puppeteer.training.run import check_run
from puppeteer.training.settings import TrainSettings
from puppeteer.training.tracking import check_tracker


def sweep_folder(points: Sequence[Point]) -> Path:
    names = {env_name(point.settings) for point in points}
    return points[0].settings.out or Path("runs") / (f"{names.pop()}-sweep" if len(names) == 1 else "sweep")


def plan_of(points: Sequence[Point], out: Path) -> tuple[Plan, bool]:
    """The plan, and whether any of the runs that it starts calls a model."""
    environment = cache(load_environment)
    runs, pending, paying, mistakes, calling = [], [], [], [], False
    for index, point in enumerate(points):
        try:
            env = environment(point.settings.env)
            runs.append(run := _run(point, env, out))
            if read_outcome(out, run)["state"] == "done":
                continue
            pending.append(index)
            _check(point.settings.of_run(), env, out / run.name, point.settings.launcher.kind == "local")
            if _calls(point.settings, env):
                calling = True
                if any(terms.paid for terms in backend_terms(env).values()):
                    paying.append(index)
        except PuppeteerError as error:
            mistakes.append(str(error))
    whole = points[0].settings.max_spend
    if paying and whole is None:
        mistakes.append("these runs call paid models; add max_spend=, the most that the whole sweep may spend")
    if mistakes:
        raise Mistakes("train", mistakes)
    for index in paying:
        # A run that fails or is killed cannot say what it spent, so no share is handed on.
        runs[index] = replace(runs[index], settings=runs[index].settings | {"max_spend": (whole or 0) / len(paying)})
    return Plan(runs, pending), calling


def _run(point: Point, env: Environment, out: Path) -> Run:
    name, tracker = folder_name(point.swept), point.settings.tracker
    settings: dict[str, Any] = point.settings.of_run().model_dump(mode="json") | {"out": str(out / name)}
    if tracker.kind != "local" and not tracker.group:
        shared = {key: value for key, value in point.swept.items() if key != "seed"}
        settings["tracker"]["group"] = (out.resolve().name + (f" {folder_name(shared)}" if shared else ""))[:128]
    return Run(name, point.swept, settings, _digest(point.settings, env))


def _digest(settings: TrainSettings, env: Environment) -> str:
    """A quick sign that a finished run may be out of date. Started again, the run itself checks its data in full."""
    files = [env.folder / Path(part.path).expanduser() for part in (env.spec.tasks, env.spec.outcomes) if part]
    files += [] if settings.live or env.spec.pipeline else [env.recording_path]
    changes = [(file.stat().st_size, file.stat().st_mtime_ns) for file in files if file.exists()]
    return hashlib.sha256(f"{env.spec.model_dump_json()}{changes}".encode()).hexdigest()[:16]


def _calls(settings: TrainSettings, env: Environment) -> bool:
    return not env.simulated if env.spec.pipeline else settings.live


def _check(settings: TrainSettings, env: Environment, folder: Path, here: bool) -> None:
    """A cluster's nodes may have GPUs and keys that this machine lacks."""
    check_run(settings, env, folder)
    check_tracker(settings.tracker)
    if not env.spec.pipeline and not settings.live and not env.spec.outcomes and not env.recording_path.exists():
        read_recorded(env)  # it says how to make a recording
    if here:
        chosen_device(settings.device)
        if _calls(settings, env) and (keys := missing_keys(dict(env.spec))):
            raise PuppeteerError("\n  ".join(keys))
