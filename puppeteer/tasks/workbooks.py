"""The rows of an .xlsx file's table, with each cell as the text that was typed into it.

That takes a cell's format, since 50% is stored as 0.5 and 007 as 7. Of the Excel readers, only openpyxl gives it.
"""

import re
import warnings
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.headers import HEADER_ROWS, Wanted

_DIGITS = 15  # that a spreadsheet keeps of a number
_LONGEST = 32_767  # characters that it keeps of a text
_COLUMNS = 1000  # that are looked at
# openpyxl has no error of its own for a file that it cannot read.
_DAMAGE = (AttributeError, LookupError, OSError, RuntimeError, SyntaxError, TypeError, ValueError)
_AS_TEXT = "format the column as text, and enter its values again"


def sheet_rows(wanted: Wanted) -> Iterator[tuple[int, list[str]]]:
    """The numbered rows from the header on."""
    try:
        with (
            warnings.catch_warnings(action="ignore"),  # of styles and rules that openpyxl cannot keep
            closing(load_workbook(wanted.path, read_only=True, data_only=True, keep_links=False)) as results,
            closing(load_workbook(wanted.path, read_only=True, keep_links=False)) as formulas,
        ):
            title, above, header = _find_table(results.worksheets, wanted)
            yield above + 1, header
            used = wanted.positions(header).values()
            rows = (_cells(book[title], min_row=above + 2, max_col=len(header)) for book in (results, formulas))
            for number, (cells, sources) in enumerate(zip(*rows, strict=True), above + 2):
                texts = [str(cell.value or "") for cell in cells]
                for at in used:
                    if cause := _alteration(cells[at], sources[at]):
                        raise PuppeteerError(f"{wanted.path} row {number}: {header[at].strip()} {cause}")
                    texts[at] = _typed(cells[at])
                yield number, texts
    except _DAMAGE as error:
        raise PuppeteerError(f"{wanted.path} is damaged or not what its name says ({error}); save it again") from error


def _cells(sheet: Any, **bounds: int) -> Iterator[tuple[Any, ...]]:
    sheet.reset_dimensions()  # some programs state a wrong size, and rows would be lost
    return sheet.iter_rows(**bounds)


def _find_table(sheets: list[Any], wanted: Wanted) -> tuple[str, int, list[str]]:
    """The sheet's title, the number of rows above its header, and the header."""
    found = []
    for sheet in (sheet for sheet in sheets if sheet.sheet_state == "visible"):
        top = _cells(sheet, max_row=HEADER_ROWS, max_col=_COLUMNS)
        above, header = wanted.header_among([str(cell.value or "") for cell in row] for row in top)
        while header and not header[-1].strip():
            header.pop()
        found.append((sheet.title, above, header))
    if len(fitting := [title for title, _, header in found if wanted.is_header(header)]) > 1:
        raise PuppeteerError(
            f"{wanted.path}: the sheets {' and '.join(fitting)} each hold a table; join them, or hide all but one"
        )
    return max(found, key=lambda table: wanted.likeness(table[2]))


def _alteration(cell: Any, source: Any) -> str | None:
    """Why what was typed into a cell can no longer be told. `source` is the same cell, read as its formula."""
    value = cell.value
    if value is None:
        unsaved = source.data_type == "f" and cell.data_type == "n"
        return "is a formula without a result; open and save the file, or write the cell as text" if unsaved else None
    if cell.data_type == "e":
        return f"is the error {value}; correct it, or {_AS_TEXT}"
    if cell.data_type == "d":
        return f"is the date or time {value}, as a spreadsheet makes of 1/2 or 3-4; {_AS_TEXT}"
    if cell.data_type == "n" and abs(value) >= 10**_DIGITS:
        return f"is {value:.{_DIGITS}g}, and a spreadsheet keeps only {_DIGITS} digits; {_AS_TEXT}"
    if len(str(value)) == _LONGEST:
        return f"was cut off at a spreadsheet's limit of {_LONGEST:,} characters; export it as CSV instead"
    return None


def _typed(cell: Any) -> str:
    value = cell.value
    if value is None or isinstance(value, str):
        return unescape(value or "").encode(errors="replace").decode().replace("\r\n", "\n")
    if isinstance(value, bool):
        return str(value).lower()
    if "%" in re.sub(r'"[^"]*"|[\\_].', "", cell.number_format):  # a quoted or escaped sign is only a label
        return f"{100 * value:.{_DIGITS}g}%"
    text = f"{value:.{_DIGITS}g}"
    return text.zfill(len(cell.number_format)) if text.isdigit() and not cell.number_format.strip("0") else text
