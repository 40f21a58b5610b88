"""A trained router and all that it needs to decide: numpy and safetensors, no torch, and no calls of its own.

Imports within this package are relative, so that it also works when copied under another name.
"""

from .episode import Call, Episode, Step
from .errors import PuppeteerError
from .router import Router

__all__ = ["Call", "Episode", "PuppeteerError", "Router", "Step"]
