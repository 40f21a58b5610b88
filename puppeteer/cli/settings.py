"""From `key=value` arguments to a verb's settings, through Hydra. All mistakes in them are reported together."""

import difflib
import os
from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, TypeVar, cast, get_origin

from pydantic import BaseModel, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from puppeteer.cli.fields import fields_of, groups_of, help_of, is_text
from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section, mistakes_in
from puppeteer.shipped_files import shipped
from puppeteer.training.api import written

S = TypeVar("S", bound=Section)


class Mistakes(PuppeteerError):
    def __init__(self, verb: str, found: Sequence[str]) -> None:
        self.found = list(dict.fromkeys(found))
        count = f" has {len(self.found)} mistakes:\n  " if len(self.found) > 1 else ": "
        super().__init__(f"puppeteer {verb}{count}" + "\n  ".join(self.found))


def describe(verb: str, schema: type[BaseModel]) -> Iterator[str]:
    for group, choices in groups_of(verb).items():
        yield f"  {group}={'|'.join(choice.name for choice in choices)}"
        yield from (f"      {choice.name}: {choice.about}" for choice in choices)
    for key, field in fields_of(schema):
        default = "(required)" if field.is_required() else written(field.default)
        yield f"  {key}={default}\n      {help_of(field)}".rstrip()


def parse(verb: str, schema: type[S], arguments: Sequence[str]) -> S:
    fields, groups = dict(fields_of(schema)), groups_of(verb)
    typed: dict[str, str | None] = {}
    mistakes, overrides = [], {}
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            example = f"{key.lstrip('-')}=VALUE" if key.lstrip("-") in fields else "key=value"
            quoting = ", in quotes if the value has spaces" if typed and example == "key=value" else ""
            mistakes.append(f'"{argument}" is not a setting; write {example}{quoting}')
        elif key not in fields and key not in groups and key not in schema.model_fields:
            mistakes.append(f'there is no setting "{key}"; {_hint(verb, key, [*fields, *groups])}')
        elif key in groups and value not in (names := [choice.name for choice in groups[key]]):
            mistakes.append(f"{argument}: choose one of {', '.join(names)}{_sweep_hint(verb, value)}")
        elif is_text(fields.get(key)):
            typed[key] = _text(fields[key], value)
            mistakes += _unfit_path(key, fields[key], typed[key])
        elif key in fields and get_origin(fields[key].annotation) is tuple and not value.startswith(("[", "$")):
            mistakes.append(f"{key} takes a list; write '{key}=[{value}]'")
        else:  # Hydra adds keys to a mapping only if it is told to
            overrides[argument] = "++" * (key in fields and get_origin(fields[key].annotation) is dict) + argument
    values, unread = _composed(verb, schema, overrides)
    for key, text in typed.items():
        *sections, name = key.split(".")
        if isinstance(section := reduce(getitem, sections, values), dict):
            section[name] = text
    try:
        settings = schema.model_validate(values)
    except ValidationError as error:
        missing = {f"{key}: Field required": f"{key}= is missing. {help_of(field)}" for key, field in fields.items()}
        raise Mistakes(verb, [*mistakes, *unread, *(missing.get(one, one) for one in mistakes_in(error))]) from error
    if mistakes or unread:
        raise Mistakes(verb, [*mistakes, *unread])
    return settings


def _hint(verb: str, key: str, known: Sequence[str]) -> str:
    key = key.lstrip("-+~")
    close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known, 1)
    return f"did you mean {close[0]}?" if close else f"see `puppeteer {verb} --help`"


def _sweep_hint(verb: str, value: str) -> str:
    several = ("," in value and not value.startswith(("[", "{"))) or value.endswith(")")
    return "; for a run with each of several values, add -m" if several and verb == "train" else ""


def _text(field: FieldInfo, value: str) -> str | None:
    if value == "null" and field.annotation not in (str, Path):
        return None
    # Unlike Path.expanduser, this leaves a name such as ~draft as it is.
    return value if field.annotation in (str, str | None) else os.path.expanduser(value)  # noqa: PTH111


def _unfit_path(key: str, field: FieldInfo, text: str | None) -> list[str]:
    if text == "" and field.annotation in (Path, Path | None):  # as from an unset shell variable; it would mean "."
        return [f"{key}= is empty; give a path"]
    if key == "out" and text and Path(text).is_file():
        return [f"out={text} is a file; give a folder"]
    return []


def _composed(verb: str, schema: type[BaseModel], overrides: Mapping[str, str]) -> tuple[dict[str, Any], list[str]]:
    """The values, and what is wrong with the arguments that Hydra cannot read. `overrides` is by argument."""
    from hydra import compose, initialize_config_dir
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    configs = shipped("configs")
    name = verb if (configs / f"{verb}.yaml").exists() else "settings"
    defaults = {
        key: "???" if field.is_required() else to_jsonable_python(field.default)
        for key, field in schema.model_fields.items()
    }
    ConfigStore.instance().store("settings", defaults)

    def values_with(chosen: Sequence[str]) -> dict[str, Any]:
        values = cast(dict[str, Any], OmegaConf.to_container(compose(name, list(chosen)), resolve=True))
        return {key: value for key, value in values.items() if value != "???"}

    with initialize_config_dir(str(configs), version_base="1.3"):
        try:
            return values_with(list(overrides.values())), []
        except (HydraException, OmegaConfBaseException):
            pass  # it stops at the first, so each is tried in turn
        readable: list[str] = []
        unread = []
        for argument, override in overrides.items():
            try:
                values_with([*readable, override])
                readable.append(override)
            except (HydraException, OmegaConfBaseException) as error:
                why = _sweep_hint(verb, argument.partition("=")[2]) or ": " + str(error).partition("\n")[0]
                unread.append(f"cannot read {argument}{why}")
        return values_with(readable), unread
