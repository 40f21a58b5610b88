"""When two answers agree: by one spelling of each value, and by a signature that similar texts nearly share."""

import hashlib
from itertools import pairwise

import numpy as np

from .numerals import by_value
from .structured import CALLS_START
from .texts import without_zero_decimals
from .vocabulary import UNSPACED, WORD, folded, is_joined, lazily

# Unrelated texts differ in 32 ± 4 bits. Programs get less room, because a small edit changes what they do.
_TOLERANCES: dict[str | None, int] = {"phrase": 16, "text": 16, "code": 8}
_SIGNED_CHARACTERS = 20_000
_CODE_WORD = lazily(rf"{WORD.pattern}|[^\w\s]")
_RUN = lazily(rf"([{UNSPACED}]+)|([^\W{UNSPACED}]+)")


def respelled(kind: str | None, answer: str) -> str:
    """An extracted answer, with one spelling for each number: a table that pandas wrote has 18.0 for 18."""
    if kind in ("literal", "code", "json", "tool_calls") or answer.startswith(CALLS_START):
        return answer
    return without_zero_decimals(answer) if kind in ("exact", "phrase") else by_value(answer)


def signature(answer: str | None, kind: str | None = None) -> int:
    """64 bits by which answers are compared; 0 stands for no answer.

    For a free-text kind it is a SimHash: two texts whose sets of words are at an angle θ differ in about 64·θ/π bits.
    """
    if not answer:
        return 0
    answer = respelled(kind, answer)
    if not tolerance(kind) or answer.startswith(CALLS_START):  # tool calls agree only if they are equal
        return int.from_bytes(_digest(answer, 8)) | 1
    directions = b"".join(_digest(feature, 64) for feature in _features(answer[:_SIGNED_CHARACTERS], kind) or {answer})
    total = (np.frombuffer(directions, np.uint8).reshape(-1, 64) - 127.5).sum(axis=0)
    return int.from_bytes(np.packbits(total > 0).tobytes()) | 1


def unfitting(signed: int) -> int:
    """The signature of an answer that does not fit its question's tools or format. Only these end in a 0 bit."""
    return signed and (signed | 3) ^ 1


def tolerance(kind: str | None) -> int:
    """The number of bits in which the signatures of two answers may differ while they still agree."""
    return _TOLERANCES.get(kind, 0)


def _features(text: str, kind: str | None) -> set[str]:
    text = folded(text) if is_joined(text) else text.casefold()
    if kind == "phrase":
        # 北京大学 and 南京大学 share most of their characters, but fewer of their pairs and edges.
        runs = _RUN.findall(text)
        return {word for _, word in runs if word} | {a + b for run, _ in runs if run for a, b in pairwise(f" {run} ")}
    # Any two long texts share their small words, and any two programs their keywords; they share few pairs.
    words = (_CODE_WORD if kind == "code" else WORD).findall(text)
    return {*words, *(f"{first} {second}" for first, second in pairwise(words))}


def _digest(text: str, size: int) -> bytes:
    return hashlib.blake2b(text.encode(errors="replace"), digest_size=size).digest()
