"""Reporting a run to its tracker.

W&B runs in a process of its own that follows the run folder, so nothing that it does can stall or end training.
"""

import logging
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path

from puppeteer.extras import lacking
from puppeteer.pool.environment import Environment
from puppeteer.processes import child_process
from puppeteer.training.settings import TrainSettings
from puppeteer.training.tracker_settings import Tracker

log = logging.getLogger(__name__)

SUCCEEDED, FAILED = b"succeeded", b"failed"  # what the follower is told when training ends
_STDERR = 2
_START_SECONDS = 30  # for the follower to import W&B and start its service


def check_tracker(tracker: Tracker) -> None:
    if tracker.kind == "wandb" and not find_spec("wandb"):
        raise lacking("wandb", "tracker=wandb")


def modified(file: Path) -> int:
    return file.stat().st_mtime_ns if file.exists() else 0


@contextmanager
def tracked(settings: TrainSettings, env: Environment, out: Path) -> Iterator[None]:
    """It may be entered before the folder is claimed: nothing is written or sent until config.yaml is."""
    if settings.tracker.kind == "local":
        yield
        return
    check_tracker(settings.tracker)
    arguments = str(out), str(env.folder), settings.model_dump_json(), str(modified(out / "config.yaml"))
    with child_process([sys.executable, "-P", "-m", "puppeteer.training.wandb_follower", *arguments], _STDERR) as child:
        ending = FAILED
        try:
            yield
            ending = SUCCEEDED
        finally:
            assert child.stdin
            with suppress(BrokenPipeError):
                child.stdin.write(ending)
            try:
                child.wait(2 * settings.tracker.timeout + _START_SECONDS)
            except subprocess.TimeoutExpired:
                log.warning("W&B did not finish in time; run the same command again to send the rest")
