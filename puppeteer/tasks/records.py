"""Each file format as a header and numbered rows.

Text formats go through the standard library's parsers, which say on which row a file goes wrong and keep every digit
of a JSON number; polars reads Parquet and workbooks.
"""

import csv
import gzip
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

import polars as pl

from puppeteer.router.errors import PuppeteerError

MAX_CELL = 16 * 2**20  # characters, in CSV
HEADER_ROWS = 50  # how far down the header is looked for
_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Source:
    header: list[str]  # every column's key; JSON adds to it as its rows are read
    keys: Sequence[str]  # the columns that `rows` holds
    rows: Iterator[Sequence[Any]] | pl.LazyFrame  # a row is its number, then a cell for each key
    semicolons: bool = False


@lru_cache(maxsize=4096)
def header_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", unicodedata.normalize("NFKC", name).strip().casefold())


@contextmanager
def opened(path: Path, wanted: Set[str], needed: Set[str], max_bytes: int) -> Iterator[Source]:
    name = path.name.lower()
    suffix = Path(name.removesuffix(".gz")).suffix
    if name.endswith(".parquet"):
        table = pl.scan_parquet(path, glob=False)
        names = table.collect_schema().names()
        header = [header_key(name) for name in names]
        at = _positions(path, header, wanted)
        yield Source(header, list(at), table.select(pl.nth(i).alias(key) for key, i in at.items()))
    elif name.endswith(".xlsx"):
        with ZipFile(path) as archive:
            if sum(part.file_size for part in archive.infolist()) > max_bytes:
                raise _too_large_unpacked(path)
        yield _workbook(path, wanted, needed)
    elif suffix in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"):
        with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
            lines = _lines(path, file, max_bytes)
            yield _json(path, lines, wanted) if "json" in suffix else _delimited(path, lines, wanted, needed)
    else:
        raise PuppeteerError(f"{path}: name a .csv, .tsv, .jsonl or .json file (or its .gz), a .parquet or an .xlsx")


def _lines(path: Path, file: IO[str], left: int) -> Iterator[str]:
    while line := file.readline(left + 1):
        left -= len(line)
        if left < 0:
            raise _too_large_unpacked(path)
        yield line


def _too_large_unpacked(path: Path) -> PuppeteerError:
    return PuppeteerError(f"{path} unpacks to more than the limit on size; keep a random sample of its tasks")


def _positions(path: Path, header: Sequence[str], wanted: Set[str]) -> dict[str, int]:
    if twice := [key for key in sorted(wanted) if header.count(key) > 1]:
        raise PuppeteerError(f'{path} has two columns called "{twice[0]}"; rename or remove one')
    return {key: i for i, key in enumerate(header) if key in wanted}


def _likeness(cells: Sequence[str], wanted: Set[str], needed: Set[str]) -> tuple[int, int, int]:
    """How much a row looks like the header, which title rows may come before."""
    keys = {header_key(cell[:200]) for cell in cells} - {""}
    return len(keys & needed), len(keys & wanted), 0 if keys & wanted else min(len(keys), 2)


def _delimited(path: Path, lines: Iterator[str], wanted: Set[str], needed: Set[str]) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    top = list(islice(lines, HEADER_ROWS)) or [""]
    start, separator = max(
        ((start, separator) for start in range(len(top)) for separator in _SEPARATORS),
        key=lambda at: _likeness(next(csv.reader([top[at[0]][:100_000]], delimiter=at[1]), []), wanted, needed),
    )
    # Not strict, an unclosed quote would swallow the rest of the file without a word.
    reader = csv.reader(chain(top[start:], lines), delimiter=separator, skipinitialspace=True, strict=True)

    def numbered() -> Iterator[tuple[int, Sequence[str]]]:
        number = start
        try:
            for number, cells in enumerate(reader, start + 1):
                yield number, cells
        except csv.Error as error:
            raise PuppeteerError(
                f'{path} row {number + 1}: {error}; enclose such a cell in quotes, and write a quote inside it as ""'
            ) from error

    return _grid(path, numbered(), wanted, needed, separator == ";")


def _workbook(path: Path, wanted: Set[str], needed: Set[str]) -> Source:
    import fastexcel

    try:
        book = fastexcel.read_excel(path)
        sheets = {
            name: book.load_sheet(name, header_row=None, skip_rows=0, dtypes="string").to_polars().fill_null("")
            for name in book.sheet_names
        }
    except fastexcel.FastExcelError as error:
        raise PuppeteerError(f"{path} is not a workbook that can be read ({error}); save it again") from error
    tops = {
        name: [_likeness(row, wanted, needed) for row in sheet[:HEADER_ROWS].rows()] for name, sheet in sheets.items()
    }
    best = {name: max(top, default=(0, 0, 0)) for name, top in tops.items()}
    if len(fitting := [name for name in best if best[name][0] == len(needed)]) > 1:
        raise PuppeteerError(f"{path}: the sheets {' and '.join(fitting)} each hold a table; put all rows on one")
    name = max(best, key=best.__getitem__)
    start = tops[name].index(best[name]) if tops[name] else 0
    return _grid(path, enumerate(sheets[name][start:].iter_rows(), start + 1), wanted, needed)


def _grid(
    path: Path, rows: Iterator[tuple[int, Sequence[str]]], wanted: Set[str], needed: Set[str], semicolons: bool = False
) -> Source:
    header = [header_key(cell) for cell in next(rows, (0, ()))[1]]
    while header and not header[-1]:
        header.pop()
    at, width = _positions(path, header, wanted), len(header)

    def checked() -> Iterator[Sequence[Any]]:
        for number, cells in rows:
            if not any(map(str.strip, cells)):
                continue
            if len(cells) != width and (len(cells) < width or any(map(str.strip, cells[width:]))):
                raise PuppeteerError(
                    f"{path} row {number} has {len(cells)} cells, but the header has {width}; put quotes around a "
                    "cell that holds the separator or a line break, and remove rows that are not data"
                )
            yield number, *[cells[i] for i in at.values()]

    return Source(header, list(at), checked() if needed <= set(at) else iter(()), semicolons)


def _json(path: Path, lines: Iterator[str], wanted: Set[str]) -> Source:
    header: list[str] = []
    keys = sorted(wanted)

    def rows() -> Iterator[Sequence[Any]]:
        seen: dict[tuple[str, ...], list[str | None]] = {}
        for number, record in _json_values(path, lines):
            if not isinstance(record, dict):
                raise PuppeteerError(f'{path} row {number} is not an object; write {{"column": value, ...}}')
            names = tuple(record)
            if names not in seen:
                found = [header_key(name) for name in names]
                header.extend(key for key in found if key not in header)
                at = _positions(path, found, wanted)
                seen[names] = [names[at[key]] if key in at else None for key in keys]
            yield number, *map(record.get, seen[names])

    return Source(header, keys, rows())


def _json_values(path: Path, lines: Iterable[str]) -> Iterator[tuple[int, Any]]:
    """JSON Lines, or the items of one JSON list. Both go by the name .json."""
    filled = ((number, line) for number, line in enumerate(lines, 1) if not line.isspace())
    for index, (number, line) in enumerate(filled):
        try:
            if index == 0 and line.lstrip().startswith("["):
                yield from enumerate(json.loads(line + "".join(lines), strict=False), 1)
            else:
                yield number, json.loads(line.rstrip(), strict=False)
        except json.JSONDecodeError as error:
            raise PuppeteerError(
                f"{path} line {number + error.lineno - 1} is not valid JSON ({error.msg}, column {error.colno}); "
                "write one object a line, or one list of objects"
            ) from error
        except RecursionError as error:
            raise PuppeteerError(f"{path} line {number} is nested too deeply to read") from error
