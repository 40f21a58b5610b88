"""The chart of quality against cost, for every policy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from puppeteer.evaluation.report.drawing import BLUE, FAINT, INK, MUTED, ORANGE, canvas
from puppeteer.evaluation.report.figures import FREE, PER, SINGLE, amount, policy_name, times
from puppeteer.evaluation.text import label
from puppeteer.evaluation.trial import ABSTAINING, CASCADE, LEARNED, ORACLE, RULES, TUNED_RULES

_LOOKS = {  # colour, marker and line
    LEARNED: (BLUE, "o", "-"),
    CASCADE: (ORANGE, "s", "-"),
    TUNED_RULES: (ORANGE, "s", "-"),
    ABSTAINING: (ORANGE, "x", "--"),
    "one-shot": ("#2e9160", "^", "-"),
    "static": ("#2e9160", "^", "-"),
    "majority vote": ("#9a5bb5", "D", "-"),
    "single": ("#9a5bb5", "D", "-"),
    "best single": (MUTED, "", "--"),
    RULES: (INK, "o", ""),
    "random": ("#9c755f", "X", ""),
    ORACLE: (INK, "*", ":"),
}
_LABELS, _IN_A_CROWD = 10, 2  # single agents that are named, and of more than that
# In points from the dot.
_PLACES = (((8, -3), "left"), ((-8, -3), "right"), ((0, -15), "center"), ((0, 9), "center"), ((6, -15), "right"))

Point = tuple[float, float]


def cost_quality_chart(results: dict[str, Any], close: bool) -> Axes:
    """All of every curve; or a `close` view of the router, the baseline that comes nearest, and the reference."""
    axes = canvas(4.6, 4.4, top=0.62)
    curves = {
        name: np.array([(PER * point["cost"], 100 * point["quality"]) for point in policy["curve"]]).T
        for name, policy in results["policies"].items()
    }
    reference = PER * results["reference"]["cost"], 100 * results["reference"]["quality"]
    near = [curves[LEARNED], curves[results["verdict"]["against"]], np.array(reference)[:, None]]
    _frame(axes, *np.hstack(near if close else list(curves.values())))
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    singles = {}
    for name, (cost, quality) in curves.items():
        inside = (left <= cost) & (cost <= right) & (bottom <= quality) & (quality <= top)
        if not inside.any():
            continue
        if name.startswith(SINGLE):
            singles[name.removeprefix(SINGLE)] = cost[inside][0], quality[inside][0]
            continue
        colour, marker, line = _LOOKS.get(name, (MUTED, "o", "-"))
        legend = f"{name} (unreachable)" if name == ORACLE else policy_name(name)
        size: dict[str, Any] = {"lw": 2.4, "ms": 4.5, "zorder": 4} if name == LEARNED else {"lw": 1.1, "ms": 4}
        axes.plot(cost, quality, color=colour, marker=marker, ls=line, label=legend, **size)
    if singles:
        axes.plot(*np.array([*singles.values()]).T, "o", color=FAINT, ms=5.5, zorder=1.9, label="one agent alone")
    axes.plot(*reference, "o", ms=11, mfc="none", color=INK, zorder=5)
    tight: dict[str, Any] = {"columnspacing": 1, "handletextpad": 0.4, "labelspacing": 0.25, "handlelength": 1.6}
    axes.legend(loc="upper left", bbox_to_anchor=(0, 1), bbox_transform=axes.figure.transFigure, ncols=3, **tight)
    if close:
        _show_saving(axes, reference, results["policies"][LEARNED]["saving"])
    _name_agents(axes, singles, results["reference"]["agent"])
    return axes


def _frame(axes: Axes, costs: np.ndarray, qualities: np.ndarray) -> None:
    paid = costs[costs > 0] if costs.any() else np.ones(1)
    room = max((paid.max() / paid.min()) ** 0.08, 1.25)
    low, high = paid.min() / room, paid.max() * room
    decades = np.log10(high / low)
    steps = (1,) if decades > 2.2 else (1, 2, 5) if decades > 0.9 else (1, 1.5, 2, 3, 5, 7)
    ticks = LogLocator(subs=steps, numticks=5 if decades > 5 else 20).tick_values(low, high)
    ticks = [tick for tick in ticks if low <= tick <= high]
    if costs.min() > 0:
        axes.set_xscale("log")
    else:  # what is free has its place too
        axes.set_xscale("symlog", linthresh=low, linscale=0.15 * decades)
        ticks, low = [0, *ticks], -low / 3
    axes.set_xticks(ticks, map(amount, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    margin = max(0.06 * np.ptp(qualities), 1.1)
    bottom, top = qualities.min() - margin, qualities.max() + margin
    levels = MaxNLocator(7, integer=True, steps=[1, 2, 5, 10]).tick_values(bottom, top)
    axes.set_yticks([level for level in levels if 0 <= level <= 100])
    axes.set(xlim=(low, high), ylim=(bottom, top))
    axes.set(xlabel="spend per 1,000 tasks (log scale)", ylabel="quality, %")


def _show_saving(axes: Axes, reference: Point, saved: dict[str, float] | None) -> None:
    cost, quality = reference
    if saved and 1.2 < saved["value"] < FREE:
        axes.plot([cost, cost / saved["value"]], [quality] * 2, color=INK, lw=1, marker="<", ms=5, markevery=[1])
        along = [(cost / saved["value"] ** share, quality) for share in (0.5, 0.65, 0.35, 0.8, 0.2)]
        places = [(point, (0, rise), "center") for point in along for rise in (-13, 6)]
        _write(axes, f"{times(saved['value'])} less", places, True, weight="bold")


def _name_agents(axes: Axes, singles: dict[str, Point], reference: str) -> None:
    """The reference, then the most accurate agents."""
    names = sorted(singles, key=lambda name: (name != reference, -singles[name][1]))
    for name in names if len(names) <= _LABELS else names[:_IN_A_CROWD]:
        places = [(singles[name], offset, side) for offset, side in _PLACES]
        _write(axes, label(name, 24), places, name == reference, size=8.5, color=MUTED)


def _write(axes: Axes, words: str, places: Sequence[tuple[Point, Point, str]], needed: bool, **look: Any) -> None:
    """At the first place where they cover no text, dot or line. Words that are `needed` may cover a line instead."""
    taken = [text.get_window_extent() for text in axes.texts]
    drawn = [(axes.transData.transform_path(line.get_path()), line.get_linestyle() != "None") for line in axes.lines]
    dots = np.vstack([path.vertices for path, _ in drawn])
    for lines in [[path for path, joined in drawn if joined], *[[]] * needed]:
        for point, offset, side in places:
            text = axes.annotate(words, point, offset, textcoords="offset points", ha=side, zorder=6, **look)
            box = text.get_window_extent()
            inside = axes.bbox.x0 <= box.x0 and box.x1 <= axes.figure.bbox.x1 and axes.bbox.y0 <= box.y0
            covers = box.count_overlaps(taken) or box.padded(8).count_contains(dots)
            if inside and not covers and not any(line.intersects_bbox(box.padded(2), filled=False) for line in lines):
                return
            text.remove()
