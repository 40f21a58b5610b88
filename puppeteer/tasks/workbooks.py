"""An .xlsx file's table, with each cell as the text that was typed into it.

That takes a cell's format: 50% is stored as 0.5, and 007 as 7. polars' own Excel engine does not give formats, and it
fills memory with a sheet's whole rectangle, however few cells are in it. So this reads with openpyxl, a row at a time.
"""

import re
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks import limits
from puppeteer.tasks.grids import Source, grid
from puppeteer.tasks.headers import HEADER_ROWS, Wanted

_DIGITS = 15  # that a spreadsheet keeps of a number
_LONGEST = 32_767  # characters that it keeps of a text
_COLUMNS = 1000  # that are looked at
# openpyxl has no error of its own for a file that it cannot read.
_DAMAGE = (AttributeError, LookupError, OSError, RuntimeError, SyntaxError, TypeError, ValueError)
_AS_TEXT = "format the column as text, and enter its values again"


@contextmanager
def workbook(wanted: Wanted) -> Iterator[Source]:
    path = wanted.path
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):  # of styles and rules that it cannot keep

        def book(results: bool) -> Any:
            return stack.enter_context(closing(load_workbook(path, True, data_only=results, keep_links=False)))

        try:
            with ZipFile(path) as archive:
                size = sum(part.file_size for part in archive.infolist())
            limits.check_size(path, size, limits.MAX_AT_ONCE, "for a workbook once unpacked (CSV may be larger)")
            sheet, start, header = _table(book(results=False).worksheets, wanted)
            # A cell is read as its formula or as its result, and only both tell a missing result from a blank.
            results = cache(
                lambda: enumerate(_rows(book(results=True)[sheet.title], start + 2, len(header)), start + 2)
            )
            yield grid(chain([(start + 1, header)], _texts(sheet, start + 2, header, results, wanted)), wanted)
        except _DAMAGE as error:
            raise PuppeteerError(f"{path} is damaged or not what its name says ({error}); save it again") from error


def _rows(sheet: Any, first: int, width: int) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state a wrong size, and rows would be lost
    return sheet.iter_rows(min_row=first, max_col=width)


def _table(sheets: list[Any], wanted: Wanted) -> tuple[Any, int, list[str]]:
    """The sheet, the number of rows above its header, and the header."""
    found = []
    for sheet in (sheet for sheet in sheets if sheet.sheet_state == "visible"):
        top = [[str(cell.value or "") for cell in row] for row in islice(_rows(sheet, 1, _COLUMNS), HEADER_ROWS)]
        start = wanted.header_among(top)
        header = top[start] if top else []
        while header and not header[-1].strip():
            header.pop()
        found.append((sheet, start, header))
    if len(fitting := [sheet.title for sheet, _, header in found if wanted.is_header(header)]) > 1:
        raise PuppeteerError(
            f"{wanted.path}: the sheets {' and '.join(fitting)} each hold a table; join them, or hide all but one"
        )
    return max(found, key=lambda table: wanted.likeness(table[2]))


def _texts(
    sheet: Any, first: int, header: list[str], results: Callable[[], Iterator[tuple[int, Any]]], wanted: Wanted
) -> Iterator[tuple[int, list[str]]]:
    used = wanted.positions(header).values()
    for number, cells in enumerate(_rows(sheet, first, len(header)), first):
        texts = [str(cell.value or "") for cell in cells]
        computed = any(cells[at].data_type == "f" for at in used)
        shown = next(row for at, row in results() if at == number) if computed else cells
        for at in used:
            try:
                if cells[at].data_type == "f" and shown[at].value is None and shown[at].data_type == "n":
                    raise _Altered("is a formula without a result; open and save the file, or write the cell as text")
                texts[at] = _typed(shown[at])
            except _Altered as cause:
                raise PuppeteerError(f"{wanted.path} row {number}: {header[at].strip()} {cause}") from None
        yield number, texts


class _Altered(Exception):
    """What was typed into a cell can no longer be told."""


def _typed(cell: Any) -> str:
    value = cell.value
    if value is None:
        return ""
    if cell.data_type == "e":
        raise _Altered(f"is the error {value}; correct it, or {_AS_TEXT}")
    if cell.data_type == "d":
        raise _Altered(f"is the date or time {value}, as a spreadsheet makes of 1/2 or 3-4; {_AS_TEXT}")
    if isinstance(value, str):
        if len(value) == _LONGEST:
            raise _Altered(f"was cut off at a spreadsheet's limit of {_LONGEST:,} characters; export it as CSV instead")
        return unescape(value).encode(errors="replace").decode().replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).lower()
    if abs(value) >= 10**_DIGITS:
        raise _Altered(f"is {value:.{_DIGITS}g}, and a spreadsheet keeps only {_DIGITS} digits; {_AS_TEXT}")
    if "%" in re.sub(r'"[^"]*"|[\\_].', "", cell.number_format):  # a quoted or escaped sign is only a label
        return f"{100 * value:.{_DIGITS}g}%"
    text = f"{value:.{_DIGITS}g}"
    return text.zfill(len(cell.number_format)) if text.isdigit() and not cell.number_format.strip("0") else text
