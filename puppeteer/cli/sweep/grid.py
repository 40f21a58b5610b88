"""From the arguments of `train -m` to its runs: one for each combination of values, in Hydra's sweep grammar."""

import csv
import hashlib
import math
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice, product

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import ChoiceSweep, Glob, RangeSweep
from hydra.errors import HydraException

from puppeteer.cli.fields import fields_of, groups_of, is_text
from puppeteer.cli.settings import Mistakes, parse
from puppeteer.cli.sweep.settings import MOST_RUNS, Launcher
from puppeteer.cli.train import Settings
from puppeteer.router.errors import PuppeteerError
from puppeteer.training.shareable import without_paths

_OF_THE_WHOLE = ("out", "max_spend", "launcher", "tracker")


@dataclass(frozen=True)
class Point:
    swept: dict[str, str]  # the values that tell it from the others, as typed
    settings: Settings


def points_of(arguments: Sequence[str]) -> list[Point]:
    """The seed varies fastest."""
    mistakes, fixed, axes, points = [], [], {}, []
    for argument in arguments:
        key, equals, text = argument.partition("=")
        try:
            values = _values(key, text) if equals else []
        except (PuppeteerError, HydraException, ValueError) as error:
            mistakes.append(f"{argument}: {error}")
            continue
        if key in axes:
            mistakes.append(f"{key} is given twice; list all its values once")
        elif len(values) > 1:
            axes[key] = values
        else:
            fixed.append(f"{key}={values[0]}" if values else argument)
    keys, count = sorted(axes, key=lambda key: (key == "seed", key)), math.prod(map(len, axes.values()))
    for chosen in product(*(axes[key] for key in keys)):
        swept = dict(zip(keys, chosen, strict=True))
        try:
            points.append(Point(swept, parse("train", Settings, [*fixed, *map("=".join, swept.items())])))
        except Mistakes as error:
            mistakes += error.found
        if count > (most := (points[0].settings.launcher if points else Launcher()).max_runs):
            size = f"over {MOST_RUNS:,}" if count > MOST_RUNS else count
            fix = f"sweep fewer values, or raise launcher.max_runs, to {MOST_RUNS:,} at the most"
            mistakes += [f"this sweep has {size} runs, and the limit is {most}; {fix}"] if points else []
            break
    if mistakes:
        raise Mistakes("train", mistakes)
    return points


def _values(key: str, text: str) -> list[str]:
    """Text is split at commas outside single quotes, unless all of it names a file or folder."""
    of_the_whole = key.partition(".")[0] in _OF_THE_WHOLE
    if is_text(dict(fields_of(Settings)).get(key)):
        single = of_the_whole or os.path.lexists(os.path.expanduser(text))  # noqa: PTH111
        values = [text] if single else next(csv.reader([text], quotechar="'")) or [text]
    else:
        values = _in_hydras_grammar(key, text)
    values = list(dict.fromkeys(values))
    if not values:
        raise PuppeteerError("that is no value at all")
    if len(values) > 1 and of_the_whole:
        raise PuppeteerError("this is a setting of the whole sweep; give it one value")
    return values


def _in_hydras_grammar(key: str, text: str) -> list[str]:
    try:
        override = OverridesParser.create().parse_override(f"{key}={text}")
    except HydraException:
        return [text]  # it is reported with the other mistakes
    sweep = override.value()
    if isinstance(sweep, Glob):
        return sweep.filter([choice.name for choice in groups_of("train").get(key, ())])
    if isinstance(sweep, ChoiceSweep | RangeSweep):
        sweep.shuffle = False  # it would list a range of any length
        return list(islice(override.sweep_string_iterator(), MOST_RUNS + 1))
    if override.is_sweep_override():
        raise PuppeteerError("an interval has no end of values; list some, or write range(start,stop,step)")
    return [text]


def folder_name(swept: Mapping[str, str]) -> str:
    """It depends on no other run, so a sweep can grow. A value that is no fit name is shortened, with a digest."""
    whole = "+".join(map("=".join, swept.items())) or "run"
    short = "+".join(
        f"{key}={re.sub(r'[^A-Za-z0-9._-]+', '_', without_paths(v)).strip('_')}" for key, v in swept.items()
    )
    if not swept or (short == whole and len(whole) <= 120):
        return whole
    return f"{short[:110]}-{hashlib.sha256(os.fsencode(whole)).hexdigest()[:8]}"
