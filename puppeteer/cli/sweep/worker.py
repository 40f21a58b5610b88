"""The process of one run of a sweep: `python -m puppeteer.cli.sweep.worker OUT PLACE`, with a place among the pending.

It is handed no objects and returns none. It reads the plan, and leaves an outcome and a fresh summary.
"""

import os
import sys
import traceback
from pathlib import Path

from puppeteer.cli.main import is_expected, message, start_logging
from puppeteer.cli.sweep.folder import LOG, Run, read_plan, write_outcome
from puppeteer.cli.sweep.summary import summarise
from puppeteer.cli.sweep.validation import standing
from puppeteer.cli.train import command
from puppeteer.evaluation.summary import summary
from puppeteer.pool.environment import load_environment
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
            write_outcome(out, run, "done", **standing(settings, load_environment(settings.env), out / run.name))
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


def main(out: Path, place: int) -> int:
    plan = read_plan(out)
    run = plan.runs[plan.pending[place]]
    with (out / run.name / LOG).open("ab") as log:
        for stream in (sys.stdout, sys.stderr):
            os.dup2(log.fileno(), stream.fileno())
    start_logging()
    return 0 if work(out, run) else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]), int(sys.argv[2])))
