"""The one reader of users' tables. Every cell comes out as the text that was written, beside its row's number.

Nothing is inferred, so `NA`, `None` and `007` stay those texts. Rows are numbered as a spreadsheet shows them; in JSON
Lines they are lines.
"""

import csv
import gzip
import logging
import re
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.headers import Wanted, header_key, mapping, meant_for
from puppeteer.tasks.readers import read_columns, text_of

logger = logging.getLogger(__name__)

_EXACT_FLOATS = 2**53
_NAMES_SHOWN = 12
_LIKE_DATA = re.compile(r"^-?[\d.,]+$|[?？。]|.{40}")  # a number or a sentence
# Leaving these out changes the result without an error, so a column that may be one of them is pointed out.
_EASILY_MISSED = ("split", "options", "context", "aliases")


@dataclass(frozen=True)
class Table:
    place: str
    cells: pl.DataFrame  # `row`, and the wanted columns that the file has, as text; an empty cell is null
    semicolons: bool = False  # how spreadsheets save where the decimal sign is a comma
    unread: Sequence[str] = ()  # the file's other columns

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
        return replace(self, cells=self.cells.with_columns(*columns, **named))


def quoted(cell: object) -> str:
    """A cell as a message shows it."""
    text = " ".join("".join(c if c.isprintable() else " " for c in str(cell)[:1000]).split())
    return "empty" if cell is None else f'"{text[:60]}…"' if len(text) > 60 else f'"{text}"'


def listed(names: Sequence[str]) -> str:
    """Columns as a message shows them."""
    names = [name for name in names if name.strip()]
    return ", ".join(map(quoted, names[:_NAMES_SHOWN])) + ", …" * (len(names) > _NAMES_SHOWN)


def read_table(
    path: Path, required: Sequence[str], optional: Sequence[str] = (), columns: Mapping[str, str] | None = None
) -> Table:
    """`columns` maps our name for a column to the file's, or to a path into its JSON, such as `usage.prompt_tokens`.

    Headers match in any case, and other columns are ignored.
    """
    columns, ours = columns or {}, (*required, *optional)
    if unknown := [name for name in columns if name not in ours]:
        raise PuppeteerError(f'columns: "{unknown[0]}" is not one of {", ".join(ours)}; write {{ours: yours}}')
    taken = _keys(columns.values())
    theirs = {name: name for name in ours if name in required or header_key(name) not in taken} | dict(columns)
    if not path.is_file():
        raise PuppeteerError(f"{path} is not a file; give the path of a table")
    keys = _keys(theirs.values())
    needed = {header_key(theirs[name]) for name in (*required, *columns) if "." not in theirs[name]}
    if "messages" in ours:
        needed.discard("question")
    try:
        header, frame, semicolons = read_columns(Wanted(path, keys, needed))
        cells = as_text(frame)
    except (gzip.BadGzipFile, BadZipFile, EOFError, zlib.error, csv.Error, pl.exceptions.PolarsError) as error:
        raise PuppeteerError(f"{path} is damaged or not what its name says ({error}); export it again") from error
    except UnicodeDecodeError as error:
        raise PuppeteerError(f'{path} is not UTF-8 text; save it again as UTF-8 ("CSV UTF-8" in Excel)') from error
    except RecursionError as error:
        raise PuppeteerError(f"{path} has a cell that is nested too deeply to read") from error
    present = set(map(header_key, header)) & keys
    found = {name: column for name in theirs if (column := _column(theirs[name], present)) is not None}
    if "messages" in found and "question" not in columns:  # a conversation stands in for the question
        found.setdefault("question", pl.lit(None, pl.String))
    unread = [name for name in header if header_key(name) not in {"", *keys}]
    if header and (missing := [name for name in dict.fromkeys((*required, *columns)) if name not in found]):
        if not found and any(map(_LIKE_DATA.search, header)):
            raise PuppeteerError(
                f"{path} has no header: its first row, {listed(header)}, looks like data; add a first row that names "
                f"the columns, such as {' and '.join(required)}"
            )
        raise PuppeteerError(
            f"{path} has no column {' or '.join(quoted(theirs[name]) for name in missing)} among "
            f"{listed(header)}; rename one, or map it with the setting columns, as in {mapping(missing, header)}"
        )
    if cells.is_empty():
        raise PuppeteerError(f"{path} has no rows of data")
    cells = cells.select("row", **found)
    if empty := [name for name in columns if "." in columns[name] and cells[name].is_null().all()]:
        raise PuppeteerError(f"{path}: no row has anything at {quoted(columns[empty[0]])}; check its spelling")
    for name in _EASILY_MISSED:
        if name in ours and name not in found and (other := meant_for(name, unread)):
            logger.warning(
                "%s: %s is ignored; to use it, set columns to %s", path, quoted(other), mapping([name], unread)
            )
    return Table(str(path), cells, semicolons, unread)


def _keys(names: Iterable[str]) -> set[str]:
    """A name with a dot is a column's, or a path into one."""
    return {header_key(part) for name in names for part in (name, name.partition(".")[0])}


def _column(name: str, present: set[str]) -> pl.Expr | None:
    root, *steps = name.split(".")
    if header_key(name) in present:
        return pl.col(f"_{header_key(name)}")
    if header_key(root) not in present:
        return None
    inner = "".join(f"[{step}]" if step.lstrip("-").isdigit() else f"[{step!r}]" for step in steps)
    return _or_null(pl.col(f"_{header_key(root)}").str.json_path_match(f"${inner}"))


def as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Every column but `row` as text, with null for a blank cell."""
    frame = frame.fill_nan(None)  # how pandas writes an empty cell
    return frame.with_columns(map(_texts, frame.drop("row"))).with_columns(_or_null(pl.exclude("row")))


def _texts(column: pl.Series) -> pl.Series:
    if column.dtype.is_nested():
        return pl.Series(column.name, [text_of(cell) for cell in column.to_list()], pl.String)
    # One empty cell makes pandas store a column's whole numbers as 18.0.
    if column.dtype.is_float() and ((column == column.round()) & (column.abs() < _EXACT_FLOATS)).all():
        column = column.cast(pl.Int64)
    return column.cast(pl.String)


def _or_null(cells: pl.Expr) -> pl.Expr:
    return pl.when(cells.str.contains(r"\S")).then(cells)
