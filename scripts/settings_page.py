"""Write docs/settings.md from the settings classes and configs/: `python -m scripts.settings_page`."""

from collections.abc import Iterator
from pathlib import Path
from typing import Literal, get_args, get_origin

from puppeteer.cli.fields import fields_of, groups_of, help_of
from puppeteer.cli.main import FLAGS, VERBS, command_of
from puppeteer.training.api import written

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"

_OPENING = """<!-- Written by `python -m scripts.settings_page`. Edit the settings classes, not this page. -->
# Settings

A command is `puppeteer VERB key=value ...`. Questions, names and paths arrive as typed. Other values are in Hydra's
grammar, such as `[0.01,0.1]` or `{name:value}`, and `null` unsets an optional one. A config group, such as
`algorithm=reinforce`, changes several defaults at once. Each setting is shown with its default, as in
`puppeteer VERB --help`. The keys of an environment are in [env.yaml](env-yaml.md).
"""


def page() -> str:
    flags = [_item(", ".join(f"`{name}`" for name in names), _sentence(purpose)) for names, purpose in FLAGS.items()]
    explained: set[tuple[str, str]] = set()
    return "\n".join([_OPENING, "".join(flags), *(part for verb in VERBS for part in _section(verb, explained))])


def _section(verb: str, explained: set[tuple[str, str]]) -> Iterator[str]:
    """A setting that an earlier verb has `explained` in the same words is only named."""
    yield f"## {verb}\n\n{_sentence(VERBS[verb][1])}\n"
    if groups := groups_of(verb):
        yield "The first choice of each config group is its default.\n"
        yield "".join(_item(f"`{group}={one.name}`", one.about) for group, listed in groups.items() for one in listed)
        yield "These settings go over the groups.\n"
    items, repeated = [], []
    for key, field in fields_of(command_of(verb).Settings):
        if key.endswith(".kind"):  # its config group sets it
            continue
        name = f"`{key}` (required)" if field.is_required() else f"`{key}={written(field.default)}`"
        if (key, text := help_of(field)) in explained:
            repeated.append(name)
        else:
            explained.add((key, text))
            items.append(_item(name, text + _choices(field.annotation, text)))
    if items:
        yield "".join(items)
    if repeated:
        yield f"It {'also ' * bool(items)}takes {', '.join(repeated)}, as explained above.\n"


def _choices(annotation: object, text: str) -> str:
    """A sentence that lists the values of a setting with only a few, unless its help `text` names them all."""
    if get_origin(annotation) is not Literal:  # it may be optional, or a list
        return "".join(_choices(part, text) for part in get_args(annotation))
    values = [written(value) for value in get_args(annotation)]
    if all(value in text for value in values):
        return ""
    return f" The choices are {', '.join(f'`{value}`' for value in values)}."


def _item(name: str, text: str) -> str:
    return f"- {name}: {text}\n"


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
