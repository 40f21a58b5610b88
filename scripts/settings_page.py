"""Write docs/settings.md from the settings classes and configs/: `python -m scripts.settings_page`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from puppeteer.cli.fields import fields_of, groups_of, help_of
from puppeteer.cli.main import FLAGS, VERBS, command_of
from puppeteer.training.api import written

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

_OPENING = """<!-- Written by `python -m scripts.settings_page`. Edit the settings classes, not this page. -->
# Settings

A command is `puppeteer VERB key=value ...`. Questions, names and paths arrive as typed. Other values are in Hydra's
grammar, such as `[0.01,0.1]` or `{name:value}`, and `null` unsets an optional one. A config group, such as
`algorithm=reinforce`, changes several defaults at once. The keys of an environment are in [env.yaml](env-yaml.md).
"""
_KINDS = {"integer": "whole number", "number": "number", "string": "text", "boolean": "true or false"}
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def page() -> str:
    flags = [(", ".join(f"`{name}`" for name in names), _sentence(purpose)) for names, purpose in FLAGS.items()]
    return "\n".join([_OPENING, _table(("Flag", "Use"), flags), *(part for verb in VERBS for part in _section(verb))])


def _section(verb: str) -> Iterator[str]:
    yield f"## {verb}\n\n{_sentence(VERBS[verb][1])}.\n"
    choices = [
        (
            f"`{group}={choice.name}`" + " (default)" * (choice is listed[0]),
            choice.about,
            ", ".join(f"`{key}={written(value)}`" for key, value in choice.changes.items()),
        )
        for group, listed in groups_of(verb).items()
        for choice in listed
    ]
    if choices:
        yield _table(("Config group", "Use", "Sets"), choices)
    rows = [
        (f"`{key}`", "required" if one.is_required() else f"`{written(one.default)}`", _takes(one), help_of(one))
        for key, one in fields_of(command_of(verb).Settings)
    ]
    yield _table(("Setting", "Default", "Takes", "Use"), rows)


def _takes(field: FieldInfo) -> str:
    return _in_words(TypeAdapter(field.rebuild_annotation()).json_schema())


def _in_words(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return " or ".join(_in_words(one) for one in schema["anyOf"] if one.get("type") != "null")
    if "enum" in schema:
        return ", ".join(f"`{written(value)}`" for value in schema["enum"])
    if schema.get("type") == "array":
        return f"list: {_in_words(schema['items'])}" if "items" in schema else "list"
    bounds = ", ".join(f"{sign} {schema[key]}" for key, sign in _BOUNDS.items() if key in schema)
    kind = "path" if schema.get("format") == "path" else _KINDS.get(schema.get("type", ""), "mapping")
    return f"{kind} {bounds}".strip()


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _table(header: tuple[str, ...], rows: list[Any]) -> str:
    lines = [" | ".join(cell.replace("|", r"\|") for cell in row) for row in [header, ["---"] * len(header), *rows]]
    return "".join(f"| {line} |\n" for line in lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
