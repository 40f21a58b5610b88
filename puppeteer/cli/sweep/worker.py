"""The process of one run of a sweep: `python -m puppeteer.cli.sweep.worker OUT PLACE [child]`.

PLACE counts among the plan's pending runs. The process leaves an outcome and a fresh summary. As a child, it stops
as at Ctrl-C when the sweep's own process ends: it makes no new call, and stores the replies that are in flight.
"""

import os
import signal
import sys
import traceback
from pathlib import Path

from puppeteer.cli.main import is_expected, message, start_logging
from puppeteer.cli.sweep.folder import LOG, Run, read_plan, write_outcome
from puppeteer.cli.sweep.summary import summarise
from puppeteer.cli.sweep.validation import validation_figures
from puppeteer.evaluation.summary import summary
from puppeteer.pool.environment import load_environment
from puppeteer.processes import watch_parent
from puppeteer.training.api import command
from puppeteer.training.run import train
from puppeteer.training.settings import TrainSettings


def work(out: Path, run: Run) -> bool:
    """False if the run failed."""
    try:
        settings = TrainSettings.checked(run.settings, run.name)
        results = train(settings, command(settings))
        print(summary(results))
        if stopped := results.get("live", {}).get("stopped"):
            write_outcome(out, run, "stopped", why=stopped)
        else:
            write_outcome(
                out, run, "done", **validation_figures(settings, load_environment(settings.env), out / run.name)
            )
        return True
    except Exception as error:
        print(f"error: {message(error)}" if is_expected(error) else traceback.format_exc(), file=sys.stderr)
        write_outcome(out, run, "failed", why=message(error))
        return False
    except KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
        return False
    finally:
        summarise(out)


def main(out: Path, place: int, child: bool) -> int:
    if child:  # Slurm ends its own jobs
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a command in the background inherits SIG_IGN
        watch_parent(lambda _: os.kill(os.getpid(), signal.SIGINT))
    plan = read_plan(out)
    run = plan.runs[plan.pending[place]]
    with (out / run.name / LOG).open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    start_logging()
    return 0 if work(out, run) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2]), sys.argv[3:] == ["child"]))
