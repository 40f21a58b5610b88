"""`puppeteer train -m`: plan the runs, start those that are not finished, and print the summary."""

import logging
from collections.abc import Sequence

from puppeteer.cli.sweep import slurm
from puppeteer.cli.sweep.folder import OUTCOME, SUMMARY_TEXT, check_free, write_plan
from puppeteer.cli.sweep.grid import points_of
from puppeteer.cli.sweep.local import run_here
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
        for index in plan.pending:
            (folder := out / plan.runs[index].name).mkdir(exist_ok=True)
            (folder / OUTCOME).unlink(missing_ok=True)
        write_plan(out, plan)
        summarise(out)
        if finished := len(plan.runs) - len(plan.pending):
            log.info("%d of %d runs are finished already", finished, len(plan.runs))
        if calling and launcher.jobs > 1:
            log.info("These runs call models, so they go one at a time and share their calls")
        if launcher.kind == "slurm" and plan.pending:
            job = slurm.submit(out, len(plan.pending), launcher, calling)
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
