"""Answers that are numbers or formulas. No pattern backtracks far, so time is linear in the reply's length."""

import re
import unicodedata
from decimal import Decimal, DecimalException
from functools import lru_cache

from .passages import fields, stated, visible

SIGNIFICANT_DIGITS = 6  # non-integers that agree to this many digits are one answer
MAX_DIGITS = 300  # a longer number is no answer
MAX_FORMULA = 500  # characters

CURRENCIES = "$€£¥₹₩₽"

_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3}){1,20}|\d{1,2}(?:,\d\d){1,9},\d{3})(?!\d)|\d++)"  # also as in India: 1,25,000
NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)])[-–])?[{CURRENCIES}]?"
    rf"(?P<value>(?:{_DIGITS}(?:\.\d++)?|(?<!\w)\.\d++)(?:[eE][-+]?\d{{1,3}}\b)?)"
    r"(?:/(?P<below>\d{1,30})(?!\.?\d))?"
)
_DIGIT = re.compile(r"\d")
_OR = re.compile(r"%?(?: [a-z]{2,20})?[\s)*$,]{0,4}(?:or|and/or)\s(?:(?:maybe|possibly|perhaps) )?")
_LISTED = re.compile(r"(?:, \$?-?[\d.]{1,30}){1,9},? or \$?-?\d")  # "18, 19 or 20"
_RANGE = re.compile(r"(?:somewhere |anywhere )?between \W{0,2}$")
_UNIT_POWER = re.compile(r"(?<=[a-z])\^\{?[23]\}?")
_WORKING = re.compile(
    rf"(?:(?:\)| [a-z]{{2,20}}(?= ))? {{0,2}}[-+*/x×÷^]"
    rf"(?:[-+*/x×÷^\d {CURRENCIES}.,()]|(?<=\d )[a-z]{{2,20}}+(?= [-+*/×÷=])){{1,200}}+= {{0,2}}){{1,9}}"
)
_NAME = re.compile(r"\b[A-Za-z]_\{?\d{1,2}\}?|\b(?:CO2|H2O|O2)\b")  # whose digits are no amount
_FORMULA = re.compile(r"\^\{?-?\d| ?(?:\\sqrt|\\pi\b|[√π])")  # 2√3 is not 2
_SPAN = re.compile(r"(?:[-–]| to )(?=\$?\d)(?!\d ?(?:dec|sig|d\.?p|s\.?f))")  # but not "to 2 decimal places"
_SPACED = re.compile(r"(?<![\d.,])\d{1,3}(?:[ '’]\d{3}){1,9}(?![\d/-])")
_DECIMAL_COMMA = re.compile(r"(?<![\w,.(\[{])(\d{1,3}(?:\.\d{3}){1,9}|\d{1,30}),(\d{1,2})(?![\w)\]/]|[.,]\d)")
_VULGAR = re.compile("[¼-¾⅐-⅞]")
_BOLD = re.compile(rf"\*\*(-?[{CURRENCIES}]?\d[\d,.]{{0,30}}+(?<!\.)[^\d*:\n]{{0,30}})\*\*")
_MIXED = re.compile(r" (\d{1,3})/([1-9]\d{0,2})(?!\.?\d)")
_POWER = re.compile(r"(?<=\d) ?(?:[x×*]|\\times|\\cdot) ?10\^\{?([-+]?\d{1,2})(?!\d)\}?")
_FRACTION = re.compile(r"\\[dt]?frac(?:\{(-?[\d.]{1,30})\}\{(\d{1,30})\}|(\d)(\d))")
_PROSE = re.compile(r"(?<![a-zA-Z{])(?:[a-zA-Z]{2,20}|I),? [a-zA-Z]{2}|\d (?:[a-z]{4}|or -?\d)")
_LAYOUT = re.compile(r"\\(?:left|right|displaystyle)(?![a-zA-Z])|\\[!,;()\[\]$]|\$|\*\*")


def value_of(match: re.Match[str]) -> str | None:
    """The canonical form of a match of NUMBER."""
    return _value(bool(match["sign"]), match["value"], match["below"])


@lru_cache(maxsize=2**16)
def _value(negative: bool, written: str, below: str | None) -> str | None:
    written = written.replace(",", "")
    if not below and written.isdigit() and len(written) < MAX_DIGITS:
        return str(-int(written) if negative else int(written))
    try:
        value = Decimal(written) / Decimal(below) if below else Decimal(written)
    except DecimalException:
        return None
    if abs(value.adjusted()) >= MAX_DIGITS:
        return None
    if abs(value - round(value)) < Decimal("1e-9") * min(Decimal(1), value):  # a program's rounding error
        value = Decimal(round(value))
    if value != round(value):
        value = Decimal(f"{value:.{max(SIGNIFICANT_DIGITS, value.adjusted() + 3)}g}")
    digits = str(int(value)) if value == round(value) else f"{value:f}".rstrip("0")
    return f"-{digits}" if negative and value else digits


def number(reply: str) -> str | None:
    """The stated answer's first number, or else the bold or last one. A hedge ("18 or 19") matches no number."""
    text = _plain(visible(reply))
    for passage in stated(text):
        passage = _SPACED.sub(lambda digits: re.sub(r"\D", "", digits[0]), _NAME.sub("", passage))
        if first := NUMBER.search(passage):
            return _stated_number(passage, first)
    text = _UNIT_POWER.sub("", text) if "^" in text else text
    digit = _DIGIT.search(text[::-1])
    if not digit or fields(text):  # the place for the answer holds no number
        return None
    end = len(text) - digit.start()
    bold = _BOLD.findall(text, text.rfind("\n", 0, end) + 1)  # "She has **42** left after 3 days."
    if len(bold) == 1 and "=" not in text[text.rfind(f"**{bold[0]}**") :] and (first := NUMBER.search(bold[0])):
        return value_of(first)
    # A number holds no space, so only the last word with a digit has to be read.
    *_, last = NUMBER.finditer(text, text.rfind(" ", 0, end) + 1)
    return value_of(last)


def _plain(text: str) -> str:
    """With each number written as NUMBER has it."""
    if not text.isascii():
        text = _VULGAR.sub(lambda sign: " " + unicodedata.normalize("NFKC", sign[0]).replace("\u2044", "/"), text)
    if "10^" in text:
        text = _POWER.sub(r"e\1", text)
    if "\\" in text:
        text = _FRACTION.sub(r"\1\3/\2\4", re.sub(r"(?<=\d)\\d?frac", r" \\frac", text))
        text = re.sub(r"(?<=\d)(?:,\\!|\\[, ])(?=\d{3})", ",", text).replace("\\$", "$").replace("{- ", "{-")
        text = re.sub(r"\\(?:times|cdot|div)\b", "×", text)  # any sign will do: only the result is read
    text = text.replace("{,}", ",")
    if re.search(r",\d", text):
        text = _DECIMAL_COMMA.sub(lambda parts: f"{parts[1].replace('.', '')}.{parts[2]}", text)
    return text


def _stated_number(passage: str, first: re.Match[str]) -> str | None:
    if not first.start() and first.end() >= len(passage.removesuffix(".")):  # the usual case: the number alone
        return value_of(first)
    if working := _WORKING.match(passage, first.end()):  # "3 + 4 = 7" states 7
        first = NUMBER.match(passage, working.end()) or first
    value = value_of(first)
    if value is None or _FORMULA.match(passage, first.end()):
        return None
    if first["value"].isdigit() and not first["below"] and (part := _MIXED.match(passage, first.end())):
        return _value(bool(first["sign"]), str(abs(int(value)) * int(part[2]) + int(part[1])), part[2])
    if (
        _LISTED.match(passage, first.end())
        or _SPAN.match(passage, first.end())
        or _RANGE.match(passage[: first.start()])
    ):
        other = NUMBER.search(passage, first.end() + 1)  # past a dash, which is no minus sign
        return f"{value} or {value_of(other)}" if other and value_of(other) else None
    hedge = _OR.match(passage, first.end())
    second = NUMBER.match(passage, hedge.end()) if hedge else None
    if hedge and second and value_of(second) not in (value, None):
        # "2 hours or 120 minutes" and "0.5 or 50%" say one thing twice: a hedge keeps its unit.
        unit = re.compile(r"%|(?: (?!or\b|and\b)[a-z]{2,20})?")
        units = [found[0] if (found := unit.match(passage, match.end())) else "" for match in (first, second)]
        if units[0] == units[1] or (not units[0] and units[1] != "%"):
            return f"{value} or {value_of(second)}"
    return value


def math(reply: str) -> str | None:
    """LaTeX without its layout: the stated answer, or else the last formula, a reply without prose or its last number.

    Forms that only algebra shows to be equal stay apart here; the grader finds them equal.
    """
    text = visible(reply)
    passages = [passage for passage in stated(text) if passage]
    if passages:
        formula = _delimited(passages[0])[:1] or [passages[0]]
    else:
        formula = _delimited(text[-4 * MAX_FORMULA :])[-1:] or [text]
    written = re.sub(r"√(\d{1,30}|[a-z])", r"\\sqrt{\1}", formula[0][: MAX_FORMULA + 1])
    if _PROSE.search(written) and "\\" not in written:
        return number(reply)
    written = re.sub(r"\\[dt]frac", r"\\frac", _LAYOUT.sub("", written.replace("\\\\", "\\\\ "))).rstrip(" .")
    # A space matters only where it ends a command's name.
    written = re.sub(r"(\\[a-zA-Z]{1,20} )(?=[a-zA-Z])|\s", r"\1", written)
    written = re.sub(r"\A(-?[\d.]+)\\?%\Z", r"\1", written)
    if "/" not in written and "." not in written and (whole := NUMBER.fullmatch(written)):
        return value_of(whole)
    return written if 0 < len(written) <= MAX_FORMULA else None


def _delimited(text: str) -> list[str]:
    found = re.findall(r"\$\$?([^$]{1,500})\$(?!\d)|\\[(\[](.{1,500}?)\\[)\]]", text[: 4 * MAX_FORMULA], re.S)
    return [dollars or brackets for dollars, brackets in found]
