"""The small charts: the agents' calls by cost weight, and the course of training."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from puppeteer.evaluation.report.drawing import BLUE, FAINT, MUTED, Cast, canvas
from puppeteer.evaluation.trial import LEARNED

_POINTS = 60  # of a training curve; each is the mean of some rounds
_TICKS = 7

# By key in metrics.jsonl: the title, and the factor to show it by.
METRICS = {
    "validation_utility": ("Utility on validation tasks", 1),
    "score": ("Quality while exploring, %", 100),
    "cost": ("Cost while exploring", 1),
    "entropy": ("Entropy of its choices", 1),
}


def usage_chart(results: dict[str, Any], cast: Cast) -> Axes:
    """The table beside it is its legend."""
    axes, curve = canvas(4.5, 3.1), results["policies"][LEARNED]["curve"]
    edges, below = np.arange(len(curve) + 1) - 0.5, np.zeros(len(curve))
    for agents in [*([agent] for agent in cast.colours), *filter(None, [cast.others])]:
        above = below + [sum(point["calls"][agent] for agent in agents) for point in curve]
        axes.stairs(above, edges, baseline=below, fill=True, color=cast.colour(agents[0]), lw=0)
        below = above
    top = 1.04 * below.max() or 1
    axes.vlines(edges, 0, top, color="white", lw=min(36 / len(curve), 4))
    every = -(-len(curve) // _TICKS)
    axes.set_xticks(range(0, len(curve), every), [f"{point['cost_weight']:g}" for point in curve[::every]])
    axes.set(xlim=edges[[0, -1]], ylim=(0, top), xlabel="cost weight: higher is thriftier", ylabel="calls per task")
    axes.grid(axis="x", visible=False)
    return axes


def training_chart(history: Sequence[Mapping[str, float]], metric: str) -> Axes | None:
    """None if the run did not measure it."""
    points = np.array([(one["round"], METRICS[metric][1] * one[metric]) for one in history if metric in one])
    if not len(points):
        return None
    axes = canvas(2.7, 1.8, left=0.48, bottom=0.4, top=0.14)
    means = np.array([part.mean(0) for part in np.array_split(points, min(len(points), _POINTS))])
    axes.plot(*means.T, color=BLUE, lw=1.8, marker="o" if len(means) <= 12 else "", ms=4)
    live = [one["round"] for one in history if "dropped" in one]
    if live and live[0] > 1:
        axes.axvline(live[0], color=FAINT, ls="--", lw=1)
        axes.text(live[0], 1, " live", transform=axes.get_xaxis_transform(), color=MUTED, size=8)
    axes.set(xlabel="round", xlim=(0, 1.03 * history[-1]["round"]))
    axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    return axes
