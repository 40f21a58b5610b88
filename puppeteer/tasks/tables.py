"""The one reader of users' tables. Every cell comes out as the text that was written, beside its row's number.

Nothing is inferred, so `NA`, `None` and `007` stay those texts. Rows are numbered as a spreadsheet shows them; in JSON
Lines they are lines.
"""

import csv
import difflib
import gzip
import json
import math
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks import records

MAX_BYTES = 2 * 2**30  # on disk, and again once unpacked
MAX_ROWS = 5_000_000
_BATCH = 20_000


@dataclass(frozen=True)
class Table:
    place: str
    cells: pl.DataFrame  # `row`, and the wanted columns that the file has, as text; an empty cell is null
    semicolons: bool = False  # how spreadsheets save where the decimal sign is a comma

    def refuse(self, wrong: pl.Expr, cause: Callable[[dict[str, Any]], str]) -> None:
        """Raise for the first row where `wrong` holds."""
        rows = self.cells.filter(wrong)
        if rows.height:
            first = rows.row(0, named=True)
            more = f" ({rows.height - 1:,} more like it)" if rows.height > 1 else ""
            raise PuppeteerError(f"{self.place} row {first['row']}: {cause(first)}{more}")

    def refuse_empty(self, *names: str) -> None:
        self.refuse(
            pl.any_horizontal(pl.col(*names).is_null()),
            lambda row: f"{next(name for name in names if row[name] is None)} is empty; fill it in or remove the row",
        )

    def having(self, *columns: pl.Expr | pl.Series, **named: pl.Expr | pl.Series) -> "Table":
        return Table(self.place, self.cells.with_columns(*columns, **named), self.semicolons)


def quoted(cell: object) -> str:
    """A cell as a message shows it."""
    text = " ".join(str(cell).split())
    return "empty" if cell is None else f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), columns: Mapping[str, str] | None = None
) -> Table:
    """`columns` maps our name for a column to the file's. Headers match in any case, and other columns are ignored."""
    columns = columns or {}
    if unknown := [name for name in columns if name not in (*required, *optional)]:
        raise PuppeteerError(f'columns: "{unknown[0]}" is not one of {", ".join([*required, *optional])}')
    taken = {records.header_key(theirs) for theirs in columns.values()}
    wanted = {name: records.header_key(columns.get(name, name)) for name in (*required, *optional)}
    wanted = {name: key for name, key in wanted.items() if name in columns or name in required or key not in taken}
    needed = {name: wanted[name] for name in (*required, *columns)}
    if not path.is_file():
        raise PuppeteerError(f"{path} is not a file; give the path of a table")
    if path.stat().st_size > MAX_BYTES:
        raise _too_large(path, f"{MAX_BYTES / 2**30:g} GiB")
    try:
        with records.opened(path, set(wanted.values()), set(needed.values()), MAX_BYTES) as source:
            cells = as_text(_frame(path, source))
    except UnicodeError as error:
        raise PuppeteerError(f'{path} is not UTF-8 text; save it again as UTF-8 ("CSV UTF-8" in Excel)') from error
    except (gzip.BadGzipFile, BadZipFile, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        raise PuppeteerError(f"{path} is damaged or not what its name says ({error}); export it again") from error
    for name, key in needed.items():
        if source.header and key not in source.header:
            close = difflib.get_close_matches(key, source.header, 1) or ["YOUR_COLUMN"]
            raise PuppeteerError(
                f'{path} has no column "{key}", only {quoted(", ".join(source.header))}; rename one, or map it '
                f"with the setting columns, as in {{{name}: {close[0]}}}"
            )
    if cells.is_empty():
        raise PuppeteerError(f"{path} has no rows of data")
    found = {name: pl.col(f"_{key}") for name, key in wanted.items() if key in source.header}
    return Table(str(path), cells.select("row", **found), source.semicolons)


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Every column but `row` as text, with null for a blank cell."""
    frame = frame.fill_nan(None)  # how pandas writes an empty cell
    texts = [
        pl.Series(column.name, [_text(cell) for cell in column.to_list()], pl.String)
        if column.dtype.is_nested()
        else column.cast(pl.String)
        for column in frame.drop("row")
    ]
    cells = pl.exclude("row")
    return frame.with_columns(texts).with_columns(pl.when(cells.str.contains(r"\S")).then(cells))


def _frame(path: Path, source: records.Source) -> pl.DataFrame:
    """The wanted columns, named `_key` so that none can clash with `row`."""
    if isinstance(source.rows, pl.LazyFrame):
        if source.rows.select(pl.len()).collect().item() > MAX_ROWS:
            raise _too_large(path, f"{MAX_ROWS:,} rows")
        return source.rows.select(pl.all().name.prefix("_")).with_row_index("row", 1).collect()
    schema = pl.Schema({"row": pl.UInt32} | {f"_{key}": pl.String for key in source.keys})
    parts = [pl.DataFrame(schema=schema)]
    while batch := list(islice(source.rows, _BATCH)):
        numbers, *columns = zip(*batch, strict=True)
        parts.append(pl.DataFrame([list(numbers), *([*map(_text, cells)] for cells in columns)], schema, orient="col"))
        if sum(map(len, parts)) > MAX_ROWS:
            raise _too_large(path, f"{MAX_ROWS:,} rows")
    return pl.concat(parts)


def _text(cell: Any) -> str | None:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, default=str)
    # JSON can escape half a character, as when a reply is cut inside an emoji.
    return text if text.isascii() else text.encode(errors="replace").decode()


def _too_large(path: Path, limit: str) -> PuppeteerError:
    return PuppeteerError(f"{path} is over the limit of {limit}; keep a random sample of its tasks")
