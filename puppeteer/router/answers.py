"""Reading the answer out of a reply. It needs no gold answer, so a router can do it in use.

An extractor returns the answer in a canonical form, or None. Equal answers have equal forms, and extracting from a
canonical form returns it unchanged. Every pattern has bounded repeats, so time is linear in the reply's length.
"""

import hashlib
import json
import re
import unicodedata
from collections.abc import Callable
from decimal import Decimal, DecimalException
from itertools import pairwise

import numpy as np

from .errors import PuppeteerError

SIGNIFICANT_DIGITS = 6  # non-integers that agree to this many digits are one answer
# Unrelated texts differ in 32 ± 4 bits. Programs get less room, because a small edit changes what they do.
_TOLERANCES: dict[str | None, int] = {"phrase": 16, "text": 16, "code": 8}
_SIGNED_CHARACTERS = 20_000

_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,20}(?!\d)|\d{1,60})"
_NUMBER = re.compile(
    rf"(?P<sign>(?<![\w)])-)?[$€£¥]?(?P<value>(?:{_DIGITS}(?:\.\d{{1,60}})?|(?<!\w)\.\d{{1,60}})(?:[eE][-+]?\d{{1,2}}\b)?)"
    r"(?:/(?P<below>\d{1,30})(?!\.?\d))?"
)
_MARKER = re.compile(
    r"\banswer\b[*_ ]{0,4}(?:(?:is|(?:appears|seems) to be|(?:would|will|must|should) be)\b:?|:)|####", re.I
)
_JSON_ANSWER = re.compile(r'"(?:final_)?answer"\s{0,9}:\s{0,9}')
_LETTER = r"[\s*_$(\[{\"']{0,9}(?:(?i:option|choice) \(?)?"
_CHOICE = re.compile(rf"{_LETTER}(?:([A-Z])(?![\w'’]|(?<=I) [a-z]{{2}})|([a-z])(?=[.)*]|\s{{0,9}}$))")
_OR = re.compile(r"[\s)*,]{0,4}(?:or|and/or|/)\s")


def visible(reply: str) -> str:
    """The reply without its reasoning. An unfinished thought holds no answer."""
    return reply.rpartition("</think>")[2].partition("<think>")[0].replace("−", "-").strip()


def stated(text: str) -> list[str]:
    """The passages that the text marks as its answer, the most binding first."""
    found = []
    if "<answer>" in text:
        found.append(text.rpartition("<answer>")[2].partition("</answer>")[0])
    if fields := list(_JSON_ANSWER.finditer(text)):
        found.append(_json_value(text[fields[-1].end() :]))
    if "\\boxed{" in text:
        found.append(_braced(text.rpartition("\\boxed{")[2]))
    starts = [marker.end() for marker in _MARKER.finditer(text)][-8:]
    found += [text[start : start + 2000].lstrip(" \n*").partition("\n")[0] for start in reversed(starts)]
    return [passage.strip() for passage in found]


def _json_value(text: str) -> str:
    """The value that `text` starts with. Models often write broken JSON, and then the rest of the line is taken."""
    try:
        value, end = json.JSONDecoder(strict=False).raw_decode(text)
        if re.match(r"\s{0,99}(?:[,}]|$)", text[end:]):
            return value if isinstance(value, str) else text[:end]
    except (ValueError, RecursionError):
        pass
    return text.partition("\n")[0].rstrip(" ,").removesuffix('"}').strip('"')


def _braced(text: str) -> str:
    depth = 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    return text


def _canonical(match: re.Match[str]) -> str | None:
    written = match["value"].replace(",", "")
    try:
        value = Decimal(written) / Decimal(match["below"]) if match["below"] else Decimal(written)
    except DecimalException:
        return None
    if abs(value - round(value)) < Decimal("1e-9") * min(1, value):  # a program's rounding error
        value = Decimal(round(value))
    if value != round(value):
        value = Decimal(f"{value:.{max(SIGNIFICANT_DIGITS, value.adjusted() + 3)}g}")
    digits = str(int(value)) if value == round(value) else f"{value:f}".rstrip("0")
    return f"-{digits}" if match["sign"] and value else digits


def number(reply: str) -> str | None:
    """The first number of the stated answer, or else the last number. A hedge ("18 or 19") matches no number."""
    text = re.sub(r"\\d?frac\{(-?\d{1,30})\}\{(\d{1,30})\}", r"\1/\2", visible(reply)).replace("{,}", ",")
    for passage in stated(text):
        if first := _NUMBER.search(passage):
            hedge = _OR.match(passage, first.end())
            if hedge and (second := _NUMBER.match(passage, hedge.end())) and _canonical(second) != _canonical(first):
                return f"{_canonical(first)} or {_canonical(second)}"
            return _canonical(first)
    numbers = list(_NUMBER.finditer(text))
    return _canonical(numbers[-1]) if numbers else None


def choice(reply: str) -> str | None:
    """An option's letter: the stated one, or the one that the reply consists of or starts with."""
    text = visible(reply)
    for passage in stated(text):
        if first := _CHOICE.match(passage):
            letter = (first[1] or first[2]).upper()
            hedge = _OR.match(passage, first.end())
            if hedge and (second := _CHOICE.match(passage, hedge.end())):
                return f"{letter} or {(second[1] or second[2]).upper()}"
            return letter
    bare = re.match(rf"{_LETTER}(?:([A-Z])[.):\]*]{{1,3}}\s|([A-Za-z])[\s.):\]*]{{0,9}}$)", text)
    return (bare[1] or bare[2]).upper() if bare else None


def yes_no(reply: str) -> str | None:
    """`yes` or `no`: the stated one, or the one that the reply starts with."""
    text = visible(reply)
    for passage in [*stated(text), text]:
        if word := re.match(r"\W{0,9}(?:(yes|true)|no|false)\b", passage, re.I):
            return "yes" if word[1] else "no"
    return None


def exact(reply: str) -> str | None:
    """The stated answer, or else the whole reply, without case, articles or the punctuation around it."""
    text = visible(reply)
    text = unicodedata.normalize("NFKC", next(iter(stated(text)), text)).casefold()
    words = text.strip(" \n.!*\"'`“”").split()
    return " ".join([word for word in words if word not in ("a", "an", "the")] or words) or None


def literal(reply: str) -> str | None:
    """The stated answer, or else a reply of one line, without spaces or quotes. Case matters; amounts go by value."""
    text = visible(reply)
    value = next(iter(stated(text)), "" if "\n" in text else text)
    amount = _NUMBER.match(value)
    if amount and not re.match(r"-?0\d", value) and re.fullmatch(r"%?(?: [a-z]{2,20}){0,5}", value[amount.end() :]):
        return _canonical(amount)
    return re.sub(r"[\s\"']", "", value) or None


EXTRACTORS: dict[str, Callable[[str], str | None]] = {
    "number": number,
    "choice": choice,
    "yes_no": yes_no,
    "exact": exact,
    "literal": literal,
}


def extract(kind: str, reply: str) -> str | None:
    if kind not in EXTRACTORS:
        raise PuppeteerError(f'unknown answer kind "{kind}"; choose from {", ".join(EXTRACTORS)}')
    return EXTRACTORS[kind](reply)


def signature(answer: str | None, kind: str | None = None) -> int:
    """64 bits by which answers are compared; 0 stands for no answer.

    For a free-text kind it is a SimHash: two texts whose sets of words are at an angle θ differ in about 64·θ/π bits.
    """
    if not answer:
        return 0
    if not tolerance(kind):
        return int.from_bytes(_digest(answer, 8)) | 1
    words = re.findall(r"\w+|[^\w\s]" if kind == "code" else r"\w+", answer[:_SIGNED_CHARACTERS].casefold())
    # Any two long texts share their small words, and any two programs their keywords; they share few pairs.
    pairs = [] if kind == "phrase" else [f"{first} {second}" for first, second in pairwise(words)]
    directions = b"".join(_digest(feature, 64) for feature in {*words, *pairs} or {answer})
    total = (np.frombuffer(directions, np.uint8).reshape(-1, 64) - 127.5).sum(axis=0)
    return int.from_bytes(np.packbits(total > 0).tobytes()) | 1


def tolerance(kind: str | None) -> int:
    """The number of bits in which the signatures of two answers may differ while they still agree."""
    return _TOLERANCES.get(kind, 0)


def _digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=size).digest()
