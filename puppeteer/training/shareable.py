"""Settings as others may see them. Routers and trackers are shared, and the paths of a machine are private."""

import os
from pathlib import Path
from typing import Any


def without_paths(value: Any) -> Any:
    """Each path is cut to its last name. A model's name such as `owner/model` is no path, and stays whole."""
    if isinstance(value, dict):
        return {key: without_paths(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [without_paths(inner) for inner in value]
    if isinstance(value, str) and (value.startswith(("/", "~", ".")) or os.path.lexists(value)):
        return Path(value).name
    return value
