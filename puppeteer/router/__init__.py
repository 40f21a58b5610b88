"""A trained router and all that it needs to decide: numpy and safetensors, no torch, and no calls of its own.

Imports within this package are relative, so that it also works when copied under another name.
"""

from .callables import Result
from .episode import BaseEpisode, Call, Decision, Step
from .errors import PuppeteerError
from .pool_episode import Episode
from .pool_router import Router
from .router import BaseRouter

__all__ = ["BaseEpisode", "BaseRouter", "Call", "Decision", "Episode", "PuppeteerError", "Result", "Router", "Step"]
