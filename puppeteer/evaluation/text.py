"""Users' and models' text, made fit to show in a terminal, a page or a chart."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate

# Control codes, which a terminal obeys and XML refuses; overrides of the reading direction, which reverse the figures
# that follow; and halves of surrogate pairs, which UTF-8 cannot carry.
_UNFIT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNFIT.sub("\ufffd", text.replace("\r\n", "\n"))


def excerpt(text: str, most: int) -> str:
    """The start and the end, where a reply has its answer."""
    if len(text) <= most:
        return text
    end = most // 3
    return f"{text[: most - end]}\n[… {len(text) - most:,} characters left out …]\n{text[len(text) - end :]}"


def label(name: str, width: int = 40) -> str:
    """On one line of about `width` Latin letters. It is cut in the middle, as models' names differ at both ends."""
    name = printable(" ".join(name.split()))

    def fitting(letters: str, room: int) -> int:
        return sum(total <= room for total in accumulate(map(_width, letters[:room])))

    if fitting(name, width) == len(name):
        return name
    return f"{name[: fitting(name, width // 2)]}…{name[len(name) - fitting(name[::-1], width // 2 - 1) :]}"


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """A table for the terminal: names on the left, then columns of figures."""
    first, *widths = (max(map(_width, column)) for column in zip(*rows, strict=True))
    return ["  ".join([name + " " * (first - _width(name)), *map(str.rjust, cells, widths)]) for name, *cells in rows]


def _width(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(letter) == "W" else 1 for letter in text)
