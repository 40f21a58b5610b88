"""Reading the answer out of a reply. It needs no gold answer, so a router can do it in use.

An extractor returns the answer in a canonical form, or None. Equal answers have equal forms. No pattern
backtracks far, so time is linear in the reply's length.
"""

import hashlib
import re
import unicodedata
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from ..errors import PuppeteerError
from .amounts import NUMBER, math, number, value_of
from .passages import stated, visible, without_thoughts

# Unrelated texts differ in 32 ± 4 bits. Programs get less room, because a small edit changes what they do.
_TOLERANCES: dict[str | None, int] = {"phrase": 16, "text": 16, "code": 8}
_SIGNED_CHARACTERS = 20_000
_UNSPACED = "\\u0e00-\\u0eff\\u3040-\\u30ff\\u3400-\\u9fff"  # Thai, Lao, Japanese and Chinese: a character is a word
_WORD = rf"[{_UNSPACED}]|[^\W{_UNSPACED}]+"

_LETTER = r"(?:[\s*_$(\[{<\"'`“‘]|\\(?:text(?:bf)?|math(?:rm|bf))\{|\\\(){0,9}(?:(?i:option|choice|letter) [(*]{0,3})?"
# "A" and "I" are words too. They name an option only before a word that cannot follow the article or the pronoun.
_AFTER_LETTER = "(?:because|since|or|and|as|but|which|given|based|due|with|for|in|by|is|so|here|only|the|according)"
_ADVERB = "(?:(?:either|probably|(?:most )?likely|clearly|therefore|indeed|thus) )?"
_CHOICE = re.compile(
    rf"{_ADVERB}{_LETTER}"
    rf"(?:([A-Z])(?![\w'’]|(?<=N)/A|(?<=[AI]) (?!{_AFTER_LETTER}\b)[a-z]{{2}})"
    r"|([a-z])(?=[)*]|\.(?!\w)|\s{0,9}$| or [a-z]\b))"
)
_BARE_CHOICE = re.compile(
    rf"{_LETTER}(?:([A-Z])(?:[.):\]*]{{1,3}}\s|\)? is (?:the )?(?:correct|right)|\n| [-–—] [^\W\d]{{2}}|, because)"
    r"|([A-Za-z])(?:\) |[\s.):\]*}$]{0,9}$))"
)
_OPTION_MARKER = re.compile(
    r"(?:correct|best|right) (?:option|choice)[* ]{0,3}(?:is\b:?|:)|\bI(?:'ll| will| would)? (?:choose|pick|go with)",
    re.I,
)
_NAMED = re.compile(r"(?<!not )\((?:[Oo]ption )?([A-Z])\)")  # "Paris (B)"
_ENDORSED = re.compile(
    r"(?:\b(?:[Oo]ption|[Cc]hoice) [(*]{0,3}|\()([A-Z])[)*]{0,3} is (?:the )?(?:correct|right|best)\b"
)
_CONCLUSION = r"[\s*]{0,4}(?:(?i:so|thus|hence|therefore),? )?"
_LAST_LETTER = re.compile(rf"(?:\n\n{_CONCLUSION}|\b(?:So|Thus|Hence|Therefore),? )[(*]{{0,3}}([A-Z])[.)*]{{0,4}}$")
_OR = re.compile(
    r"[\s)*,]{0,4}(?:(?:or|and/or)\s(?:(?:maybe|possibly|perhaps) )?|/)"
    r"|[)*]{0,3}(?:,| and) (?=[(*]{0,3}[A-Z][)*]{0,3}(?:[.,]|$| or | and ))"  # "B and C", but not "B, C is wrong"
)
# Normalising sorts each run of accents in quadratic time, so a run that no language has is taken in parts.
_ACCENTS = re.compile(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){64})")
_YES_NO = r"(?:(yes|true)|no(?! (?:one|idea|way to|answer|doubt)\b)|false)\b(?![-'’]\w)"
_VERDICT = re.compile(
    rf"{_ADVERB}(?:\W|\\(?:text|math)[a-z]{{0,2}}\{{){{0,9}}{_YES_NO}"
    r"(?P<hedge> ?(?:or|and|/) ?(?:yes|no|true|false)\b)?",
    re.I,
)
_LAST_WORD = re.compile(rf"(?:[.,:\n]|\bso)[\s*]{{0,4}}{_YES_NO}[.!*]{{0,4}}$", re.I)
_LAST_VERDICT = re.compile(rf"{_CONCLUSION}\*{{0,2}}{_YES_NO}\*{{0,2}}[,.]", re.I)
_AROUND = " \n*\"'`“”‘«»"


def choice(reply: str) -> str | None:
    """An option's letter: the stated one, or the one that the reply starts or ends with, or alone calls correct."""
    text = visible(reply)
    passages = stated(text)
    for passage in passages:
        if letter := _letter(passage):
            return letter
    for marker in reversed(list(_OPTION_MARKER.finditer(text))[-8:]):
        if letter := _letter(text[marker.end() : marker.end() + 200]):
            return letter
    bare = _BARE_CHOICE.match(text)
    first = (bare[1] or bare[2]).upper() if bare else None
    if first and not (first == "A" and re.search(r"\n[(*]{0,3}B[.):]", text)):  # else it may go through the options
        return first
    for named in (*map(_NAMED.findall, passages[:1]), _LAST_LETTER.findall(text[-40:]), _ENDORSED.findall(text)):
        if len(set(named)) == 1:
            return str(named[0])
    return first


def _letter(passage: str) -> str | None:
    first = _CHOICE.match(passage)
    if not first:
        return None
    letter = (first[1] or first[2]).upper()
    hedge = _OR.match(passage, first.end())
    if hedge and (second := _CHOICE.match(passage, hedge.end())):
        return f"{letter} or {(second[1] or second[2]).upper()}"
    return letter


def yes_no(reply: str) -> str | None:
    """`yes` or `no`: the stated one, or the one that the reply starts with, or the one that is its last sentence."""
    text = visible(reply)
    opening = _VERDICT.match(text)
    closing = _LAST_WORD.search(text[-40:]) or _LAST_VERDICT.match(text.rpartition("\n")[2])
    if opening and closing and re.match(r" \w", text[opening.end() :]):  # "No mammal flies but the bat, so yes."
        opening = None
    word = next(filter(None, (*map(_VERDICT.match, stated(text)), opening, closing)), None)
    return None if not word else "yes or no" if word.lastgroup == "hedge" else "yes" if word[1] else "no"


def exact(reply: str) -> str | None:
    """The stated answer, or else the whole reply, without case, articles or the punctuation around it."""
    text = visible(reply)
    if passages := stated(text):
        text = re.sub(r"\\text(?:bf)?\{([^{}]{0,500})\}", r"\1", passages[0])
    parts = _ACCENTS.split(text)
    text = "".join(unicodedata.normalize("NFKC", part) for part in parts).casefold().replace("’", "'")
    words = text.lstrip(_AROUND).rstrip(f"{_AROUND}.,!。").split()
    # "a" is an article only before another word: "vitamin a" is not "vitamin".
    return " ".join([word for word in words[:-1] if word not in ("a", "an", "the")] + words[-1:]) or None


def literal(reply: str) -> str | None:
    """The stated answer, or else a reply of one line, without spaces or quotes. Case matters; amounts go by value."""
    text = visible(reply)
    value = next(iter(stated(text)), "" if "\n" in text else text)
    amount = NUMBER.match(value)
    if amount and not re.match(r"-?0\d", value) and re.fullmatch(r"%?(?: [a-z]{2,20}){0,5}", value[amount.end() :]):
        return value_of(amount)
    return re.sub(r"[\s\"']", "", value) or ("''" if value else None)  # an empty string is an answer too


def free_text(reply: str) -> str | None:
    """The whole reply, or the part in <answer> tags."""
    text = without_thoughts(reply)
    if "<answer>" in text:
        text = text.rpartition("<answer>")[2].partition("</answer>")[0]
    return text.strip() or None


def code(reply: str) -> str | None:
    """The last fenced block that defines something, or else the last block, or else the whole reply."""
    text = without_thoughts(reply)
    # What follows the solution is often an example of its use.
    blocks = [re.sub(r"\A[\w+#]{0,20} {0,9}\r?\n", "", block) for block in text.split("```")[1::2]] or [text]
    defining = [block for block in blocks if re.search(r"^(?:async def|def|class) ", block, re.M)]
    return (defining or blocks)[-1].lstrip("\r\n").rstrip() or None  # a function's bare body keeps its indent


EXTRACTORS: dict[str, Callable[[str], str | None]] = {
    "number": number,
    "choice": choice,
    "yes_no": yes_no,
    "exact": exact,
    "literal": literal,
    "math": math,
    "phrase": exact,  # read in the same way, but compared by similarity
    "text": free_text,
    "code": code,
}


def extract(kind: str, reply: str) -> str | None:
    if kind not in EXTRACTORS:
        raise PuppeteerError(f'unknown answer kind "{kind}"; choose from {", ".join(EXTRACTORS)}')
    return EXTRACTORS[kind](reply)


def canonical(kind: str | None, answer: str) -> str | None:
    """The form of an answer that someone else has extracted. One that the kind cannot read stays as it is written."""
    if kind in ("number", "choice", "math") and re.fullmatch(r"\S++ or \S++", answer):
        return answer  # a hedge, which must not turn into one of its halves
    return (kind and extract(kind, answer)) or answer.strip() or None


def signature(answer: str | None, kind: str | None = None) -> int:
    """64 bits by which answers are compared; 0 stands for no answer.

    For a free-text kind it is a SimHash: two texts whose sets of words are at an angle θ differ in about 64·θ/π bits.
    """
    if not answer:
        return 0
    if not tolerance(kind):
        return int.from_bytes(_digest(answer, 8)) | 1
    words = re.findall(rf"{_WORD}|[^\w\s]" if kind == "code" else _WORD, answer[:_SIGNED_CHARACTERS].casefold())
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
