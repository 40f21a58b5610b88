"""Whether a value fits a client's JSON Schema. A router has no library for this, as it needs only numpy.

Work is bounded whatever the schema is. What is not checked counts as met: `pattern` (a client's expression could run
for ever), `format`, rarer keywords, and any reference that points outside the schema, which is never fetched.
"""

import json
import operator
from collections.abc import Callable, Iterator
from typing import Any

from .errors import PuppeteerError

MAX_SCHEMA_CHARACTERS = 100_000  # of one tool or response format, as JSON
MAX_SCHEMA_DEPTH = 64  # objects and lists within one another
_MAX_CHECKS = 20_000  # references and alternatives can multiply

_TYPES: dict[str, tuple[type, ...]] = {
    "string": (str,),
    "integer": (int,),
    "number": (int, float),
    "boolean": (bool,),
    "null": (type(None),),
    "array": (list,),
    "object": (dict,),
}
# Tools that were described from Python often have its names.
_TYPES |= {"float": _TYPES["number"], "dict": (dict,), "tuple": (list,), "list": (list,), "str": (str,), "int": (int,)}
_Bounds = dict[str, Callable[[Any, Any], bool]]
_NUMBER_BOUNDS: _Bounds = {
    "minimum": operator.ge,
    "maximum": operator.le,
    "exclusiveMinimum": operator.gt,
    "exclusiveMaximum": operator.lt,
}
_SIZE_BOUNDS: dict[type, _Bounds] = {
    kind: {f"min{noun}": operator.ge, f"max{noun}": operator.le}
    for kind, noun in {str: "Length", list: "Items", dict: "Properties"}.items()
}
_ENCODE = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class _TooMuchWork(Exception):
    pass


def schema_text(schema: Any, place: str) -> str:
    """The JSON text of a tool or a response format that is within the limits."""
    too_deep = PuppeteerError(f"{place} is nested more than {MAX_SCHEMA_DEPTH} levels deep; flatten it, or use $ref")
    try:
        text = _ENCODE(schema)
    except RecursionError:
        raise too_deep from None
    if len(text) > MAX_SCHEMA_CHARACTERS:
        raise PuppeteerError(
            f"{place} has {len(text):,} characters, and the limit is {MAX_SCHEMA_CHARACTERS:,}; shorten it"
        )
    if is_deeper(schema, text, MAX_SCHEMA_DEPTH):
        raise too_deep
    return text


def is_deeper(value: Any, text: str, depth: int) -> bool:
    """Whether a value has more levels of objects and lists than this. Its JSON `text` mostly shows that it has not."""
    level: list[Any] = [value] if text.count("{") + text.count("[") > depth and isinstance(value, dict | list) else []
    for _ in range(depth if level else 0):
        inner = (item for one in level for item in (one.values() if isinstance(one, dict) else one))
        level = [item for item in inner if isinstance(item, dict | list | tuple)]
    return bool(level)


def fits_schema(value: Any, schema: Any) -> bool:
    """`value` is parsed JSON in which whole numbers are integers. A schema that cannot be followed allows anything."""
    try:
        return _Check(schema).fits(value, schema)
    except (_TooMuchWork, RecursionError):
        return True


class _Check:
    def __init__(self, root: Any) -> None:
        self.root, self.left = root, _MAX_CHECKS
        # A signature in a programming language's own types is no JSON Schema, and its values may be source text.
        self.takes_source = isinstance(root, dict) and root.get("type") == "dict"

    def fits(self, value: Any, schema: Any) -> bool:
        self._spend(1)
        return all(self._conditions(value, schema)) if isinstance(schema, dict) else schema is not False

    def _spend(self, checks: int) -> None:
        self.left -= checks
        if self.left < 0:
            raise _TooMuchWork

    def _conditions(self, value: Any, schema: dict[str, Any]) -> Iterator[bool]:
        def given(keyword: str, kind: type) -> Any:
            """A keyword's value, which is empty if it is missing or malformed."""
            found = schema[keyword] if isinstance(schema.get(keyword), kind) else kind()
            self._spend(len(found) // 16)
            return found

        if value is None and schema.get("nullable") is True:
            return
        if not (self.takes_source and isinstance(value, str) and schema is not self.root):
            names = given("type", list) or [given("type", str)]
            yield any(type(value) in _TYPES.get(str(name), (type(value),)) for name in names)
        for options in filter(None, (given("enum", list), [schema["const"]] if "const" in schema else [])):
            yield any(value == one and isinstance(value, bool) == isinstance(one, bool) for one in options)
        is_number = type(value) in (int, float)
        for keyword, holds in (_NUMBER_BOUNDS if is_number else _SIZE_BOUNDS.get(type(value), {})).items():
            if type(schema.get(keyword)) in (int, float):
                yield holds(value if is_number else len(value), schema[keyword])
        if isinstance(value, dict):
            yield all(name in value for name in given("required", list) if isinstance(name, str))
            named, others = (
                given("properties", dict),
                "patternProperties" in schema or schema.get("additionalProperties"),
            )
            yield all(self.fits(item, named.get(name, others)) for name, item in value.items())
        if isinstance(value, list):
            first = given("prefixItems", list) or given("items", list)
            yield all(map(self.fits, value, first))
            yield all(self.fits(item, schema.get("items")) for item in value[len(first) :])
        yield all(self.fits(value, part) for part in given("allOf", list))
        # oneOf is read as anyOf: with keywords left unchecked, a value may seem to fit two of its parts.
        for parts in filter(None, (given("anyOf", list), given("oneOf", list))):
            yield any(self.fits(value, part) for part in parts)
        if (reference := given("$ref", str)).startswith("#"):
            yield self.fits(value, self._target(reference))

    def _target(self, reference: str) -> Any:
        found = self.root if reference == "#" or reference.startswith("#/") else None
        for step in reference.split("/")[1:]:
            found = dict(zip(map(str, range(len(found))), found, strict=True)) if isinstance(found, list) else found
            found = found.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(found, dict) else None
        return found
