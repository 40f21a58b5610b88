"""Every mistake in an env.yaml at once. A value is never quoted, as it may be a key pasted in the wrong place."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin

from pydantic import BaseModel, TypeAdapter, ValidationError

from puppeteer.pool.pipeline_spec import PipelineSpec
from puppeteer.pool.spec import EnvSpec, conflicts, suggestion

_Place = tuple[str | int, ...]
_MESSAGES = {
    "missing": "it is missing",
    "union_tag_not_found": "`kind` is missing",
    **dict.fromkeys(("model_type", "dict_type", "model_attributes_type"), "write `key: value` lines under it"),
}


def read_sections(written: Any) -> tuple[dict[str, Any], list[str]]:
    """The sections of an env.yaml, and its mistakes. A section or entry with a mistake is None; the others are kept."""
    if not isinstance(written, dict):
        return {}, ["it must have the sections tasks, models and agents; `puppeteer init` writes an example"]
    fields = {name: field for name, field in EnvSpec.model_fields.items() if name != "pipeline"}
    mistakes = [f"{name}: unknown section; {suggestion(name, fields)}" for name in written if name not in fields]
    mistakes += [
        f"{name}: give at least one" for name in fields if fields[name].is_required() and not written.get(name)
    ]

    def parsed(annotation: Any, value: Any, place: str) -> Any:
        try:
            return TypeAdapter(annotation).validate_python(value)
        except ValidationError as error:
            mistakes.extend(_explained(error, annotation, place))
            return None

    sections = {}
    for name, value in written.items():
        if name not in fields or value is None:  # a section whose lines are all commented out is None
            continue
        annotation = fields[name].annotation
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


def _explained(error: ValidationError, annotation: Any, place: str) -> Iterator[str]:
    found = []
    for mistake in error.errors():
        path, owner = _located(annotation, mistake["loc"])
        text = _MESSAGES.get(mistake["type"]) or mistake["msg"].removeprefix("Value error, ")
        if mistake["type"] == "extra_forbidden":
            text = f"unknown key; {suggestion(path[-1], owner)}"
        elif mistake["type"] == "union_tag_invalid":
            context = mistake.get("ctx", {})
            text = (
                f"unknown kind; {suggestion(context['tag'], context['expected_tags'].replace(chr(39), '').split(', '))}"
            )
        found.append((path, text))
    for path, text in found:
        misspelt = text == _MESSAGES["missing"] and any(other.endswith(f"mean {path[-1]}?") for _, other in found)
        if not misspelt:
            yield f"{'.'.join(map(str, (place, *path)))}: {text}"


def _located(annotation: Any, location: _Place) -> tuple[_Place, Mapping[str, Any]]:
    """The path as it is written in the file, and the keys that are allowed beside its end."""
    classes = _classes_in(annotation)
    if len(classes) > 1 and location:  # pydantic puts the `kind` first
        kind, location = location[0], location[1:]
        classes = [cls for cls in classes if kind in get_args(cls.model_fields["kind"].annotation)]
    for key in location[:-1]:
        classes = [inner for cls in classes for inner in _classes_in(cls.model_fields[str(key)].annotation)]
    return location, classes[0].model_fields if classes else {}


def _classes_in(annotation: Any) -> Sequence[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [annotation]
    return [cls for part in get_args(annotation) for cls in _classes_in(part)]


def listing(file: object, mistakes: Sequence[str]) -> str:
    if len(mistakes) == 1:
        return f"{file}: {mistakes[0]}"
    return f"{file} has {len(mistakes)} mistakes:" + "".join(f"\n  {mistake}" for mistake in mistakes)
