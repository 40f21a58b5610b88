"""Answers that are yes or no. Time is linear in the reply's length."""

import re

from .markers import read
from .vocabulary import LANGUAGES, UNSPACED, any_of, entries, lazily, said


def _verdict(key: str) -> str:
    """Outside English these are parts of many other phrases, so they count only where a clause ends."""
    english = LANGUAGES["english"][key]
    others = any_of(word for word in entries(key) if word not in english)
    clause_end = rf"{said('endings')}|[^\w\s'’-]|\s{{0,9}}(?:\n|$)| ?{said('or')}| [{UNSPACED}]"
    return rf"{any_of(english)}(?![-'’]\w)|{others}(?={clause_end})"


_YES_NO = rf"(?!no (?:one|idea|way to|answer|doubt)\b)(?:({_verdict('yes')})|{_verdict('no')})"
_LAYOUT = r"(?:[^\w\n]|\\(?:text|math)[a-z]{0,2}\{|\n)"
_VERDICT = lazily(
    rf"(?:{said('adverbs')} ?)?{_LAYOUT}{{0,9}}{_YES_NO}(?P<hedge> ?(?:{said('or', 'and')}|/) ?{said('yes', 'no')})?",
    re.I,
)
_LAST_WORD = lazily(rf"(?:[.,:\n。，、]|{said('so')})[\s*`]{{0,4}}{_YES_NO}[.!*。`\s]{{0,6}}$", re.I)
_LAST_VERDICT = lazily(rf"[\s*]{{0,4}}(?:{said('so')}[,，、]? ?)?\*{{0,2}}{_YES_NO}\*{{0,2}}[,.，。、]", re.I)
_CONCLUDED = lazily(
    rf"(?:{said('gives')}|[=:])(?: {said('adverbs')})?{_LAYOUT}{{0,9}}{_YES_NO}"
    rf"{said('endings')}?(?:\W{{0,12}}$|\W{{0,4}} (?:because|since)\b)",
    re.I,
)
_SO = lazily(said("so"))
_ANY_VERDICT = lazily(said("yes", "no"))
_DENIAL = lazily(said("not"))
_SENTENCE_END = lazily(r"[.!?]\s+(?=[A-Z])|。(?=\s*\w)|\n(?=[A-Z]\w* )")
_QUOTED_NOT = lazily(r"[\"`(]not\b|\bnot (?=\(|not\b|True\b|False\b)")  # the operator, which denies nothing


def yes_no(reply: str) -> str | None:
    """`yes` or `no`: the stated one, or the one that the reply starts with, or the one that it concludes with."""
    text, passages = read(reply)
    word = next(filter(None, map(_VERDICT.match, passages)), None) or _unmarked(text)
    return None if not word else "yes or no" if word.lastgroup == "hedge" else "yes" if word[1] else "no"


def _unmarked(text: str) -> re.Match[str] | None:
    opening = _VERDICT.match(text)
    if opening and opening.lastgroup != "hedge" and not re.match(r"`? \w", text[opening.end() : opening.end() + 3]):
        return opening
    # An opening word that runs on may be no verdict: "No mammal flies but the bat, so yes."
    closing = _LAST_WORD.search(text[-40:]) or _LAST_VERDICT.match(text.rpartition("\n")[2])
    if closing or (opening and not re.search("true|false", opening[0], re.I)):
        return closing or opening
    *earlier, last = _SENTENCE_END.split(text[-300:])
    # A sentence that draws the conclusion may be followed by a courtesy.
    is_courtesy = earlier and _SO.match(earlier[-1]) and not _ANY_VERDICT.search(last)
    sentence = _QUOTED_NOT.sub("", earlier[-1] if is_courtesy else last)
    concluded = _CONCLUDED.search(sentence)
    if concluded and not _DENIAL.search(re.split("[,，、]", sentence[: concluded.start() + 1])[-1]):
        return concluded
    return opening
