"""What a router sees of tool calls and JSON: whether they fit, and how well the conversation accounts for them.

Only a router that was trained with tools or schemas has weights for these; a change here is a change of its format.
"""

import json
import math
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from ..answers.structured import NO_TOOL, answer_fits, calls_in
from ..messages import Question, tool_name
from .text import MAX_CHARACTERS

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[^\W\d_]")  # it parts camelCase too
_NUMBER = re.compile(r"\d{1,20}(?:\.\d{1,20})?")
_STEM, _DESCRIPTION, _MOST_VALUES = 5, 300, 200


class _Offer(NamedTuple):
    """What is read once of a question."""

    text: str  # its end, in lower case
    words: frozenset[str]
    numbers: frozenset[float]
    matches: dict[
        str, tuple[float, float]
    ]  # by tool: the share of its name's words in the text, and of its description's


def call_shape(questions: Sequence[str], replies: Sequence[str], answers: Sequence[str]) -> np.ndarray:
    """[replies, 20], given the question of each."""
    return np.array(list(map(_call_shape, map(Question.of, questions), replies, answers)), np.float32)


def _call_shape(question: Question, reply: str, answer: str) -> tuple[float, ...]:
    offer, no_tool = _offer(question), answer == NO_TOOL
    try:
        value = json.loads(answer)
    except (ValueError, RecursionError):
        value = []
    calls = calls_in(answer)
    names = {call["name"] for call in calls}
    match = min((offer.matches.get(name, (0, 0)) for name in names), default=(0, 0))
    values = list(zip(range(_MOST_VALUES), _leaves([call["arguments"] for call in calls] or value), strict=False))
    texts = [leaf.lower() for _, leaf in values if isinstance(leaf, str)]
    numbers = {abs(leaf) for _, leaf in values if type(leaf) in (int, float)}
    described = json.dumps([question.functions.get(name) for name in sorted(names)], ensure_ascii=False).lower()
    absent = [text for text in texts if text not in offer.text]
    invented = [text for text in absent if text not in described]
    used = numbers.union(*(_numbers(text) for text in texts))
    given = [(question.functions.get(call["name"]), call["arguments"]) for call in calls]
    return (
        answer_fits(question, reply, answer),
        no_tool,
        *(no_tool * share for share in _best(offer)),
        no_tool and any(name in tool_name(reply[:MAX_CHARACTERS]) for name in offer.matches),
        *match,
        math.log1p(len(calls)),
        len(calls) == 1,
        len(names) / max(len(offer.matches), 1),
        bool(calls) * math.log(len(offer.words) / (len(values) + 1) + 1),
        len(absent) / (len(texts) + 1),
        math.log1p(len(invented)),
        math.log1p(sum(not _words(text) & offer.words for text in invented)),
        math.log1p(len(numbers - offer.numbers)),
        bool(values) * math.log1p(len(offer.numbers - used)),
        bool(values) * len(offer.numbers - used) / (len(offer.numbers) + 1),
        any(leaf in ("", None) for _, leaf in values),
        *np.log1p(np.mean([_optional(*pair) for pair in given] or [(0, 0)], 0)),
    )


def _optional(function: Any, arguments: Any) -> tuple[int, int]:
    """How many of a tool's optional arguments a call gives, and how many it leaves out."""
    try:
        optional = set(function["parameters"]["properties"]) - set(function["parameters"].get("required", ()))
        return len(optional & set(arguments)), len(optional - set(arguments))
    except (KeyError, TypeError):
        return 0, 0


@lru_cache(maxsize=64)  # a question is read again with each of its replies
def _offer(question: Question) -> _Offer:
    text = question.recent_text(MAX_CHARACTERS)
    words = _words(text)

    def share(described: Any) -> float:
        own = _words(str(described)[:_DESCRIPTION])
        return len(own & words) / (len(own) + 0.5)

    matches = {name: (share(name), share(tool.get("description"))) for name, tool in question.functions.items()}
    return _Offer(text.lower(), words, _numbers(text), matches)


def _best(offer: _Offer) -> tuple[float, float]:
    return max(offer.matches.values(), key=sum, default=(0, 0))


def _words(text: str) -> frozenset[str]:
    """Short Latin words are left out, as most are articles and prepositions."""
    return frozenset(word[:_STEM].lower() for word in set(_WORD.findall(text)) if len(word) > 3 or not word.isascii())


def _numbers(text: str) -> frozenset[float]:
    return frozenset(map(float, _NUMBER.findall(re.sub(r",(?=\d{3}\b)", "", text))))


def _leaves(value: Any) -> Iterator[Any]:
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict | list):
            waiting += value.values() if isinstance(value, dict) else value
        else:
            yield value
