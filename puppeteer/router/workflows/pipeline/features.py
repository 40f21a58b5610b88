"""What the policy sees of a pipeline's decision: counts, scores and costs, and never any text.

Stored routers hold weights for these, so a change here is a change of the router format.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import ClassVar, Protocol

import numpy as np

from ...policy.network import Layout, View
from ..maven.workflow import Maven
from ..vmao.workflow import Vmao
from .context import Choice, Context, Work
from .ending import Ending
from .pipeline import Pipeline


class Workflow(Protocol):
    """One episode of a pipeline."""

    ACTIONS: ClassVar[tuple[str, ...]]  # beside the calls and `skip`
    DECISIONS: ClassVar[tuple[str, ...]]
    FACTS: ClassVar[tuple[str, ...]]
    stopped: str

    def __init__(self, desk: Context) -> None: ...

    def run(self) -> Work[Ending | None]: ...

    def trail(self) -> Iterator[str]: ...


WORKFLOWS: dict[str, type[Workflow]] = {"vmao": Vmao, "maven": Maven}

_OVERALL = ("log weight", "weight", "spent", "tight budget", "tokens used", "question length", "invalid replies")
# The leader is the rules' action. An untrained network leans towards it, so training starts from the rules.
_ROW = ("leader", "call", "rank", "cost", "log cost", "charge")


@lru_cache(maxsize=64)
def _names(kind: str, players: tuple[str, ...]) -> tuple[Layout, dict[str, int], dict[str, int]]:
    workflow = WORKFLOWS[kind]
    context = (*_OVERALL, *(f"deciding {name}" for name in workflow.DECISIONS), *workflow.FACTS)
    actions = (*(f"call {name}" for name in players), "skip", *workflow.ACTIONS)
    places = ({name: index for index, name in enumerate(names)} for names in (context, actions))
    return Layout(context, _ROW, actions), next(places), next(places)


def layout(pipeline: Pipeline) -> Layout:
    return _names(pipeline.kind, pipeline.players)[0]


def view(desk: Context, weight: float, choice: Choice) -> View:
    """A batch of one."""
    pipeline, unit = desk.pipeline, desk.pipeline.cost_unit
    names, place, column = _names(pipeline.kind, pipeline.players)
    context = [0.0] * len(names.context)
    context[: len(_OVERALL)] = (
        math.log(weight + 1e-6) * 0.8 + 2.4,
        min(4 * weight, 8),
        math.log1p(2 * max(desk.spent, 0) / unit),
        1 / (1 + 2 * max(desk.budget - desk.spent, 0) / unit),
        min(desk.tokens / pipeline.settings["max_tokens"], 2),
        math.log1p(len(desk.question)) - 4.5,
        math.log1p(desk.invalid),
    )
    context[place[f"deciding {choice.kind}"]] = 2
    for facts in (desk.facts, choice.facts):
        for name, value in facts.items():
            context[place[name]] = value
    rows, mask = np.zeros((1, len(_ROW), len(column)), np.float32), np.zeros((1, len(column)), bool)
    for action, (cost, rank) in choice.options.items():
        mask[0, column[action]] = True
        if rank:
            share = min(cost / unit, 2)
            rows[0, 1:, column[action]] = (
                1,
                2 * rank - 1,
                4 * share,
                math.log1p(100 * share) / 2,
                min(16 * weight * share, 8),
            )
    rows[0, 0, column[choice.rule]] = 1
    return View(np.array([context], np.float32), rows, mask)


def rules_action(seen: View) -> np.ndarray:
    """[decisions]: the fixed policy."""
    return seen.rows[:, 0].argmax(1)
