"""From `key=value` arguments to a verb's settings, through Hydra.

Defaults live in the settings classes. `configs/<verb>.yaml`, if there is one, adds the verb's config groups.
"""

import difflib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar, cast

from pydantic import BaseModel
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from puppeteer.router.errors import PuppeteerError
from puppeteer.schema import Section
from puppeteer.shipped_files import shipped

S = TypeVar("S", bound=Section)


def _fields(schema: type[BaseModel], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in schema.model_fields.items():
        if isinstance(field.default, BaseModel):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def describe(schema: type[BaseModel]) -> Iterator[str]:
    for key, field in _fields(schema):
        default = (
            "(required)"
            if field.is_required()
            else json.dumps(to_jsonable_python(field.default), separators=(",", ":"))
        )
        yield f"  {key}={default.strip(chr(34))}\n      {' '.join((field.description or '').split())}".rstrip()


def parse(verb: str, schema: type[S], arguments: Sequence[str]) -> S:
    from hydra import compose, initialize_config_dir
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    fields = dict(_fields(schema))
    # Questions and paths skip Hydra, whose grammar would reject or interpolate them.
    as_typed = {
        key for key, field in schema.model_fields.items() if field.annotation in (str, str | None, Path, Path | None)
    }
    typed, overrides = {}, []
    for argument in arguments:
        key, equals, value = argument.partition("=")
        if not equals:
            raise PuppeteerError(f'"{argument}" is not a setting; write key=value')
        if key not in fields and key not in schema.model_fields:
            close = [k for k in fields if k.endswith(f".{key}")] or difflib.get_close_matches(key, fields, 1)
            hint = f"did you mean {close[0]}?" if close else f"see `puppeteer {verb} --help`"
            raise PuppeteerError(f'puppeteer {verb} has no setting "{key}"; {hint}')
        if key in as_typed:
            typed[key] = value if fields[key].annotation in (str, str | None) else str(Path(value).expanduser())
        else:
            overrides.append(argument)
    defaults = {
        key: "???" if field.is_required() else to_jsonable_python(field.default)
        for key, field in schema.model_fields.items()
        if key not in as_typed
    }
    # An empty mapping is left out, so that Hydra lets `prices={name:2}` add its keys.
    ConfigStore.instance().store("settings", {key: None if value == {} else value for key, value in defaults.items()})
    configs = shipped("configs")
    try:
        with initialize_config_dir(str(configs), version_base="1.3"):
            composed = compose(verb if (configs / f"{verb}.yaml").exists() else "settings", overrides)
        values = cast(dict[str, Any], OmegaConf.to_container(composed, resolve=True))
    except (HydraException, OmegaConfBaseException) as error:
        raise PuppeteerError(
            f"cannot read the settings: {str(error).partition('Config search path')[0].strip()}"
        ) from error
    given = {
        key: value for key, value in values.items() if value != "???" and (value is not None or defaults[key] != {})
    }
    return schema.checked(given | typed, f"puppeteer {verb}")
