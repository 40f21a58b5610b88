"""A trained router and all that it needs to decide: numpy and safetensors, no torch, and no calls of its own.

Imports within this package are relative, so that it also works when copied under another name.
"""

from .callables import Result
from .episode import BaseEpisode, Call, Decision, Step
from .errors import PuppeteerError
from .router import BaseRouter
from .workflows.pool.episode import Episode
from .workflows.pool.router import Router

__all__ = ["BaseEpisode", "BaseRouter", "Call", "Decision", "Episode", "PuppeteerError", "Result", "Router", "Step"]
