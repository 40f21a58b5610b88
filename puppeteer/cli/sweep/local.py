"""A sweep's runs as processes on this machine. One that crashes or is killed takes no other with it."""

import logging
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from puppeteer.cli.sweep.folder import LOG, Plan, Run, read_outcome, write_outcome

log = logging.getLogger(__name__)

_GRACE_SECONDS = 10  # after Ctrl-C, for a run to store the replies that it has paid for


def worker_command(out: Path) -> list[str]:
    """It lacks only the run's place."""
    return [sys.executable, "-P", "-u", "-m", "puppeteer.cli.sweep.worker", str(out)]


def run_here(out: Path, plan: Plan, jobs: int) -> None:
    waiting = list(enumerate(plan.runs[index] for index in plan.pending))
    running: dict[subprocess.Popen[bytes], Run] = {}
    try:
        while waiting or running:
            while waiting and len(running) < jobs:
                place, run = waiting.pop(0)
                log.info("Run %d of %d: %s", place + 1, len(plan.pending), out / run.name)
                command = [*worker_command(out), str(place)]
                with (out / run.name / LOG).open("ab") as file:  # for what it says before it opens the log itself
                    running[subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=file)] = run
            time.sleep(0.05)
            for process in [process for process in running if process.poll() is not None]:
                _report(out, running.pop(process), process.returncode)
    finally:
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in running:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
            process.kill()
            process.wait()


def _report(out: Path, run: Run, status: int) -> None:
    if read_outcome(out, run)["state"] == "unfinished":
        write_outcome(out, run, "failed", why=_ending(status))
    if status:
        log.warning("%s failed: %s", run.name, read_outcome(out, run).get("why", "see its log"))
    elif run.settings["tracker"]["kind"] == "wandb":  # or no one would learn that a run was not sent
        said = (out / run.name / LOG).read_text("utf-8", "replace").splitlines()
        for line in [line for line in said if line.startswith("W&B")][-1:]:
            log.info("  %s", line)


def _ending(status: int) -> str:
    if status == -9:
        return "its process was killed, as happens when memory runs out; try a lower launcher.jobs"
    return f"its process ended with status {status}"
