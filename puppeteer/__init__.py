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
    "train": "puppeteer.training.api",
    "evaluate": "puppeteer.evaluation.evaluate",
    "make_vec_env": "puppeteer.rollout.gym.vec_env",
    "GroupPPO": "puppeteer.training.ppo",
    "RowPolicy": "puppeteer.training.policy",
}
__all__ = list(_PUBLIC)

# Without Gymnasium's default wrappers, which would hide `action_masks`.
gymnasium.register(
    "Puppeteer-v0", "puppeteer.rollout.gym.env:PuppeteerEnv", order_enforce=False, disable_env_checker=True
)


def __getattr__(name: str) -> Any:
    if name not in _PUBLIC:
        raise AttributeError(f"module 'puppeteer' has no attribute '{name}'")
    return getattr(import_module(_PUBLIC[name]), name)
