"""Imports that only an extra installs."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import requires

from puppeteer.router.errors import PuppeteerError


@contextmanager
def needs(extra: str, what: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise lacking(extra, what) from error


def lacking(extra: str, what: str) -> PuppeteerError:
    """It names the extra's own packages, so the command works whether we came from a clone, a wheel or a git URL."""
    listed = (line.partition("; ") for line in requires("puppeteer-rl") or ())
    packages = [package for package, _, marker in listed if marker == f"extra == '{extra}'"]
    return PuppeteerError(f"{what} needs the `{extra}` extra: pip install {shlex.join(packages)}")
