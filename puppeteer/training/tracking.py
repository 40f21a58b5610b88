"""Reporting a run to its tracker."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from puppeteer.pool.environment import Environment
from puppeteer.training.settings import TrainSettings


@contextmanager
def tracked(settings: TrainSettings, env: Environment, out: Path) -> Iterator[None]:
    yield
