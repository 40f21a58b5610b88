"""The process that holds a W&B run, and the only code that knows W&B. `tracking.tracked` starts it.

Its input is a line that describes the run and then, only if training ended well, the findings.
"""

import json
import os
import secrets
import shlex
import sys
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from puppeteer.models.keys import quotable
from puppeteer.router.files import write_text
from puppeteer.training.following import NewRounds, stamp
from puppeteer.training.tracker_settings import Tracker

POLL_SECONDS = 0.5

# Left to itself, W&B sends the host's name, the command line, paths, console output, packages, code and git state.
_RETICENT: dict[str, Any] = {
    "host": "",
    "program": "puppeteer",
    "console": "off",
    "save_code": False,
    "disable_code": True,
    "disable_git": True,
    "disable_job_creation": True,
    "label_disable": True,
    "sagemaker_disable": True,
    "x_disable_meta": True,
    "x_disable_stats": True,
    "x_disable_machine_info": True,
    "x_save_requirements": False,
    "silent": True,
}


def follow(opening: dict[str, Any], ended: Future[bytes]) -> None:
    out, tracker = Path(opening["out"]).resolve(), Tracker(**opening["values"]["tracker"])
    while not _claimed(out, opening):
        if wait([ended], POLL_SECONDS).done and not _claimed(out, opening):
            return  # the run was refused
    lock = FileLock(out / "wandb" / ".lock")  # held until this process ends; that of a killed run may still be closing
    while not lock.is_locked:
        with suppress(Timeout):
            lock.acquire(POLL_SECONDS)
        if not lock.is_locked and ended.done() and not _findings(ended):
            return  # the same command was run twice at once, and this one was refused
    _move_into(out)
    run = _start(out, tracker, opening["config"])
    if run.disabled:
        return
    run.define_metric("*", step_metric="round")
    # What W&B says that it has: after an outage, that is less than it was sent.
    rounds, done = NewRounds(out / "metrics.jsonl", run.summary.get("round", 0)), False
    while not done:
        done = bool(wait([ended], POLL_SECONDS).done)
        for metrics in rounds:
            run.log(metrics)
    if findings := _findings(ended):
        _conclude(run, findings, out / "router" if tracker.router else None)
    offline, folder = run.offline, Path(run.dir).parent
    run.finish(exit_code=0 if findings else 1)
    if offline:  # without WANDB_PROGRAM, `wandb sync` sends its own path
        command = f"cd {shlex.quote(str(out))} && WANDB_PROGRAM=puppeteer wandb sync wandb/{folder.name}"
        _say(f"W&B's files are kept offline. To send them: {command}")


def _findings(ended: Future[bytes]) -> dict[str, Any] | None:
    return json.loads(ended.result() or "null")


def _move_into(out: Path) -> None:
    """Keep all of W&B's files in the run folder."""
    home = out / "wandb"
    with (home / "stderr.log").open("ab") as file:  # its service is wordy when it fails
        os.dup2(file.fileno(), sys.stderr.fileno())
    os.environ |= {f"WANDB_{kind}_DIR": str(home / kind.lower()) for kind in ("DATA", "CACHE", "ARTIFACT")}
    os.environ |= {"WANDB_ERROR_REPORTING": "false", "WANDB_SILENT": "true"}
    os.environ.setdefault("WANDB_DOCKER", "unknown")  # or it asks Kubernetes for the image's name
    os.environ.pop("WANDB_SERVICE", None)
    from wandb.sdk.wandb_setup import singleton  # it reads those as it is imported

    _ = singleton().settings  # loaded before leaving the user's folder, where `wandb offline` keeps its choice
    os.chdir(out)


def _claimed(out: Path, opening: dict[str, Any]) -> bool:
    """A run writes its settings once it holds the folder's lock and nothing is left to refuse it."""
    if stamp(out / "config.yaml") in (None, opening["stamp"]):
        return False
    return opening["values"].items() <= yaml.safe_load((out / "config.yaml").read_bytes()).items()


def _start(out: Path, tracker: Tracker, config: dict[str, Any]) -> Any:
    import wandb

    if not (id_file := out / "wandb" / "run-id").exists():
        write_text(id_file, secrets.token_hex(8))
    waits: dict[str, Any] = dict.fromkeys(("init_timeout", "finish_timeout"), tracker.timeout)
    options: dict[str, Any] = tracker.model_dump(include={"project", "entity", "group"}) | {
        "tags": tracker.tags or None,
        "id": id_file.read_text(),
        "name": out.name,
        "job_type": "train",
        "dir": out,
        "config": config,
        "settings": wandb.Settings(**_RETICENT, **waits, finish_timeout_raises=True),
    }
    if not tracker.offline:
        try:
            run = wandb.init(resume="allow", **options)  # with no mode, so that WANDB_MODE and `wandb offline` hold
            if not run.offline and run.url:
                _say(f"W&B: {run.url}")
            return run
        except Exception as error:
            _say(f"W&B cannot be used, and training goes on without it: {_quoted(error)}")
            wandb.teardown()
    return wandb.init(mode="offline", **options)


def _conclude(run: Any, findings: dict[str, Any], router: Path | None) -> None:
    import wandb

    run.summary.update(findings["summary"])
    tables = {
        name: wandb.Table(list(rows[0]), [list(row.values()) for row in rows])
        for name, rows in findings["tables"].items()
    }
    if tables:
        evaluation = wandb.Artifact(f"evaluation-{run.id}", "evaluation")
        for name, table in tables.items():
            evaluation.add(table, name)
        _send(run, evaluation)
        run.log(tables)
    if router:
        model = wandb.Artifact(f"router-{run.id}", "model")
        model.add_dir(str(router), skip_cache=True)
        _send(run, model)


def _send(run: Any, artifact: Any) -> None:
    """W&B uploads the local path of each of an artifact's files, so these must be relative to the run folder."""
    for entry in artifact.manifest.entries.values():
        entry.local_path = os.path.relpath(entry.local_path)
    run.log_artifact(artifact)


def _quoted(error: Exception) -> str:
    return quotable(str(error) or type(error).__name__, os.environ.get("WANDB_API_KEY"))


def _say(text: str) -> None:
    with suppress(OSError):  # the terminal may be gone
        print(text, flush=True)


if __name__ == "__main__":
    with ThreadPoolExecutor(1) as reader:
        try:
            follow(json.loads(sys.stdin.buffer.readline()), reader.submit(sys.stdin.buffer.read))
        except Exception as failure:
            _say(f"W&B may lack part of this run; run the same command again to send it. {_quoted(failure)}")
