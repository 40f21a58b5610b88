"""Answers that are words: a phrase, a literal value or a whole text."""

import re

from .markers import read
from .numerals import NUMBER, value_of
from .passages import verbatim
from .vocabulary import JOINED, UNSPACED, folded, is_joined, lazily, said

_AROUND = " \n*\"'`“”‘«»"
_BRACKETS = dict.fromkeys(map(ord, "「」『』《》〈〉【】〔〕〖〗"))
_ENDING = lazily(rf"(?<=[^\s]){said('endings')}(?:。.*|[.!]?$)| {said('endings')}(?:。.*|[.!]?$)", re.S)
# Spaces are optional beside these scripts. Between two Korean words they are not.
_OPTIONAL_SPACE = lazily(rf"(?<=[{UNSPACED}]) | (?=[{UNSPACED}])|(?<=[{JOINED}]) (?=[!-~])|(?<=[!-~]) (?=[{JOINED}])")
_UNIT = lazily(rf"%?(?: [a-z]{{2,20}}){{0,5}}| (?![十百千万萬億亿兆])[{JOINED}]{{1,2}}")


def exact(reply: str) -> str | None:
    """The stated answer, or else the whole reply, without case, articles or the punctuation around it."""
    text, passages = read(reply)
    if passages:
        text = re.sub(r"\\text(?:bf)?\{([^{}]{0,500})\}", r"\1", passages[0])
    text = folded(text).replace("’", "'")
    if not text.isascii():
        text = _OPTIONAL_SPACE.sub("", " ".join(_ENDING.sub("", text).translate(_BRACKETS).split()))
        text = re.sub(r"\A\(([^()]*)\)。?\Z", r"\1", text) if is_joined(text) else text
    words = text.lstrip(_AROUND).rstrip(f"{_AROUND}.,!。、").split()
    # "a" is an article only before another word: "vitamin a" is not "vitamin".
    text = " ".join([word for word in words[:-1] if word not in ("a", "an", "the")] + words[-1:])
    return without_zero_decimals(text) or None


def without_zero_decimals(phrase: str) -> str:
    """18.0 is 18. Other decimals stay as they are written, since version 3.10 is not 3.1."""
    whole = re.fullmatch(r"(-?(?:0|[1-9]\d*+))\.0+", phrase)
    return whole[1] if whole else phrase


def literal(reply: str) -> str | None:
    """The stated answer, or else a reply of one line, without spaces or quotes. Case matters; amounts go by value."""
    text, passages = read(reply)
    value = next(iter(passages), "" if "\n" in text else text)
    amount = NUMBER.match(value)
    if amount and not re.match(r"-?0\d", value) and _UNIT.fullmatch(value, amount.end()):
        return value_of(amount)
    return re.sub(r"[\s\"']", "", value) or ("''" if value else None)  # an empty string is an answer too


def free_text(reply: str) -> str | None:
    """The whole reply, or the part in <answer> tags."""
    return verbatim(reply).strip() or None
