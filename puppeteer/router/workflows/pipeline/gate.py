"""The integrity gate: a model's reply becomes a message only if it fits its schema.

Schemas are the part of JSON Schema that servers can constrain decoding to. Every text and list in one has a limit,
and keys that it does not name are dropped, so a message is bounded in size and depth whatever the reply was.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from ...answers.passages import without_thoughts

Schema = Mapping[str, Any]
Fields = dict[str, Any]

MAX_REPLY = 200_000  # characters
_STARTS = 8  # opening braces that are tried, as prose before the object may hold some
_SENT_KEYWORDS = ("type", "properties", "items", "required", "enum", "additionalProperties")
_DECODER = json.JSONDecoder(strict=False)

PERCENT: Schema = {"type": "integer", "minimum": 0, "maximum": 100}
FLAG: Schema = {"type": "boolean"}


class Parsed(NamedTuple):
    """A message that passed the gate."""

    agent: str
    message: Fields


class Invalid(ValueError):
    """Says what is wrong, in words that the model can act on. It never quotes the reply at length."""


def text(most: int) -> Schema:
    return {"type": "string", "minLength": 1, "maxLength": most}


def scale(low: int, high: int) -> Schema:
    return {"type": "integer", "minimum": low, "maximum": high}


def one_of(words: Sequence[str]) -> Schema:
    return {"type": "string", "enum": list(words)}


def listing(item: Schema, most: int, least: int = 0) -> Schema:
    return {"type": "array", "items": item, "minItems": least, "maxItems": most}


def record(**fields: Schema) -> Schema:
    return {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}


def for_decoding(schema: Schema) -> dict[str, Any]:
    """The schema to send to a server. The gate still applies the limits that are left out.

    Anthropic refuses limits on numbers and lists. With one on a text, xgrammar allows no newline, quote or backslash.
    """
    return _filtered(schema, lambda keyword, _: keyword in _SENT_KEYWORDS)


def for_key(schema: Schema) -> dict[str, Any]:
    """The schema as it stands in a call's key. This is part of the recording format, so it cannot change."""
    return _filtered(schema, lambda keyword, value: keyword != "maxLength" or value <= 1000)


def _filtered(schema: Schema, keep: Callable[[str, Any], bool]) -> dict[str, Any]:
    kept = {keyword: value for keyword, value in schema.items() if keep(keyword, value)}
    if "items" in kept:
        kept["items"] = _filtered(kept["items"], keep)
    if "properties" in kept:
        kept["properties"] = {name: _filtered(field, keep) for name, field in kept["properties"].items()}
    return kept


def admit(reply: str, schema: Schema) -> Fields:
    """The first JSON object of the reply that fits. Thoughts, prose and code fences around it do no harm."""
    if len(reply) > MAX_REPLY:
        raise Invalid(f"the reply is longer than {MAX_REPLY:,} characters")
    reply, end, problems = without_thoughts(reply), 0, []
    for _ in range(_STARTS):
        if (start := reply.find("{", end)) < 0:
            break
        try:
            value, end = _DECODER.raw_decode(reply, start)
        except (ValueError, RecursionError):
            if reply[start + 1 : start + 100].lstrip().startswith('"'):  # what follows would be a part of this one
                problems.append("its JSON is broken or cut off")
                break
            end = start + 1
            continue
        try:
            return _checked(value, schema, "")
        except Invalid as problem:
            problems.append(str(problem))
    raise Invalid(problems[0] if problems else "it holds no JSON object")


def _checked(value: Any, schema: Schema, place: str) -> Any:
    kind = schema["type"]
    if kind == "string":
        return _string(value, schema, place)
    if kind == "integer":
        low, high = schema["minimum"], schema["maximum"]
        if type(value) not in (int, float) or not low <= value <= high or value != int(value):
            raise Invalid(f"{place} must be a whole number from {low} to {high}")
        return int(value)
    if kind == "boolean":
        if not isinstance(value, bool):
            raise Invalid(f"{place} must be true or false")
        return value
    if kind == "array":
        if not isinstance(value, list) or not schema["minItems"] <= len(value) <= schema["maxItems"]:
            raise Invalid(f"{place} must be a list of {schema['minItems']} to {schema['maxItems']} items")
        return [_checked(item, schema["items"], f"{place}[{index}]") for index, item in enumerate(value)]
    if not isinstance(value, dict):
        raise Invalid(f"{place} must be an object")
    prefix = f"{place}." if place else ""
    if missing := [name for name in schema["properties"] if name not in value]:
        raise Invalid(f"{prefix}{missing[0]} is missing")
    return {name: _checked(value[name], field, prefix + name) for name, field in schema["properties"].items()}


def _string(value: Any, schema: Schema, place: str) -> str:
    if "enum" in schema:
        for word in schema["enum"]:
            if isinstance(value, str) and (value == word or value.strip().casefold() == word.casefold()):
                return word
        raise Invalid(f"{place} must be one of: {', '.join(schema['enum'])}")
    if type(value) in (int, float):  # an answer or an id is often written without its quotes
        value = str(value)
    if not isinstance(value, str) or not value.strip() or len(value) > schema["maxLength"]:
        raise Invalid(f"{place} must be text of 1 to {schema['maxLength']} characters")
    return value.strip().encode(errors="replace").decode()  # an escape can stand for half a character
