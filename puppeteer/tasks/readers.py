"""Reading the wanted columns of a CSV, JSON, Parquet or .xlsx file into a data frame.

CSV and JSON go through the standard library's parsers. Unlike those of polars, they say on which row a file goes wrong,
keep every digit of a number, and do not fill a short row with nulls.
"""

import csv
import gzip
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple
from zipfile import ZipFile

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.headers import HEADER_ROWS, Wanted, header_key

MAX_BYTES = 2 * 2**30  # on disk, and again once unpacked
MAX_AT_ONCE = 256 * 2**20  # what cannot be read in parts: a JSON list, or a workbook once unpacked
MAX_CELL = 16 * 2**20  # characters, in CSV
MAX_ROWS = 5_000_000  # blank ones too
_JSON_FIX = 'write one object a line, or one list of objects, as pandas does with orient="records"'


class Columns(NamedTuple):
    header: list[str]  # the names of all the file's columns
    frame: pl.DataFrame  # `row`, and the wanted columns, each named by its key after an underscore
    semicolons: bool = False


def read_columns(wanted: Wanted) -> Columns:
    path, name = wanted.path, wanted.path.name.lower()
    _check_limit(path, path.stat().st_size, MAX_BYTES, "bytes")
    if name.endswith(".parquet"):
        return _parquet(wanted)
    if name.endswith(".xlsx"):
        from puppeteer.tasks.workbooks import sheet_rows

        with ZipFile(path) as archive:
            _check_limit(path, sum(part.file_size for part in archive.infolist()), MAX_AT_ONCE, "bytes once unpacked")
        return _under_header(sheet_rows(wanted), wanted)
    suffix = Path(name.removesuffix(".gz")).suffix
    if suffix not in (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson"):
        raise PuppeteerError(f"{path}: name a .csv, .tsv, .jsonl or .json file (or its .gz), a .parquet or an .xlsx")
    if name.endswith(".gz"):
        with gzip.open(path) as unpacked:  # seeking keeps nothing in memory, and stops at the end
            _check_limit(path, unpacked.seek(MAX_BYTES + 1), MAX_BYTES, "bytes once unpacked")
    with (gzip.open if name.endswith(".gz") else open)(path, "rt", encoding="utf-8-sig") as file:
        return _json(file, wanted) if "json" in suffix else _csv(file, wanted)


def _check_limit(path: Path, size: int, most: int, unit: str) -> None:
    if size > most:
        raise PuppeteerError(f"{path} is over the limit of {most:,} {unit}; keep a random sample of its tasks")


def _frame(keys: Iterable[str], rows: Iterator[Sequence[Any]]) -> pl.DataFrame:
    """Each of `rows` is its number, and then a cell for each key."""
    schema = pl.Schema({"row": pl.UInt32} | {f"_{key}": pl.String for key in keys})
    parts = [pl.DataFrame(schema=schema)]
    while batch := list(islice(rows, 10_000)):
        parts.append(pl.DataFrame(list(zip(*batch, strict=True)), schema, orient="col"))
    return pl.concat(parts)


def _parquet(wanted: Wanted) -> Columns:
    table = pl.scan_parquet(wanted.path, glob=False)
    header = table.collect_schema().names()
    _check_limit(wanted.path, table.select(pl.len()).collect().item(), MAX_ROWS, "rows")
    table = table.select(pl.nth(at).alias(f"_{key}") for key, at in wanted.positions(header).items())
    sizes = table.select(pl.col(pl.String).str.len_bytes().cast(pl.Int64).sum()).collect(engine="streaming")
    _check_limit(wanted.path, sum(int(column.sum()) for column in sizes), MAX_BYTES, "bytes once unpacked")
    return Columns(header, table.with_row_index("row", 1).collect())


def _csv(file: IO[str], wanted: Wanted) -> Columns:
    """The separator is the one under which a row looks most like the header."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL))
    top = [line[:100_000] for line in islice(file, HEADER_ROWS)]
    headers = {sign: wanted.header_among(csv.reader(top, delimiter=sign)) for sign in ",;\t|"}
    tabs = ".tsv" in wanted.path.name.lower()  # all that a file of one column has to go by
    sign = max(headers, key=lambda sign: (wanted.likeness(headers[sign][1]), tabs and sign == "\t"))
    number, header = headers[sign]
    file.seek(0)
    list(islice(csv.reader(file, delimiter=sign), number))  # title rows, whose quotes need not pair up
    # Only where the header has a space after each separator is a space there no part of the cell.
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])

    def rows(number: int) -> Iterator[tuple[int, list[str]]]:
        try:
            # Not strict, an unclosed quote would swallow the rest of the file without a word.
            for cells in csv.reader(file, delimiter=sign, skipinitialspace=spaced, strict=True):
                yield (number := number + 1), cells
        except csv.Error as error:
            fix = 'enclose such a cell in quotes, and write a quote inside it as ""'
            raise PuppeteerError(f"{wanted.path} row {number + 1}: {error}; {fix}") from error

    return _under_header(rows(number), wanted)._replace(semicolons=sign == ";")


def _under_header(rows: Iterator[tuple[int, list[str]]], wanted: Wanted) -> Columns:
    """`rows` are numbered, and start with the header."""
    header = next(rows, (0, []))[1]
    at, keys = wanted.positions(header), list(map(header_key, header))

    def data() -> Iterator[Sequence[Any]]:
        places, width, probe = list(at.values()), None, at[min(wanted.needed or at)]
        for number, cells in rows:
            _check_limit(wanted.path, number, MAX_ROWS, "rows")
            if not any(map(str.strip, cells)):
                continue
            # Files that were joined repeat their header. Looking at one cell first keeps this quick.
            unusual = len(cells) != (width or len(header)) or header_key(cells[probe]) in keys
            if unusual and wanted.is_header(cells):
                if list(map(header_key, cells)) == keys:
                    continue
                raise PuppeteerError(f"{wanted.path} row {number} is another header; give all rows the same columns")
            # Some programs end every row with a separator. One row that is longer than the first has a cell cut in two.
            width = width or (len(header) if any(keys[len(cells) :]) else len(cells))
            if len(cells) != width or (width > len(header) and "".join(cells[len(header) :]).strip()):
                other = f"the header has {len(header)}" if width in (len(header), len(cells)) else f"others {width}"
                raise PuppeteerError(
                    f"{wanted.path} row {number} has {len(cells)} cells, but {other}; put quotes around a cell that "
                    "holds the separator or a line break, and remove rows that are not data"
                )
            yield [number] + [cells[place] for place in places]

    return Columns(header, _frame(at, data() if wanted.is_header(header) else iter(())))


class _Written(float):
    """A number that knows its spelling: the version 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text


def text_of(cell: Any) -> str | None:
    """A JSON value as the text of a cell."""
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, _Written):
        return cell.text
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, default=str)
    # JSON can escape half a character, as when a reply is cut inside an emoji.
    return text if text.isascii() else text.encode(errors="replace").decode()


def _json(file: IO[str], wanted: Wanted) -> Columns:
    header: dict[str, None] = {}
    keys = sorted(wanted.keys)

    def data() -> Iterator[Sequence[Any]]:
        names: tuple[str, ...] | None = None
        for number, record in _json_values(file, wanted):
            _check_limit(wanted.path, number, MAX_ROWS, "rows")
            if not isinstance(record, dict):
                raise PuppeteerError(f"{wanted.path} row {number} is not an object; {_JSON_FIX}")
            if names != (names := tuple(record)):
                header.update(dict.fromkeys(names))
                at = wanted.positions(names)
                if len(names) > 1 and all(map(_is_column, record.values())):
                    raise PuppeteerError(f"{wanted.path} row {number} holds whole columns; {_JSON_FIX}")
            yield [number] + [text_of(record[names[at[key]]]) if key in at else None for key in keys]

    frame = _frame(keys, data())
    return Columns(list(header), frame)


def _is_column(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(str.isdigit, value))
    return isinstance(value, list) and not any(isinstance(item, dict) for item in value)


def _json_values(file: IO[str], wanted: Wanted) -> Iterator[tuple[int, Any]]:
    """The lines of JSON Lines, or the items of one list, which may stand in an object. Both go by the name .json."""
    decoder, first = json.JSONDecoder(strict=False, parse_float=_Written), True
    for number, line in enumerate(file, 1):
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        if first and (line.startswith("[") or not line.endswith("}")):
            line += "\n" + (rest := file.read(MAX_AT_ONCE + 1))
            _check_limit(wanted.path, len(rest), MAX_AT_ONCE, "characters for a JSON list (JSON Lines may be larger)")
        try:
            value = decoder.decode(line)
        except ValueError as error:
            number += getattr(error, "lineno", 1) - 1
            cause = f"{error.msg}, column {error.colno}" if isinstance(error, json.JSONDecodeError) else "a huge number"
            raise PuppeteerError(f"{wanted.path} line {number} is not valid JSON ({cause}); {_JSON_FIX}") from error
        if first and isinstance(value, dict) and not wanted.is_header(value):
            value = _wrapped_list(value, wanted) or value
        if first and isinstance(value, list):
            if any(map(str.strip, file)):
                raise PuppeteerError(f"{wanted.path} has more lines after its list of rows; {_JSON_FIX}")
            yield from enumerate(value, 1)
        else:
            yield number, value
        first = False


def _wrapped_list(value: dict[str, Any], wanted: Wanted) -> list[Any] | None:
    """The list of rows in an object such as {"version": 1, "examples": [...]}."""
    firsts = {key: items[0] for key, items in value.items() if isinstance(items, list) and items}
    keys = [key for key, row in firsts.items() if isinstance(row, dict) and wanted.positions(list(row))]
    if len(keys) > 1:
        raise PuppeteerError(f"{wanted.path} holds the lists {' and '.join(keys)}; join them, or keep one")
    return value[keys[0]] if keys else None
