"""Answers that are tool calls or JSON. Equal values have one form, whatever the order of keys or of parallel calls."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any

from ..errors import PuppeteerError
from ..messages import Question, ToolCall, read_tool_calls, tool_name
from ..schemas import fits_schema, is_deeper
from .passages import verbatim, without_thoughts

NO_TOOL = "[]"  # the answer of a reply that calls no tool
CALLS_START = '[{"arguments":'  # how the answer of any other starts

_STARTS = 8  # opening brackets that are tried, as prose before the value may hold some
_MAX_DEPTH = 200
_OPENING = re.compile(r"[\[{]")
_JSON_START = re.compile(r'[\[{\s]*+"')
_BROKEN = object()


def _number(text: str) -> int | float:
    """2.0 and 2 are one value."""
    if math.isinf(value := float(text)):
        _refuse(text)
    return int(Decimal(text) if value else 0) if value.is_integer() and abs(value) < 1e30 else value


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


_DECODER = json.JSONDecoder(parse_float=_number, parse_constant=_refuse)
_ENCODE = json.JSONEncoder(ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode


def json_answer(reply: str) -> str | None:
    """The reply's JSON value. Where prose or a code fence surrounds it, the longest object or list."""
    if (whole := _parsed(reply)) is not _BROKEN:
        return _form(whole)
    text, end, found = verbatim(reply), 0, []
    for _ in range(_STARTS):
        if not (opening := _OPENING.search(text, end)):
            break
        try:
            value, end = _DECODER.raw_decode(text, opening.start())
            found.append(_form(_shallow(value, text)))
        except (ValueError, RecursionError):
            if _JSON_START.match(text, opening.start()):  # it is broken or cut off, and what follows is a part of it
                return None
            end = opening.end()
    return max(found, key=len, default=None)


def calls_answer(tool_calls: Sequence[ToolCall]) -> str:
    """A JSON list of each call's arguments and name. Arguments that do not parse stay text."""
    calls = []
    for call in tool_calls:
        name, text = call["function"]["name"], call["function"]["arguments"]
        arguments = _parsed(text)
        calls.append(_form({"arguments": text if arguments is _BROKEN else arguments, "name": tool_name(name)}))
    return f"[{','.join(sorted(calls))}]"


def listed_calls(text: str) -> str | None:
    """The answer of a JSON list of tool calls, or of one call, as gold answers give them. None for other text."""
    value = _parsed(text)
    if (calls := calls_in(text)) and text == _form(calls) and any(map(_has_odd_arguments, calls)):
        return text  # an answer already
    try:
        return calls_answer(read_tool_calls(value if isinstance(value, list) else [value]))
    except PuppeteerError:
        return None


def fits(question: str, reply: str, tool_calls: Sequence[ToolCall] = ()) -> bool:
    """Whether a client could use the reply: it calls offered tools as their schemas say, or has the right format."""
    return answer_fits(question, reply, calls_answer(tool_calls))


def _has_odd_arguments(call: Mapping[str, Any]) -> bool:
    """They are neither an object nor its JSON text, so reading them again would change them."""
    given = call["arguments"]
    return not isinstance(_parsed(given) if isinstance(given, str) else given, dict)


def calls_in(answer: str | None) -> list[dict[str, Any]]:
    """The calls that `calls_answer` wrote; none for any other answer, however like them it starts."""
    calls = _parsed(answer, _MAX_DEPTH + 2) if answer and answer.startswith(CALLS_START) else None
    whole = isinstance(calls, list) and all(
        isinstance(call, dict) and "arguments" in call and isinstance(call.get("name"), str) for call in calls
    )
    return calls if whole and calls else []


def answer_fits(question: str, reply: str, answer: str | None) -> bool:
    """`fits`, for a reply whose tool calls are known from its answer."""
    question = Question.of(question)
    choice, offered = question.tool_choice, question.functions
    if offered and (calls := calls_in(answer)):
        only = tool_name(choice["function"]["name"]) if isinstance(choice, dict) else None
        return choice != "none" and all(_call_fits(call, offered) and only in (None, call["name"]) for call in calls)
    if choice not in (None, "none"):
        return False
    if not (wanted := question.response_format):
        return True
    value = _parsed(reply)  # a client parses the whole text, so a fence around it does not fit
    value = _parsed(without_thoughts(reply)) if value is _BROKEN else value
    schema = wanted["json_schema"].get("schema") if wanted["type"] == "json_schema" else {"type": "object"}
    return value is not _BROKEN and fits_schema(value, schema)


def _call_fits(call: Mapping[str, Any], offered: Mapping[str, Any]) -> bool:
    function, arguments = offered.get(call["name"]), call["arguments"]
    return function is not None and isinstance(arguments, dict) and fits_schema(arguments, function.get("parameters"))


def _parsed(text: str, depth: int = _MAX_DEPTH) -> Any:
    try:
        return _shallow(_DECODER.decode(text), text, depth)
    except (ValueError, RecursionError):
        return _BROKEN


def _shallow(value: Any, text: str, depth: int = _MAX_DEPTH) -> Any:
    """A value that only just parses could not be written again."""
    if is_deeper(value, text, depth):
        raise RecursionError
    return value


def _form(value: Any) -> str:
    return _ENCODE(value).encode(errors="backslashreplace").decode()  # an escape can stand for half a character
