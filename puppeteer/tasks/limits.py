"""How large a user's table may be."""

from pathlib import Path

from puppeteer.router.errors import PuppeteerError

MAX_BYTES = 2 * 2**30  # on disk, and again once unpacked
MAX_AT_ONCE = 256 * 2**20  # what cannot be read in parts: a line, a JSON list, a workbook once unpacked
MAX_CELL = 16 * 2**20  # characters, in CSV
MAX_ROWS = 5_000_000  # blank ones too


def check_size(path: Path, size: int, most: int, part: str = "") -> None:
    if size > most:
        raise _over(path, f"{most / 2**20:,.0f} MiB {part}".strip())


def check_rows(path: Path, rows: int) -> None:
    if rows > MAX_ROWS:
        raise _over(path, f"{MAX_ROWS:,} rows")


def _over(path: Path, limit: str) -> PuppeteerError:
    return PuppeteerError(f"{path} is over the limit of {limit}; keep a random sample of its tasks")
