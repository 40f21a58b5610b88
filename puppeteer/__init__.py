"""Train the policy that decides which LLM agent runs next, and when to stop.

Importing this loads no torch: the public names are imported when first used.
"""

from importlib import import_module
from typing import Any

import gymnasium

_PUBLIC = {
    "Grade": "puppeteer.graders",
    "grade": "puppeteer.graders",
    "PuppeteerError": "puppeteer.router.errors",
    "Router": "puppeteer.router",
}
__all__ = list(_PUBLIC)

gymnasium.register("Puppeteer-v0", entry_point="puppeteer.envs.making:make")


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'puppeteer' has no attribute '{name}'")
    return getattr(import_module(_PUBLIC[name]), name)
