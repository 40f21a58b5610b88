"""The ways in which a number is written, and its one canonical form. No pattern backtracks far."""

import re
import unicodedata
from decimal import Context, Decimal, DecimalException
from functools import lru_cache

from .vocabulary import LANGUAGES, WORD, any_of, entries, is_joined, lazily, said

SIGNIFICANT_DIGITS = 6  # non-integers that agree to this many digits are one answer
MAX_DIGITS = 300  # a longer number is no answer

CURRENCIES = "$€£¥₹₩₽"

_DIGITS = r"(?:(?:\d{1,3}(?:,\d{3}){1,20}|\d{1,2}(?:,\d\d){1,9},\d{3})(?!\d)|\d++)"  # also as in India: 1,25,000
NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)])[-–])?[{CURRENCIES}]?"
    rf"(?P<value>(?:{_DIGITS}(?:\.\d++)?|(?<!\w)\.\d++)(?:[eE][-+]?\d{{1,3}}\b)?)"
    r"(?:/(?P<below>\d{1,30})(?!\.?\d))?"
)
MIXED = re.compile(r"(?<![\d.,/^_])(\d{1,30})(?:\\[,;]|\\? {1,2})(?:(?:and|又|と) ?)?(\d{1,3})/([1-9]\d{0,2})(?!\.?\d)")

# A leading zero makes a code, such as 007, and not an amount.
_BARE = lazily(
    r"[-+]?(?:(?:0|[1-9]\d{0,2}(?:,\d{3}){1,20}|[1-9]\d{0,99})(?:\.\d{0,99})?|\.\d{1,99})(?:[eE][-+]?\d\d?)?"
)
_SPACED = lazily(r"\d(?<![\d.,]\d)\d{0,2}(?:[ '’]\d{3}){1,9}(?![\d/-])")
_DECIMAL_COMMA = lazily(r"(?<![\w,.(\[{])(\d{1,3}(?:\.\d{3}){1,9}|\d{1,30}),(\d{1,2})(?![\w)\]/]|[.,]\d)")
_VULGAR = lazily("[¼-¾⅐-⅞]")
_SUPERSCRIPT = lazily("⁻?[⁰¹²³⁴-⁹]{1,3}")
_POWER = lazily(r"(?<=\d) ?(?:[x×*·]|\\times|\\cdot) ?10\^\{?([-+]?\d{1,2})(?!\d)\}?")
_FRACTION = lazily(r"\\[dt]?frac(?:\{(-?[\d.]{1,30})\}\{(\d{1,30})\}|(\d)(\d))")
_PARTS = lazily(r"(?<![\d.])(\d{1,30}) ?分[の之] ?(\d{1,30})")  # 4分の3 names the denominator first
_MINUS = lazily(rf"{any_of(filter(is_joined, entries('minus')))} ?(?=\d)")

_NUMERALS = {word: value for words in LANGUAGES.values() for word, value in words.get("numerals", {}).items()}
_SCALES = {word: int(value) for words in LANGUAGES.values() for word, value in words.get("scales", {}).items()}
_FRACTIONS = {word: value for words in LANGUAGES.values() for word, value in words.get("fractions", {}).items()}
_SUFFIXES = {"k": 10**3, "m": 10**6, "mn": 10**6, "b": 10**9, "bn": 10**9}
_AMOUNT = r"\d{1,15}(?:,\d{3}){0,4}(?:\.\d{1,15})?"
_NOT_NUMBER = said("not_numbers")
_JOINED_SCALE = rf"(?!{_NOT_NUMBER}|.分[の之]){any_of(filter(is_joined, _SCALES))}"
_SPACED_SCALE = rf"{any_of(word for word in _SCALES if not is_joined(word))}(?!-)"
_SCALED = lazily(
    rf"(?=\d)(?<![\d.,/])(?:(?:{_AMOUNT} ?(?:{_JOINED_SCALE}){{1,3}} ?){{1,6}}(?:\d{{1,4}}(?:,\d{{3}})?(?![\d.]))?"
    rf"|(?:{_AMOUNT}(?:(?:\$|\*\*|\\?[ ,]|\\text\{{){{0,4}}{_SPACED_SCALE}){{1,2}} ?){{1,4}}"
    # Without a currency, M and B are more often metres and bytes, and K kelvins.
    rf"|(?<=[{CURRENCIES}]){_AMOUNT}(?i:[kmb]|[mb]n)\b|{_AMOUNT}(?:k|bn)\b(?! ?[-+=^]))"
)
_ONE_WORD = f"(?:(?!{_NOT_NUMBER}){any_of([*_NUMERALS, *_SCALES])})"
_IN_WORDS = lazily(
    rf"{_NOT_NUMBER}|(?P<minus>{said('minus')} ?)?"
    rf"(?P<whole>{_ONE_WORD}(?:(?:[- ]|(?:(?<=hundred)|(?<=thousand)) and )?{_ONE_WORD}){{0,30}})"
    rf"(?: ?{said('point')}(?P<decimals>(?: ?{any_of(_NUMERALS)}){{1,15}}))?"
    rf"(?:(?P<plus> and(?= a ))?(?: a |[- ])(?P<part>{any_of(_FRACTIONS)}))?"
)
_TERM = lazily(rf"{_AMOUNT}|{any_of([*_NUMERALS, *_SCALES, *_SUFFIXES])}")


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


def by_value(text: str) -> str:
    """One spelling for a text that is only a number: 18.0, +18 and 1.8e1 are 18. Other texts stay as they are."""
    if text.isdigit() or not _BARE.fullmatch(text):
        return text
    value = Decimal(text.replace(",", ""))
    if value != int(value):
        digits = max(15, value.adjusted() + 3)  # beyond these lies a float's rounding error
        value = Context(prec=digits).normalize(value)
    return str(int(value)) if value == int(value) else f"{value:f}"


def with_plain_signs(text: str) -> str:
    """The text with ½ as 1/2, and with ⁻³ as ^{-3}."""
    if text.isascii():
        return text
    text = _VULGAR.sub(lambda sign: " " + unicodedata.normalize("NFKC", sign[0]).replace("\u2044", "/"), text)
    return _SUPERSCRIPT.sub(lambda power: f"^{{{unicodedata.normalize('NFKC', power[0]).replace('−', '-')}}}", text)


def plain(text: str) -> str:
    """The text with each number that has digits written as NUMBER has it."""
    if text.removesuffix(".").isdecimal():
        return text
    text = with_plain_signs(text)
    if "10^" in text:
        text = _POWER.sub(r"e\1", text)
    if "\\" in text:
        text = _FRACTION.sub(r"\1\3/\2\4", re.sub(r"(?<=\d)\\[dt]?frac", r" \\frac", text))
        text = re.sub(r"(?<=\d)(?:,\\!|\\[, ])(?=\d{3})", ",", text).replace("\\$", "$").replace("{- ", "{-")
        text = re.sub(r"\\(?:times|cdot|div)\b", "×", text)  # any sign will do: only the result is read
    text = text.replace("{,}", ",")
    if "," in text:
        text = _DECIMAL_COMMA.sub(lambda parts: f"{parts[1].replace('.', '')}.{parts[2]}", text)
    text = _SPACED.sub(lambda digits: re.sub(r"\D", "", digits[0]), text)
    text = _SCALED.sub(lambda amount: f"{_total(amount[0]):f}{' ' * amount[0].endswith(' ')}", text)
    if not text.isascii():
        text = _MINUS.sub(" -", _PARTS.sub(r"\2/\1", text))
    return MIXED.sub(lambda parts: "{}/{}".format(*improper(parts)), text) if "/" in text else text


def improper(mixed: re.Match[str]) -> tuple[int, int]:
    """The numerator and the denominator of a match of MIXED."""
    whole, above, below = map(int, mixed.groups())
    return whole * below + above, below


def in_digits(text: str) -> str:
    """The text with "twenty-one" and 二十一 as 21. A lone "one" is a number only in a text that is little else."""

    def digits(words: re.Match[str]) -> str:
        if not words["whole"] or (_NUMERALS.get(words[0].lower()) == 1 and len(WORD.findall(text)) > 3):
            return words[0]
        if words[0].lower() in _SCALES and not words[0].isascii() and words[0] not in "十百千":
            return words[0]  # alone, 万 and 만 are parts of other words
        decimals = "".join(str(_NUMERALS.get(word.lower(), "")) for word in _TERM.findall(words["decimals"] or ""))
        part = f"{' 1' * bool(words['plus'])}/{_FRACTIONS.get(words['part'].casefold(), 0)}" if words["part"] else ""
        return f" {'-' * bool(words['minus'])}{_total(words['whole']):f}{'.' * bool(decimals)}{decimals}{part} "

    return _IN_WORDS.sub(digits, text.replace("百分之", "")).replace("  ", " ").strip()


def _total(written: str) -> Decimal:
    """The value of numerals and scales in a row. A scale multiplies all smaller parts that come just before it."""
    parts: list[Decimal] = []
    after_digit = False
    for term in map(str.lower, _TERM.findall(written)):
        if scale := _SCALES.get(term) or _SUFFIXES.get(term):
            smaller = [parts.pop()] if after_digit else []
            while parts and parts[-1] < scale:
                smaller.append(parts.pop())
            parts.append(sum(smaller, Decimal(0 if smaller else 1)) * scale)
        else:
            value = Decimal(term.replace(",", "") if term[0].isdecimal() else _NUMERALS.get(term, 0))
            parts.append(10 * parts.pop() + value if after_digit and is_joined(term) else value)  # 二〇二四
        after_digit = not scale
    return sum(parts, Decimal(0))
