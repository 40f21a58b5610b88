"""Reading the answer out of a reply. It needs no gold answer, so a router can do it in use.

An extractor returns the answer in a canonical form, or None. Equal answers have equal forms. No pattern
backtracks far, so time is linear in the reply's length.
"""

import re
from collections.abc import Callable, Sequence

from ..errors import PuppeteerError
from ..messages import ToolCall
from .agreement import respelled, signature, tolerance, unfitting
from .amounts import number
from .choices import choice
from .formulas import math
from .passages import visible
from .programs import code
from .structured import NO_TOOL, calls_answer, calls_in, json_answer, listed_calls
from .texts import exact, free_text, literal
from .verdicts import yes_no

__all__ = ["EXTRACTORS", "canonical", "extract", "signature", "tolerance", "unfitting", "visible"]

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
    "json": json_answer,
    # Calls come beside the text, never in it. A reply that is all thought has not yet decided against one.
    "tool_calls": lambda reply: None if reply.strip() and not visible(reply) else NO_TOOL,
}


def extract(kind: str, reply: str, tool_calls: Sequence[ToolCall] = ()) -> str | None:
    """Whatever the kind, the answer of a reply that calls tools is those calls."""
    if kind not in EXTRACTORS:
        raise PuppeteerError(f'unknown answer kind "{kind}"; choose from {", ".join(EXTRACTORS)}')
    return calls_answer(tool_calls) if tool_calls else EXTRACTORS[kind](reply)


def canonical(kind: str | None, answer: str) -> str | None:
    """The form of an answer that someone else has extracted. One that the kind cannot read stays as it is written."""
    if kind == "tool_calls" or (kind != "json" and calls_in(answer)):
        return listed_calls(answer) or answer.strip() or None
    if kind in ("number", "choice", "math") and re.fullmatch(r"\S++ or \S++", answer):
        return answer  # a hedge, which must not turn into one of its halves
    return respelled(kind, (kind and extract(kind, answer)) or answer.strip()) or None
