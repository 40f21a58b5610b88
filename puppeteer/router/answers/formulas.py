"""Answers that are formulas, in LaTeX or in plain signs."""

import re

from .amounts import number
from .markers import read
from .numerals import MIXED, NUMBER, by_value, improper, value_of, with_plain_signs
from .vocabulary import is_joined, lazily, said

MAX_FORMULA = 500  # characters

_PROSE = lazily(r"(?<![a-zA-Z{])(?:[a-zA-Z]{2,20}|I),? [a-zA-Z]{2}|\d (?:[a-z]{4}|or -?\d)|[а-я]{3}")
_LAYOUT = lazily(r"\\(?:left|right|displaystyle)(?![a-zA-Z])|\\[!,;()\[\]$]|\$|\*\*")
_ENDING = lazily(rf"{said('endings')}?。.*|{said('endings')}$", re.S)
_SCIENTIFIC = lazily(r"(?<![\w.])(\d{1,30}\.\d{1,30})[eE]\+?(-?)0?(\d{1,3})(?![\w.])")


def math(reply: str) -> str | None:
    """LaTeX without its layout: the stated answer, or else the last formula, a reply without prose or its last number.

    Forms that only algebra shows to be equal stay apart here; the grader finds them equal.
    """
    text, passages = read(reply)
    if passage := next(filter(None, passages), None):
        formula = _delimited(passage)[:1] or [passage]
    else:
        formula = _delimited(text[-4 * MAX_FORMULA :])[-1:] or [text]
    written = formula[0][: MAX_FORMULA + 1]
    if not written.isascii():
        written = _ENDING.sub("", written) if passage or written.count("。") == written.endswith("。") else written
        written = re.sub(r"√(\d{1,30}|[a-z])", r"\\sqrt{\1}", with_plain_signs(written))
        written = written.replace("×", "\\times ").replace("，", ",")
    if (_PROSE.search(written) or is_joined(written)) and "\\" not in written.replace("\\times", ""):
        return number(reply)
    written = MIXED.sub(lambda parts: "\\frac{{{}}}{{{}}}".format(*improper(parts)), written)
    written = re.sub(r"\\[dt]frac", r"\\frac", _LAYOUT.sub("", written.replace("\\\\", "\\\\ "))).rstrip(" .")
    # A space matters only where it ends a command's name.
    written = re.sub(r"(\\[a-zA-Z]{1,20} )(?=[a-zA-Z])|\s", r"\1", written)
    written = re.sub(r"\A(-?[\d.]+)\\?%\Z", r"\1", written)
    if "/" not in written and "." not in written and (whole := NUMBER.fullmatch(written)):
        return value_of(whole)
    written = _SCIENTIFIC.sub(r"\1\\times10^{\2\3}", by_value(written))
    return written if 0 < len(written) <= MAX_FORMULA else None


def _delimited(text: str) -> list[str]:
    found = re.findall(r"\$\$?([^$]{1,500})\$(?!\d)|\\[(\[](.{1,500}?)\\[)\]]", text[: 4 * MAX_FORMULA], re.S)
    return [dollars or brackets for dollars, brackets in found]
