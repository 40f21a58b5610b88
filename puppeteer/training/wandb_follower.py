"""The process that sends a run folder to W&B as training fills it. `tracking.tracked` starts it."""

import json
import os
import secrets
import shlex
import sys
from collections.abc import Iterator
from concurrent.futures import Future, wait
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from puppeteer.evaluation.trial import LEARNED
from puppeteer.models.keys import quotable
from puppeteer.pool.environment import load_environment
from puppeteer.processes import watch_parent
from puppeteer.recording.replay import read_recorded
from puppeteer.router.files import write_text
from puppeteer.training.shareable import without_paths
from puppeteer.training.tracker_settings import Tracker
from puppeteer.training.tracking import SUCCEEDED, modified

POLL_SECONDS = 1.0

# Left to itself, W&B sends the host's name, the command line, paths, console output, packages, code and git state.
_PRIVATE: dict[str, Any] = {
    **{"host": "", "program": "puppeteer", "console": "off", "save_code": False, "x_save_requirements": False},
    **dict.fromkeys(
        ("disable_code", "disable_git", "disable_job_creation", "label_disable", "sagemaker_disable"), True
    ),
    **dict.fromkeys(("x_disable_meta", "x_disable_stats", "x_disable_machine_info", "silent"), True),
}


def follow(out: Path, env: Path, settings: dict[str, Any], earlier: int, ended: Future[bytes]) -> None:
    """`earlier` is when config.yaml was last written before this run, which writes it once it cannot be refused."""
    tracker, config, lock = Tracker(**settings["tracker"]), out / "config.yaml", FileLock(out / "wandb" / ".lock")
    while not lock.is_locked:  # the follower of an earlier run may still hold it
        done = wait([ended], POLL_SECONDS).done
        if modified(config) != earlier and settings.items() <= yaml.safe_load(config.read_bytes()).items():
            with suppress(Timeout):
                lock.acquire(tracker.timeout if done and ended.result() == SUCCEEDED else 0)
        if done and not lock.is_locked:
            return  # the run was refused
    shared = {key: value for key, value in settings.items() if key not in ("out", "tracker")}
    run = _start(out, tracker, without_paths(shared) | {"env": env.name})
    if run.disabled:
        return
    run.define_metric("*", step_metric="round")
    sent, finished = run.summary.get("round", 0), False  # after an outage, W&B has less than it was sent
    while not finished:
        finished = bool(wait([ended], POLL_SECONDS).done)
        for metrics in json_lines(out / "metrics.jsonl", skip=sent):
            run.log(metrics)
            sent += 1
    if succeeded := ended.result() == SUCCEEDED:
        if tracker.router:
            _send_router(run, out / "router")
        if modified(out / "eval.json") >= modified(config):
            _send_evaluation(run, out, env, tracker.episodes)
    offline, folder = run.offline, Path(run.dir).parent
    run.finish(exit_code=0 if succeeded else 1)
    if offline:  # without WANDB_PROGRAM, `wandb sync` sends its own path
        command = f"cd {shlex.quote(str(out))} && WANDB_PROGRAM=puppeteer wandb sync wandb/{folder.name}"
        _say(f"W&B's files are kept offline. To send them: {command}")


def json_lines(file: Path, skip: int = 0) -> Iterator[dict[str, Any]]:
    """The whole lines of a file that another process may be writing."""
    with suppress(FileNotFoundError), file.open("rb") as lines:
        yield from (json.loads(line) for line in islice(lines, skip, None) if line.endswith(b"\n"))


def _start(out: Path, tracker: Tracker, config: dict[str, Any]) -> Any:
    """Start or resume the W&B run, with all of its files in the run folder."""
    home = out / "wandb"
    with (home / "stderr.log").open("ab") as file:  # its service is wordy when it fails
        os.dup2(file.fileno(), sys.stderr.fileno())
    os.environ |= {f"WANDB_{kind}_DIR": str(home / kind.lower()) for kind in ("DATA", "CACHE", "ARTIFACT")}
    os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    os.environ.setdefault("WANDB_DOCKER", "unknown")  # or it asks Kubernetes for the image's name
    os.environ.pop("WANDB_SERVICE", None)
    import wandb  # it reads those as it is imported

    _ = wandb.sdk.wandb_setup.singleton().settings  # read in the user's folder, where `wandb offline` keeps its choice
    os.chdir(out)
    if not (home / "run-id").exists():
        write_text(home / "run-id", secrets.token_hex(8))
    waits: dict[str, Any] = dict.fromkeys(("init_timeout", "finish_timeout"), tracker.timeout)
    options: dict[str, Any] = tracker.model_dump(include={"project", "entity", "group"})
    options |= {"id": (home / "run-id").read_text(), "name": out.name, "job_type": "train", "dir": out}
    options |= {"tags": tracker.tags or None, "config": config}
    options["settings"] = wandb.Settings(**_PRIVATE, **waits, finish_timeout_raises=True)
    if not tracker.offline:
        try:
            run = wandb.init(resume="allow", **options)  # with no mode, so that WANDB_MODE and `wandb offline` hold
            if not run.offline and run.url:
                _say(f"W&B: {run.url}")
            return run
        except Exception as error:
            _say("W&B cannot be used, and training goes on without it:", error)
            wandb.teardown()
    return wandb.init(mode="offline", **options)


def _send_router(run: Any, folder: Path) -> None:
    import wandb

    artifact = wandb.Artifact(f"router-{run.id}", "model")
    artifact.add_dir(str(folder), skip_cache=True)
    _send(run, artifact)


def _send_evaluation(run: Any, out: Path, env: Path, episodes: int) -> None:
    """The figures are chosen key by key, so that whatever else eval.json may hold stays on this machine."""
    import wandb

    results = json.loads((out / "eval.json").read_bytes())
    policies, verdict, measures = results["policies"], results["verdict"], ("quality", "cost", "utility", "saving")
    summary = {f"test/{key}": (policies[LEARNED][key] or {}).get("value") for key in measures}
    summary |= {"test/verdict": verdict["result"], "test/best_baseline": verdict["against"]}
    summary |= {f"test/lead_{key}": value for key, value in verdict["lead"].items()}
    summary |= {f"live/{key}": value for key, value in results.get("live", {}).items() if not isinstance(value, str)}
    run.summary.update(summary)
    rows = {
        "comparison": [
            {"policy": name, **{key: (policy[key] or {}).get("value") for key in (*measures, "router_lead")}}
            | {f"router_lead_{end}": policy["router_lead"][end] for end in ("low", "high")}
            for name, policy in policies.items()
        ],
        "cost_quality": [
            {"policy": name, **{key: point[key] for key in ("cost_weight", "quality", "cost", "utility")}}
            for name, policy in policies.items()
            for point in policy["curve"]
        ],
        "agent_usage": [
            {"cost_weight": point["cost_weight"], "agent": agent, "calls_per_task": calls}
            for point in policies[LEARNED]["curve"]
            for agent, calls in point["calls"].items()
        ],
        "episodes": _episodes(out, env, episodes) if episodes else [],
    }
    tables = {
        name: wandb.Table(list(some[0]), [list(row.values()) for row in some]) for name, some in rows.items() if some
    }
    artifact = wandb.Artifact(f"evaluation-{run.id}", "evaluation")
    for name, table in tables.items():
        artifact.add(table, name)
    _send(run, artifact)
    run.log(tables)


def _episodes(out: Path, folder: Path, count: int) -> list[dict[str, Any]]:
    if (env := load_environment(folder)).spec.tasks:
        questions = {task.task_id: task.question for task in env.tasks()}
    else:
        questions = dict(read_recorded(env).tasks.select("task_id", "question").iter_rows())
    rows = islice((row for row in json_lines(out / "episodes.jsonl") if row["policy"] == LEARNED), count)
    return [{"question": questions[row["task_id"]], **row, "calls": " → ".join(row["calls"])} for row in rows]


def _send(run: Any, artifact: Any) -> None:
    """W&B uploads the local path of each of an artifact's files, so these must be relative to the run folder."""
    for entry in artifact.manifest.entries.values():
        entry.local_path = os.path.relpath(entry.local_path)
    run.log_artifact(artifact)


def _say(text: str, error: Exception | None = None) -> None:
    cause = [quotable(str(error) or type(error).__name__, os.environ.get("WANDB_API_KEY"))] if error else []
    with suppress(OSError):  # the terminal may be gone
        print(text, *cause, flush=True)


if __name__ == "__main__":
    ending: Future[bytes] = Future()
    watch_parent(ending.set_result)
    try:
        follow(Path(sys.argv[1]).resolve(), Path(sys.argv[2]), json.loads(sys.argv[3]), int(sys.argv[4]), ending)
    except Exception as failure:
        _say("W&B may lack part of this run; run the same command again to send it.", failure)
