"""The strongest fixed policies for a pipeline: their thresholds and agents, tuned for each cost weight."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

from puppeteer.router.workflows.pipeline.pipeline import Pipeline

Changes = tuple[tuple[str, Any], ...]  # to the settings, sorted
# The mean quality and cost, in cost units, of a style of fixed policy with some changes.
Measure = Callable[[str, Changes], Awaitable[tuple[float, float]]]

_ANCHORS = 3  # weights from which the search is run; every weight then picks among all that was tried


def axes(pipeline: Pipeline, style: str) -> list[list[dict[str, Any]]]:
    """Each axis is a list of alternatives. None passes one of the environment's hard limits."""

    def axis(name: str, values: Sequence[Any], limit: bool = False) -> list[dict[str, Any]]:
        return [{name: value} for value in values if not limit or value <= pipeline.settings[name]]

    found = [axis("below_strongest", range(max(map(len, pipeline.cast.values()))))]
    if style != "rules":
        return found
    if pipeline.kind == "vmao":
        pairs = ((0.5, 0.5), (0.65, 0.65), (0.8, 0.75), (0.9, 0.9), (1.0, 1.0))
        return [
            *found,
            axis("verifier_below_strongest", range(len(pipeline.cast["verify"]))),
            [{"coverage": coverage, "confidence": confidence} for coverage, confidence in pairs],
            axis("max_iterations", (1, 2, 3), limit=True),
            axis("least_gain", (0.0, 0.05, 0.15)),
        ]
    return [
        *found,
        axis("fast_complexity", range(5)),
        axis("proposers", (1, 3), limit=True),
        axis("lenses", (1, 2, 3)),
        axis("max_rounds", (1, 2, 3), limit=True),
    ]


async def tune(pipeline: Pipeline, style: str, weights: Sequence[float], measure: Measure) -> list[Changes]:
    """For each weight, the best changes found by moving along one axis at a time until none helps."""
    tried: dict[Changes, tuple[float, float]] = {(): await measure(style, ())}

    def best(weight: float) -> Changes:
        return max(tried, key=lambda changes: tried[changes][0] - weight * tried[changes][1])

    def merged(changes: Changes, more: Mapping[str, Any]) -> Changes:
        return tuple(sorted((k, v) for k, v in (dict(changes) | dict(more)).items() if v != pipeline.settings[k]))

    for anchor in range(_ANCHORS):
        weight, before = weights[anchor * (len(weights) - 1) // (_ANCHORS - 1)], None
        while before != best(weight):
            before = best(weight)
            for alternatives in axes(pipeline, style):
                start = best(weight)
                for changes in (merged(start, alternative) for alternative in alternatives):
                    if changes not in tried:
                        tried[changes] = await measure(style, changes)
    return [best(weight) for weight in weights]
