"""Every mistake in an env.yaml at once. A value is never quoted, as it may be a key pasted in the wrong place.

One mistake must not hide the next, so an entry is mended as its message suggests, and then read on.
"""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from puppeteer.pool.pipeline_spec import PipelineSpec
from puppeteer.pool.spec import EnvSpec, conflicts, suggestion
from puppeteer.tasks.spec import ANSWER_KINDS

_Place = tuple[str | int, ...]
_SECTIONS = {name: field for name, field in EnvSpec.model_fields.items() if name != "pipeline"}
_MISSING = "it is missing"
_MESSAGES = {
    "missing": _MISSING,
    "union_tag_not_found": "`kind` is missing",
    **dict.fromkeys(("model_type", "dict_type", "model_attributes_type"), "write `key: value` lines under it"),
}
_ROUNDS = 3  # of mending: the kind, then the keys, then their values
# Without one of these an entry means something else, and would be blamed for mistakes that it does not have.
_MEANINGFUL = {"model", "role", "reads", "tool", "then", "format", "columns", "judge", "function", "version"}
_MEANINGFUL |= {"roles", "routers", "independent"}


@dataclass(frozen=True)
class _Mistake:
    path: _Place
    text: str
    key: str | None = None  # what was probably meant in place of the path's last key
    value: str | None = None  # or in place of its value


def read_sections(written: Any) -> tuple[dict[str, Any], list[str]]:
    """The sections of an env.yaml, and its mistakes. A section or entry that cannot be mended is None."""
    if not isinstance(written, dict):
        return {}, ["it must have the sections tasks, models and agents; `puppeteer init` writes an example"]
    mistakes = [f"{name}: unknown section; {suggestion(name, _SECTIONS)}" for name in written if name not in _SECTIONS]
    written = respelt(written)
    required = [name for name, field in _SECTIONS.items() if field.is_required()]
    mistakes += [f"{name}: give at least one" for name in required if not written.get(name)]

    def parsed(annotation: Any, value: Any, place: str) -> Any:
        entry, found = _read(annotation, value)
        mistakes.extend(f"{'.'.join(map(str, (place, *mistake.path)))}: {mistake.text}" for mistake in found)
        return entry

    sections = {}
    for name, value in written.items():
        if name not in _SECTIONS or value is None:  # a section whose lines are all commented out is None
            continue
        annotation = _SECTIONS[name].annotation
        if name == "workflow" and isinstance(value, dict) and value.get("kind", "pool") != "pool":
            sections["pipeline"] = parsed(PipelineSpec, value, name)
        elif get_origin(annotation) is dict:
            entries = parsed(dict[Any, Any], value, name) or {}
            sections[name] = {
                str(key): parsed(get_args(annotation)[1], entry, f"{name}.{key}") for key, entry in entries.items()
            }
        else:
            sections[name] = parsed(annotation, value, name)
    return sections, [*mistakes, *conflicts(sections)]


def respelt(written: dict[Any, Any]) -> dict[Any, Any]:
    """With each misspelt section also under its name."""
    return {_closest(name, _SECTIONS): written[name] for name in written} | written


def _read(annotation: Any, value: Any) -> tuple[Any, list[_Mistake]]:
    adapter: TypeAdapter[Any] = TypeAdapter(annotation)
    mistakes: list[_Mistake] = []
    for _ in range(_ROUNDS + 1):
        try:
            return adapter.validate_python(value), mistakes
        except ValidationError as error:
            found = list(_explained(error, annotation))
        meant = {(*mistake.path[:-1], mistake.key) for mistake in found}
        found = [mistake for mistake in found if not (mistake.text == _MISSING and mistake.path in meant)]
        taken_out = {mistake.path[:end] for mistake in mistakes for end in range(1, len(mistake.path) + 1)}
        mistakes += [
            new for new in found if new not in mistakes and not (new.text == _MISSING and new.path in taken_out)
        ]
        for mistake in found:
            value = _mended(value, mistake.path, mistake)
    return None, mistakes


def _mended(value: Any, path: _Place, mistake: _Mistake) -> Any:
    if not isinstance(value, dict):
        return value
    if not path:
        return value | {"kind": mistake.value} if mistake.value else value
    name, others = path[0], {key: inner for key, inner in value.items() if key != path[0]}
    if name not in value:
        return value
    if len(path) > 1 and isinstance(value[name], dict):
        return others | {name: _mended(value[name], path[1:], mistake)}
    if mistake.key:
        return {mistake.key: value[name]} | others
    if mistake.value:
        return others | {name: mistake.value}
    return value if _MEANINGFUL & set(mistake.path) and not mistake.text.startswith("unknown key") else others


def _explained(error: ValidationError, annotation: Any) -> Iterator[_Mistake]:
    for mistake in error.errors():
        kind, given = mistake["type"], mistake["input"]
        path, keys, choices = _located(annotation, mistake["loc"])
        if kind == "extra_forbidden":
            yield _Mistake(path, f"unknown key; {suggestion(path[-1], keys)}", key=_closest(path[-1], keys))
        elif kind == "union_tag_invalid":
            tag = mistake.get("ctx", {})["tag"]
            yield _Mistake(path, f"unknown kind; {suggestion(tag, choices)}", value=_closest(tag, choices))
        elif kind == "literal_error" or (kind == "value_error" and path == ("grader",)):
            choices = choices or list(ANSWER_KINDS)
            text = f"unknown {'grader' if path == ('grader',) else 'value'}; {suggestion(given, choices)}"
            yield _Mistake(path, text, value=_closest(given, choices))
        else:
            yield _Mistake(path, _MESSAGES.get(kind) or mistake["msg"].removeprefix("Value error, "))


def _closest(word: object, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(str(word), list(choices), 1)), None)


def _located(annotation: Any, location: _Place) -> tuple[_Place, list[str], list[str]]:
    """The path as it is written in the file, the keys that are allowed beside its end, and the words allowed there."""
    path: list[str | int] = []
    keys: list[str] = []
    for step in location:
        classes = _classes_in(annotation)
        if get_origin(annotation) is dict:
            annotation = get_args(annotation)[1]
        elif len(classes) > 1:  # pydantic puts the `kind` first
            annotation = next((cls for cls in classes if step in _words_in(cls)), None)
            continue
        elif classes:
            keys = list(classes[0].model_fields)
            annotation = classes[0].model_fields[str(step)].annotation if step in keys else None
        path.append(step)
    return tuple(path), keys, _words_in(annotation)


def _classes_in(annotation: Any) -> Sequence[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [cls for part in get_args(annotation) for cls in _classes_in(part)]


def _words_in(annotation: Any) -> list[str]:
    """The values of a closed set, or the kinds of a section."""
    if get_origin(annotation) is Literal:
        return list(map(str, get_args(annotation)))
    if _classes_in(annotation) == [annotation]:
        return _words_in(field.annotation) if (field := annotation.model_fields.get("kind")) else []
    return [word for part in get_args(annotation) for word in _words_in(part)]


def listing(file: object, mistakes: Sequence[str]) -> str:
    if len(mistakes) == 1:
        return f"{file}: {mistakes[0]}"
    return f"{file} has {len(mistakes)} mistakes:" + "".join(f"\n  {mistake}" for mistake in mistakes)
