"""`puppeteer train -m`: plan the runs, start those that are not finished, and print the summary."""

import logging
import sys
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from threading import Event

from puppeteer.cli.sweep import slurm
from puppeteer.cli.sweep.folder import LOG, SUMMARY_TEXT, Plan, Run, check_free, read_outcome, write_outcome, write_plan
from puppeteer.cli.sweep.grid import points_of
from puppeteer.processes import child_process
from puppeteer.router.errors import PuppeteerError

log = logging.getLogger(__name__)


def run_sweep(arguments: Sequence[str]) -> None:
    points = points_of(arguments)  # mistakes in them need not wait for torch
    from puppeteer.cli.sweep.planning import plan_of, sweep_folder
    from puppeteer.cli.sweep.summary import summarise
    from puppeteer.training.run_folder import locked

    out, launcher = sweep_folder(points), points[0].settings.launcher
    check_free(out)
    if launcher.kind == "slurm":
        slurm.check_slurm(out)
    plan, calling = plan_of(points, out)
    with locked(out):
        if jobs := slurm.queued(out):
            print(f"{summarise(out)[1]}\n\nSlurm job {', '.join(jobs)} is still at work here, so nothing was started.")
            return
        write_plan(out, plan)
        summarise(out)
        if finished := len(plan.runs) - len(plan.pending):
            log.info("%d of %d runs are finished already", finished, len(plan.runs))
        if calling and launcher.jobs > 1:
            log.info("These runs call models, so they go one at a time and share their calls")
        if launcher.kind == "slurm" and plan.pending:
            job = slurm.submit(out, worker_command(out), len(plan.pending), launcher, calling)
            print(f"Slurm job {job} has {len(plan.pending)} runs. As they end, they update {out / SUMMARY_TEXT}.")
            print(f"Run this command again to see it, or to resume. `scancel {job}` stops them.")
            return
        run_here(out, plan, 1 if calling else launcher.jobs)
        summary, text = summarise(out)
    print(text)
    if left := [run for run in summary["unranked"] if run["state"] != "done"]:
        raise PuppeteerError(
            f"{len(left)} of {len(plan.runs)} runs did not finish; run the same command again to go on"
        )


def worker_command(out: Path) -> list[str]:
    """The command of one run, up to its place among the pending runs."""
    return [sys.executable, "-P", "-u", "-m", "puppeteer.cli.sweep.worker", str(out)]


def run_here(out: Path, plan: Plan, jobs: int) -> None:
    """Each run is a process of its own, so one that crashes or is killed takes no other with it."""
    stopping = Event()

    def run_one(place: int) -> None:
        run = plan.runs[plan.pending[place]]
        log.info("Run %d of %d: %s", place + 1, len(plan.pending), out / run.name)
        command = [*worker_command(out), str(place), "child"]
        with (out / run.name / LOG).open("ab") as output, child_process(command, output) as child:
            while child.poll() is None:
                if stopping.wait(0.05):
                    return
        _report(out, run, child.returncode)

    threads = ThreadPoolExecutor(jobs)
    try:
        for future in [threads.submit(run_one, place) for place in range(len(plan.pending))]:
            while wait([future], 0.05).not_done:  # once polars is loaded, Ctrl-C does not break an endless wait
                pass
            future.result()
    finally:
        threads.shutdown(wait=False, cancel_futures=True)
        stopping.set()
        threads.shutdown()


def _report(out: Path, run: Run, status: int) -> None:
    if read_outcome(out, run)["state"] == "unfinished":
        killed = "its process was killed, as happens when memory runs out; try a lower launcher.jobs"
        write_outcome(out, run, "failed", why=killed if status == -9 else f"its process ended with status {status}")
    if status:
        log.warning("%s failed: %s", run.name, read_outcome(out, run).get("why", "see its log"))
    elif run.settings["tracker"]["kind"] == "wandb":  # or no one would learn that a run was not sent
        said = (out / run.name / LOG).read_text("utf-8", "replace").splitlines()
        for line in [line for line in said if line.startswith("W&B")][-1:]:
            log.info("  %s", line)
