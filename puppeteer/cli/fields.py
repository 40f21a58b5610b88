"""What a verb can be told: the fields of its settings class, and its config groups.

Defaults live in the settings classes. `configs/<verb>.yaml`, if there is one, adds the verb's config groups.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel
from pydantic.fields import FieldInfo

from puppeteer.shipped_files import shipped
from puppeteer.training.api import preset_settings


@dataclass(frozen=True)
class Choice:
    name: str
    about: str  # the comment at the top of its file
    changes: dict[str, Any]  # by the settings' full names


def fields_of(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """By their dotted names."""
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from fields_of(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def groups_of(verb: str) -> dict[str, list[Choice]]:
    """Each group's default is its first choice."""
    configs = shipped("configs")
    if not (file := configs / f"{verb}.yaml").exists():
        return {}
    entries = [entry for entry in yaml.safe_load(file.read_bytes())["defaults"] if isinstance(entry, dict)]
    return {
        group: sorted(map(_choice, (configs / group).glob("*.yaml")), key=lambda one: (one.name != default, one.name))
        for entry in entries
        for group, default in entry.items()
    }


def _choice(file: Path) -> Choice:
    text = file.read_text("utf-8")
    comments = [line.lstrip("# ") for line in takewhile(lambda line: line.startswith("#"), text.splitlines())]
    about, group = " ".join(line for line in comments if not line.startswith("@package")), file.parent.name
    if group == "preset":
        return Choice(file.stem, about, preset_settings(file.stem))
    return Choice(file.stem, about, {f"{group}.{key}": value for key, value in yaml.safe_load(text).items()})


def is_text(field: FieldInfo | None) -> bool:
    """Questions, names and paths. They skip Hydra, whose grammar would reject or interpolate them."""
    return field is not None and field.annotation in (str, str | None, Path, Path | None)


def help_of(field: FieldInfo) -> str:
    return " ".join((field.description or "").split())
