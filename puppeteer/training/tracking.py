"""Reporting a run to its tracker, and choosing what the tracker is told.

W&B lives in a process of its own that follows the run folder, so nothing that it does can stall or end training.
"""

import json
import logging
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

from puppeteer.evaluation.trial import LEARNED
from puppeteer.extras import lacking
from puppeteer.pool.environment import Environment
from puppeteer.recording.replay import read_recorded
from puppeteer.training.following import stamp
from puppeteer.training.settings import TrainSettings
from puppeteer.training.shareable import without_paths
from puppeteer.training.tracker_settings import Tracker

log = logging.getLogger(__name__)

_STDERR = 2
_START_SECONDS = 30  # for the follower to import W&B and start its service


def check_tracker(tracker: Tracker) -> None:
    if tracker.kind == "wandb" and not find_spec("wandb"):
        raise lacking("wandb", "tracker=wandb")


@contextmanager
def tracked(settings: TrainSettings, env: Environment, out: Path) -> Iterator[None]:
    """It may be entered before the folder is claimed: nothing is written or sent until config.yaml is."""
    if settings.tracker.kind == "local":
        yield
        return
    check_tracker(settings.tracker)
    values, earlier = settings.model_dump(mode="json"), stamp(out / "eval.json")
    config = {key: value for key, value in values.items() if key not in ("out", "tracker")} | {"env": env.name}
    opening = {"out": str(out), "stamp": stamp(out / "config.yaml"), "values": values, "config": without_paths(config)}
    # In a session of its own, Ctrl-C leaves it to close the W&B run. It ends when its input does.
    program = [sys.executable, "-P", "-m", "puppeteer.training.wandb_follower"]
    follower = subprocess.Popen(program, stdin=subprocess.PIPE, stdout=_STDERR, start_new_session=True)
    assert follower.stdin
    closing: dict[str, Any] | None = None
    try:
        follower.stdin.write(json.dumps(opening).encode() + b"\n")
        follower.stdin.flush()
        yield
        closing = {"summary": {}, "tables": {}}
        if stamp(out / "eval.json") != earlier:
            try:
                closing = _findings(env, out, settings.tracker.episodes)
            except Exception as error:
                log.warning("W&B gets no evaluation, as it could not be read: %r", error)
    finally:
        _close(follower, closing, 2 * settings.tracker.timeout + _START_SECONDS)


def _close(follower: "subprocess.Popen[bytes]", closing: dict[str, Any] | None, seconds: float) -> None:
    try:
        follower.communicate(json.dumps(closing).encode(), seconds)
    except subprocess.TimeoutExpired:
        log.warning("W&B did not finish in time; run the same command again to send the rest")
    finally:
        if follower.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(follower.pid, signal.SIGKILL)
            follower.wait()


def _findings(env: Environment, out: Path, episodes: int) -> dict[str, Any]:
    """Chosen key by key, so that whatever else eval.json may hold stays on this machine."""
    results = json.loads((out / "eval.json").read_bytes())
    policies, verdict = results["policies"], results["verdict"]
    measures = ("quality", "cost", "utility", "router_lead", "saving")
    comparison = [
        {"policy": name, **{measure: (policy[measure] or {}).get("value") for measure in measures}}
        | {f"router_lead_{end}": policy["router_lead"][end] for end in ("low", "high")}
        for name, policy in policies.items()
    ]
    curves = [
        {"policy": name, **{key: point[key] for key in ("cost_weight", "quality", "cost", "utility")}}
        for name, policy in policies.items()
        for point in policy["curve"]
    ]
    usage = [
        {"cost_weight": point["cost_weight"], "agent": agent, "calls_per_task": calls}
        for point in policies[LEARNED]["curve"]
        for agent, calls in point["calls"].items()
    ]
    summary = {f"test/{key}": (policies[LEARNED][key] or {}).get("value") for key in measures if key != "router_lead"}
    summary |= {"test/verdict": verdict["result"], "test/best_baseline": verdict["against"]}
    summary |= {f"test/lead_{key}": value for key, value in verdict["lead"].items()}
    summary |= {f"live/{key}": value for key, value in results.get("live", {}).items() if not isinstance(value, str)}
    tables = {"comparison": comparison, "cost_quality": curves, "agent_usage": usage}
    return {"summary": summary, "tables": tables | ({"episodes": _episodes(env, out, episodes)} if episodes else {})}


def _episodes(env: Environment, out: Path, count: int) -> list[dict[str, Any]]:
    if env.spec.tasks:
        questions = {task.task_id: task.question for task in env.tasks()}
    else:
        questions = dict(read_recorded(env).tasks.select("task_id", "question").iter_rows())
    with (out / "episodes.jsonl").open("rb") as file:
        rows = islice((row for row in map(json.loads, file) if row["policy"] == LEARNED), count)
        return [{"question": questions[row["task_id"]], **row, "calls": " → ".join(row["calls"])} for row in rows]
