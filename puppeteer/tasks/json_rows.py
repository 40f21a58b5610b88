"""JSON Lines, or one JSON list of objects. Both go by the name .json.

The standard library's parser says where a file goes wrong and keeps every digit of a number; polars does neither.
"""

import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks import limits
from puppeteer.tasks.grids import Source
from puppeteer.tasks.headers import Wanted

_FIX = 'write one object a line, or one list of objects, as pandas does with orient="records"'


class _Written(float):
    """A number that knows its spelling: the version 3.10 is not 3.1."""

    def __init__(self, text: str) -> None:
        self.text = text


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        raise ValueError("an object has a key twice")
    return found


_DECODER = json.JSONDecoder(strict=False, parse_float=_Written, object_pairs_hook=_object)


def text_of(cell: Any) -> str | None:
    if cell is None or (isinstance(cell, float) and math.isnan(cell)):
        return None
    if isinstance(cell, _Written):
        return cell.text
    text = cell if isinstance(cell, str) else json.dumps(cell, ensure_ascii=False, default=str)
    # JSON can escape half a character, as when a reply is cut inside an emoji.
    return text if text.isascii() else text.encode(errors="replace").decode()


def json_rows(lines: Iterator[str], wanted: Wanted) -> Source:
    header: dict[str, None] = {}
    keys = sorted(wanted.keys)

    def rows() -> Iterator[Sequence[str | int | None]]:
        names: tuple[str, ...] | None = None
        for number, record in _values(wanted.path, lines):
            if not isinstance(record, dict):
                raise PuppeteerError(f"{wanted.path} row {number} is not an object; {_FIX}")
            if names != (names := tuple(record)):
                header.update(dict.fromkeys(names))
                at = wanted.positions(names)
                theirs = {place: names[at[key]] for place, key in enumerate(keys) if key in at}
                if len(names) > 1 and all(_is_column(value) for value in record.values()):
                    raise PuppeteerError(f"{wanted.path} row {number} holds whole columns; {_FIX}")
            row: list[str | int | None] = [*[None] * len(keys), number]
            for place, name in theirs.items():
                row[place] = text_of(record[name])
            yield row

    return Source(header, keys, rows())


def _is_column(value: Any) -> bool:
    if isinstance(value, dict):
        return all(map(str.isdigit, value))
    return isinstance(value, list) and not any(isinstance(item, dict) for item in value)


def _values(path: Path, lines: Iterator[str]) -> Iterator[tuple[int, Any]]:
    first = True
    for number, line in enumerate(lines, 1):
        limits.check_rows(path, number)
        if line.isspace():
            continue
        whole, first = first and line.lstrip().startswith("["), False
        try:
            value = _DECODER.decode(_joined(path, line, lines) if whole else line.rstrip().lstrip("\ufeff"))
        except json.JSONDecodeError as error:
            raise PuppeteerError(
                f"{path} line {number + error.lineno - 1} is not valid JSON ({error.msg}, column {error.colno}); {_FIX}"
            ) from error
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else str(error).partition(";")[0]
            raise PuppeteerError(f"{path}{'' if whole else f' line {number}'} cannot be read: {cause}") from error
        if whole:
            limits.check_rows(path, len(value))
            yield from enumerate(value, 1)
        else:
            yield number, value


def _joined(path: Path, first: str, lines: Iterator[str]) -> str:
    parts, size = [first], len(first)
    for line in lines:
        parts.append(line)
        size += len(line)
        limits.check_size(path, size, limits.MAX_AT_ONCE, "for a JSON list (JSON Lines may be larger)")
    return "".join(parts)
