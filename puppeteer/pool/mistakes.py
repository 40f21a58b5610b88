"""Reading the sections of an env.yaml, with every mistake listed at once.

Misspelt words are read as the words that were probably meant, so that they hide no other mistake. pydantic checks the
rest. A value is never quoted, as it may be a key that was pasted in the wrong place.
"""

import difflib
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from puppeteer.pool.pipeline_spec import BuiltInSpec, OwnSpec
from puppeteer.pool.spec import EnvSpec, conflicts
from puppeteer.tasks.spec import ANSWER_KINDS

_SECTIONS = {name: field for name, field in EnvSpec.model_fields.items() if name != "pipeline"}
_MESSAGES = {
    "missing": "it is missing",
    "list_type": "write a list, as in [one, two]",
    **dict.fromkeys(("float_parsing", "int_parsing"), "write a plain number, without a unit"),
    **dict.fromkeys(("dict_type", "model_type", "model_attributes_type"), "write `key: value` lines under it"),
}
_BAD_NUMBER = ("int_", "float_", "greater_than", "less_than")  # how the types of those errors start
# Other tools' words for ours.
_SYNONYMS = {"type": "kind", "provider": "kind", "model": "name", "model_name": "name", "api_base": "base_url"}
_SYNONYMS |= {"url": "base_url", "file": "path", "ollama": "openai", "multiple_choice": "choice"}


def read_sections(written: Any) -> tuple[dict[str, Any], list[str]]:
    """The sections of an env.yaml, and its mistakes. A section or entry that cannot be read is None."""
    if not isinstance(written, dict):
        return {}, ["it must have the sections tasks, models and agents; `puppeteer init` writes an example"]
    mistakes = [f"{name}: unknown section; {_hint(name, _SECTIONS)}" for name in written if name not in _SECTIONS]
    written, sections = respelt(written), {}
    required = [name for name, field in _SECTIONS.items() if field.is_required()]
    mistakes += [f"{name}: give at least one" for name in required if not written.get(name)]
    for name, value in written.items():
        if name not in _SECTIONS or value is None:  # a section whose lines are all commented out is None
            continue
        annotation = _SECTIONS[name].annotation
        if name == "workflow" and isinstance(value, dict) and value.get("kind", "pool") != "pool":
            sections["pipeline"] = _read(OwnSpec if ".py" in str(value["kind"]) else BuiltInSpec, value, name, mistakes)
        elif get_origin(annotation) is dict:
            entries = _read(dict[Any, Any], value, name, mistakes) or {}
            sections[name] = {
                str(key): _read(get_args(annotation)[1], entry, f"{name}.{key}", mistakes)
                for key, entry in entries.items()
            }
        else:
            sections[name] = _read(annotation, value, name, mistakes)
    return sections, [*mistakes, *conflicts(sections)]


def respelt(written: dict[Any, Any], names: Collection[str] = _SECTIONS) -> dict[Any, Any]:
    """The mapping, with the value of each misspelt key also under the name that was probably meant."""
    return {_closest(key, names): value for key, value in written.items() if key not in names} | written


def listing(file: object, mistakes: Sequence[str]) -> str:
    if len(mistakes) == 1:
        return f"{file}: {mistakes[0]}"
    return f"{file} has {len(mistakes)} mistakes:" + "".join(f"\n  {mistake}" for mistake in mistakes)


def _read(annotation: Any, value: Any, place: str, mistakes: list[str]) -> Any:
    """One validated entry, or None. Its mistakes are added to `mistakes`."""
    if len(classes := _classes_in(annotation)) > 1 and isinstance(value, dict):
        kinds = {kind: cls for cls in classes for kind in get_args(cls.model_fields["kind"].annotation)}
        kind = respelt(value, ["kind"]).get("kind")
        if kind not in list(kinds):
            mistakes.append(f"{place}: {'unknown kind' if kind else '`kind` is missing'}; {_hint(kind, kinds)}")
        if (kind := _closest(kind, kinds)) is None:
            return None
        annotation, value = kinds[kind], value | {"kind": kind}
    adapter, value = TypeAdapter(annotation), _spellchecked(annotation, value, place, mistakes)
    try:
        return adapter.validate_python(value)
    except ValidationError as error:
        errors = error.errors()
    for found in errors:
        where = ".".join(map(str, (place, *found["loc"])))
        if not any(mistake.startswith(f"{where}: ") for mistake in mistakes):  # the spelling check may have named it
            mistakes.append(f"{where}: {_MESSAGES.get(found['type']) or found['msg'].removeprefix('Value error, ')}")
    # Without its bad numbers, an entry can still be checked against the other sections and the files.
    if numbers := {found["loc"][0] for found in errors if found["loc"] and found["type"].startswith(_BAD_NUMBER)}:
        with suppress(ValidationError):
            return adapter.validate_python({key: inner for key, inner in value.items() if key not in numbers})
    return None


def _spellchecked(annotation: Any, value: Any, place: str, mistakes: list[str]) -> Any:
    """The value, with each unknown key and choice reported, and replaced by the closest known one."""
    choices = ANSWER_KINDS if place == "tasks.grader" else get_origin(annotation) is Literal and get_args(annotation)
    if choices and value not in list(choices):
        mistakes.append(f"{place}: unknown {'grader' if place == 'tasks.grader' else 'value'}; {_hint(value, choices)}")
        return _closest(value, choices)
    if get_origin(annotation) is dict and isinstance(value, dict):
        inner = get_args(annotation)[1]
        return {key: _spellchecked(inner, entry, f"{place}.{key}", mistakes) for key, entry in value.items()}
    if (
        annotation is OwnSpec
        or get_origin(annotation) in (dict, list, tuple)
        or len(classes := _classes_in(annotation)) != 1
    ):
        return value
    fields = classes[0].model_fields
    if not isinstance(value, dict):
        if value is not None:
            mistakes.append(f"{place}: write `key: value` lines under it, with keys from {', '.join(fields)}")
        return value
    for key in [key for key in value if key not in fields]:
        mistakes.append(f"{place}.{key}: unknown key; {(value[key] is None and _slip(str(key))) or _hint(key, fields)}")
    given = {key: inner for key, inner in value.items() if key in fields or inner is not None}
    return {
        key: _spellchecked(fields[key].annotation, inner, f"{place}.{key}", mistakes)
        for key, inner in respelt(given, fields).items()
        if key in fields
    }


def _classes_in(annotation: Any) -> list[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [cls for part in get_args(annotation) for cls in _classes_in(part)]


def _closest(word: object, choices: Collection[str]) -> str | None:
    word = str(word).lower()
    if word not in choices and _SYNONYMS.get(word) in choices:
        return _SYNONYMS[word]
    return next(iter(difflib.get_close_matches(word, choices, 1)), None)


def _hint(word: object, choices: Collection[str]) -> str:
    meant = _closest(word, choices)
    return f"did you mean {meant}?" if meant else f"choose from {', '.join(choices)}"


def _slip(key: str) -> str | None:
    """The typing slip that leaves a key without a value inside braces."""
    if key.isdigit():
        return "a comma ends a value, so write 0.7 and 1000"
    if ":" in key:
        return "write a space after the colon"
    return "a comma ends a value, so put quotes around a text that has one" if " " in key else None
