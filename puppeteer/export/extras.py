"""Imports that only an extra installs."""

from collections.abc import Iterator
from contextlib import contextmanager

from puppeteer.router.errors import PuppeteerError


@contextmanager
def needs(extra: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise PuppeteerError(f"{error.name} is missing; it comes with an extra: pip install '.[{extra}]'") from error
