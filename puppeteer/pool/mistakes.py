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
    "list_type": "write a list, as in [one, two]",
    **dict.fromkeys(("float_parsing", "int_parsing"), "write a plain number, without a unit"),
}
_NO_MAPPING = ("model_type", "dict_type", "model_attributes_type")
# Other tools' words for ours.
_OTHER_WORDS = {"type": "kind", "provider": "kind", "model": "name", "model_name": "name", "api_base": "base_url"}
_OTHER_WORDS |= {"url": "base_url", "file": "path", "ollama": "openai", "multiple_choice": "choice"}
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
    mistakes = [f"{name}: unknown section; {_hint(name, _SECTIONS)}" for name in written if name not in _SECTIONS]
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
        if kind == "extra_forbidden" and given is None and (slip := _slip(str(path[-1]))):
            yield _Mistake(path, f"unknown key; {slip}")
        elif kind == "extra_forbidden":
            yield _Mistake(path, f"unknown key; {_hint(path[-1], keys)}", key=_closest(path[-1], keys))
        elif kind == "union_tag_not_found":
            meant = [key for key in given if _closest(key, ["kind"])] if isinstance(given, dict) else []
            if meant:
                yield _Mistake((*path, meant[0]), "unknown key; did you mean kind?", key="kind")
            else:
                yield _Mistake(path, f"`kind` is missing; choose from {', '.join(choices)}")
        elif kind in _NO_MAPPING:
            yield _Mistake(path, f"write `key: value` lines under it{_keys_under(annotation, mistake['loc'])}")
        elif kind == "union_tag_invalid":
            tag = mistake.get("ctx", {})["tag"]
            yield _Mistake(path, f"unknown kind; {_hint(tag, choices)}", value=_closest(tag, choices))
        elif kind == "literal_error" or (kind == "value_error" and path == ("grader",)):
            choices = choices or list(ANSWER_KINDS)
            text = f"unknown {'grader' if path == ('grader',) else 'value'}; {_hint(given, choices)}"
            yield _Mistake(path, text, value=_closest(given, choices))
        else:
            yield _Mistake(path, _MESSAGES.get(kind) or mistake["msg"].removeprefix("Value error, "))


def _closest(word: object, choices: Iterable[str]) -> str | None:
    word, choices = str(word).lower(), list(choices)
    if word not in choices and _OTHER_WORDS.get(word) in choices:
        return _OTHER_WORDS[word]
    return next(iter(difflib.get_close_matches(word, choices, 1)), None)


def _hint(word: object, choices: Iterable[str]) -> str:
    return suggestion(_closest(word, choices) or word, choices)


def _slip(key: str) -> str | None:
    """What makes a key without a value inside braces."""
    if key.isdigit():
        return "a comma ends a value, so write 0.7 and 1000"
    if ":" in key:
        return "write a space after the colon"
    return "a comma ends a value, so put quotes around a text that has one" if " " in key else None


def _keys_under(annotation: Any, location: _Place) -> str:
    keys = [] if get_origin(annotation) is dict else _located(annotation, (*location, ""))[1]
    return f", with keys from {', '.join(keys)}" if keys else ""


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
