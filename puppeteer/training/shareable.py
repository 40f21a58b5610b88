"""Settings as others may see them. Routers and trackers are shared, and the paths of a machine are private."""

import os
import shlex
from pathlib import PureWindowsPath
from typing import Any


def is_path(text: str) -> bool:
    """Whether it starts as only a path does, on any system. A model's name such as `owner/model` does not."""
    return bool(PureWindowsPath(text).anchor) or text.startswith(("~", "."))


def without_paths(value: Any) -> Any:
    """Each path is cut to its last name. A relative one is known by its being there."""
    if isinstance(value, dict):
        return {key: without_paths(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_paths(inner) for inner in value]
    if isinstance(value, str) and (is_path(value) or os.path.lexists(value)):
        return PureWindowsPath(value).name  # which takes either kind of slash
    return value


def command_without_paths(command: str) -> str:
    """`without_paths` for each value of a shell command; nothing, if the command cannot be read."""
    try:
        words = [word.partition("=") if "=" in word else ("", "", word) for word in shlex.split(command)]
    except ValueError:
        return ""
    return shlex.join(key + equals + without_paths(value) for key, equals, value in words)
