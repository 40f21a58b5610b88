"""Rows of cells under a header, as CSV files and sheets hold them.

CSV goes through the standard library's parser, which says on which row a file goes wrong. polars would fill a short row
with nulls.
"""

import csv
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, tee
from operator import itemgetter

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks import limits
from puppeteer.tasks.headers import HEADER_ROWS, Wanted, header_key

_SEPARATORS = ",;\t|"


@dataclass(frozen=True)
class Source:
    header: Iterable[str]  # every column's name; JSON adds to it as its rows are read
    keys: Sequence[str]  # the columns that `rows` holds
    rows: Iterator[Sequence[str | int | None]]  # a cell for each key, then the row's number
    semicolons: bool = False


def delimited(lines: Iterator[str], wanted: Wanted) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_CELL))
    lines, ahead = tee(lines)
    top = [line[:100_000] for line in islice(ahead, HEADER_ROWS)]
    del ahead  # or every line would be kept for it
    tops = {sign: list(csv.reader(top, delimiter=sign)) or [[]] for sign in _SEPARATORS}
    starts = {sign: wanted.header_among(rows) for sign, rows in tops.items()}
    tabs = ".tsv" in wanted.path.name.lower()  # all that a file of one column has to go by
    sign = max(_SEPARATORS, key=lambda sign: (wanted.likeness(tops[sign][starts[sign]]), tabs and sign == "\t"))
    start, header = starts[sign], tops[sign][starts[sign]]
    for _ in islice(csv.reader(lines, delimiter=sign), start):
        pass  # title rows, whose quotes need not pair up
    # Only where the header has a space after each separator is a space there no part of the cell.
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    # Not strict, an unclosed quote would swallow the rest of the file without a word.
    reader = csv.reader(lines, delimiter=sign, skipinitialspace=spaced, strict=True)

    def numbered() -> Iterator[tuple[int, list[str]]]:
        number = start
        try:
            for number, cells in enumerate(reader, start + 1):
                yield number, cells
        except csv.Error as error:
            cause = f'{error}; enclose such a cell in quotes, and write a quote inside it as ""'
            if "limit" in str(error):
                cause = f"a cell is over the limit of {limits.MAX_CELL:,} characters, or its quote is never closed"
            raise PuppeteerError(f"{wanted.path} row {number + 1}: {cause}") from error

    return grid(numbered(), wanted, semicolons=sign == ";")


def grid(rows: Iterator[tuple[int, list[str]]], wanted: Wanted, semicolons: bool = False) -> Source:
    """`rows` starts with the header."""
    header = next(rows, (0, []))[1]
    at = wanted.positions(header)
    return Source(
        header, list(at), _data(rows, header, at, wanted) if wanted.is_header(header) else iter(()), semicolons
    )


def _data(
    rows: Iterator[tuple[int, list[str]]], header: list[str], at: dict[str, int], wanted: Wanted
) -> Iterator[Sequence[str | int]]:
    keys = list(map(header_key, header))
    named = 1 + max(place for place, key in enumerate(keys) if key)
    names, probe, pick = set(keys), at[min(wanted.needed or at)], itemgetter(*at.values(), -1)
    width, like, longest = None, "the header", max(map(len, header)) + len('\ufeff""')
    for number, cells in rows:
        if number > limits.MAX_ROWS:
            limits.check_rows(wanted.path, number)
        cell = cells[probe] if probe < len(cells) else ""
        if not cell.strip() and not any(map(str.strip, cells)):
            continue
        # Files that were joined repeat their header.
        if (len(cell) <= longest and header_key(cell) in names) or len(cells) != (width or len(header)):
            if list(map(header_key, cells)) == keys:
                continue
            if wanted.is_header(cells):
                raise PuppeteerError(
                    f"{wanted.path} row {number} is another header; give all rows the same columns, under one header"
                )
        # Some programs end every row with a separator. One row that is longer than the others has a cell cut in two.
        if width is None and len(cells) >= named:
            width, like = len(cells), like if len(cells) == len(header) else f"row {number}"
        if len(cells) != width or (width > len(header) and any(map(str.strip, cells[len(header) :]))):
            other = f"the header has {len(header)}" if width in (None, len(cells)) else f"{like} has {width}"
            raise PuppeteerError(
                f"{wanted.path} row {number} has {len(cells)} cells, but {other}; put quotes around a cell that holds "
                "the separator or a line break, and remove rows that are not data"
            )
        yield pick([*cells, number])
