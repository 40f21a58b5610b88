"""`puppeteer.train`: the command's settings as keyword arguments."""

import json
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from pydantic_core import to_jsonable_python

from puppeteer.models.function import Function
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.shipped_files import shipped
from puppeteer.training.settings import TrainSettings
from puppeteer.training.shareable import without_paths


@dataclass(frozen=True)
class Run:
    """A finished training run."""

    router: Router
    results: dict[str, Any]  # the contents of eval.json, or only a verdict if no task could be held out
    folder: Path


def train(
    env: str | Path = "demo",
    out: str | Path | None = None,
    *,
    callables: Mapping[str, Function] | None = None,
    **settings: Any,
) -> Run:
    """Train a router, compare it with the baselines on the test split, and write the run folder.

    Args:
        env: A folder with env.yaml, or the name of a shipped environment.
        out: The run folder, by default runs/NAME. A run that was interrupted goes on from its checkpoint.
        callables: A function for each model of kind callable, for a run that makes calls.
        settings: Those of the command. A group is chosen by name, as in `algorithm="reinforce"`. A section's settings
            are a dict, as in `algorithm={"rounds": 50}`, or have dotted names, as in `**{"algorithm.rounds": 50}`.
    """
    # The command line imports this module, and its help must not wait for these.
    from puppeteer.pool.environment import find_environment
    from puppeteer.training import run

    checked = TrainSettings.checked(_nested({"env": str(env), "out": out, **settings}), "puppeteer.train")
    results = run.train(checked, command(checked), callables)
    folder = checked.folder(find_environment(checked.env).parent.resolve().name)
    return Run(Router.load(folder), results, folder)


def command(settings: TrainSettings) -> str:
    """The command that makes this router, with folders cut to their names: routers are shared, and paths private."""

    def changed(values: dict[str, object], defaults: dict[str, object], prefix: str = "") -> Iterator[str]:
        for key, value in values.items():
            if isinstance(value, dict) and isinstance(inner := defaults.get(key), dict):
                yield from changed(value, inner, f"{prefix}{key}.")
            elif value != defaults.get(key):
                yield f"{prefix}{key}={written(without_paths(value))}"

    changes = changed(settings.identity(), TrainSettings().identity())
    return shlex.join(["puppeteer", "train", f"env={env_name(settings)}", *changes])


def env_name(settings: TrainSettings) -> str:
    return Path(settings.env.removesuffix("env.yaml")).resolve().name


def written(value: object) -> str:
    """A value as it is typed after the equals sign."""
    plain = to_jsonable_python(value)
    return plain if isinstance(plain, str) else json.dumps(plain, separators=(",", ":"), ensure_ascii=False)


def _nested(settings: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(settings)
    values = _nested(preset_settings(given.pop("preset"))) if "preset" in given else {}
    for key, value in sorted(given.items()):  # so that a group comes before its dotted settings
        section, dot, name = key.partition(".")
        if dot and not isinstance(values.get(section, {}), Mapping):
            raise PuppeteerError(f"{key}: {section} has been given a value that is not a dict of settings")
        if isinstance(value, str) and key != "env" and (shipped("configs") / key).is_dir():
            values[key] = _chosen(key, value)
        elif dot or isinstance(value, dict):
            values[section] = {**values.get(section, {}), **({name: value} if dot else value)}
        else:
            values[key] = value
    return values


def preset_settings(name: str) -> dict[str, Any]:
    """What a preset stands for: its choices of other groups, and its own settings."""
    own = _chosen("preset", name)
    groups = {key.removeprefix("override /"): one for entry in own.pop("defaults", ()) for key, one in entry.items()}
    return groups | own


def _chosen(group: str, name: str) -> dict[str, Any]:
    choices = {file.stem: file for file in sorted((shipped("configs") / group).glob("*.yaml"))}
    if name not in choices:
        raise PuppeteerError(f'{group}="{name}": choose one of {", ".join(choices)}')
    return yaml.safe_load(choices[name].read_bytes())
