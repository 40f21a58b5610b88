"""A trained router and all that it needs to decide: numpy and safetensors, no torch, and no calls of its own.

Imports within this package are relative, so that it also works when copied under another name.
"""

from .callables import Result
from .episode import Call, Decision, Episode, Step
from .errors import PuppeteerError
from .messages import Question
from .router import Router
from .workflows.pipeline.context import Context, together
from .workflows.pipeline.definition import Pipeline
from .workflows.pipeline.final_answer import FinalAnswer
from .workflows.protocol import Workflow

__all__ = [
    "Call",
    "Context",
    "Decision",
    "Episode",
    "FinalAnswer",
    "Pipeline",
    "PuppeteerError",
    "Question",
    "Result",
    "Router",
    "Step",
    "Workflow",
    "together",
]
