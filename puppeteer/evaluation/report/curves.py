"""The chart of quality against cost, for every policy."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Annotation, Text
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from puppeteer.evaluation.advice import Unit
from puppeteer.evaluation.report.drawing import BLUE, FAINT, INK, MUTED, ORANGE, canvas
from puppeteer.evaluation.report.figures import PER, SINGLE, amount, policy_name
from puppeteer.evaluation.text import label
from puppeteer.evaluation.trial import (
    ABSTAINING,
    CASCADE,
    LEARNED,
    ORACLE,
    RULES,
    THRESHOLD,
    TUNED_ACTIONS,
    TUNED_RULES,
    UNCUT,
    UNTRAINED,
)

_LOOKS = {  # colour, marker and line
    LEARNED: (BLUE, "o", "-"),
    UNCUT: (BLUE, "", ":"),
    CASCADE: (ORANGE, "s", "-"),
    THRESHOLD: ("#b08900", "v", "-"),
    TUNED_ACTIONS: ("#b08900", "v", "-"),
    UNTRAINED: ("#2a9db0", ".", "-"),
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
_BESIDE = (((-6, 5), "right"), ((0, 9), "center"), *_PLACES, ((6, -13), "left"))
_FAR = tuple(
    ((run, rise), side) for rise in (20, -28, 36, -48, -70) for run, side in ((-8, "right"), (0, "center"), (8, "left"))
)

Point = tuple[float, float]


def cost_quality_chart(results: dict[str, Any], close: bool) -> Axes:
    """All of every curve; or a `close` view of the router, the baseline that comes nearest, and the reference."""
    axes = canvas(4.6, 4.6, top=0.85)
    curves = {
        name: np.array([(PER * point["cost"], 100 * point["quality"]) for point in policy["curve"]]).T
        for name, policy in results["policies"].items()
    }
    reference = PER * results["reference"]["cost"], 100 * results["reference"]["quality"]
    near = [curves[LEARNED], curves[results["verdict"]["against"]], np.array(reference)[:, None]]
    _frame(axes, *np.hstack(near if close else list(curves.values())))
    axes.set_xlabel(f"cost of 1,000 questions ({Unit.of(results).name}, log scale)")
    (left, right), (bottom, top) = axes.get_xlim(), axes.get_ylim()
    singles, nearest = {}, (LEARNED, UNCUT, RULES, results["verdict"]["against"])
    for name, (cost, quality) in curves.items():
        inside = (left <= cost) & (cost <= right) & (bottom <= quality) & (quality <= top)
        # The close view has few lines, which leaves room for the weights.
        if not inside.any() or (close and name not in nearest and not name.startswith(SINGLE)):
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
        _name_weights(axes, results["policies"][LEARNED]["curve"], results["recommended"]["cost_weight"])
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
    axes.set_ylabel("quality, %")


def _name_weights(axes: Axes, curve: Sequence[dict[str, Any]], recommended: float) -> None:
    """The recommended weight, then the ends of the curve, then whichever others have room."""
    spots = {point["cost_weight"]: (PER * point["cost"], 100 * point["quality"]) for point in curve}
    axes.plot(*spots[recommended], "o", color=BLUE, ms=9, mec="white", zorder=5)
    call_out = {"arrowprops": {"arrowstyle": "-", "color": BLUE, "lw": 0.8}, "weight": "bold", "color": BLUE}
    _write(axes, f"{recommended:g}, recommended", [(spots[recommended], *far) for far in _FAR], True, **call_out)
    named = {spots[recommended]}
    for weight in (min(spots), max(spots), *spots):
        if spots[weight] not in named:
            named.add(spots[weight])
            _write(axes, f"{weight:g}", [(spots[weight], *near) for near in _BESIDE], False, size=8.5, color=BLUE)


def _name_agents(axes: Axes, singles: dict[str, Point], reference: str) -> None:
    """The reference, then the most accurate agents."""
    names = sorted(singles, key=lambda name: (name != reference, -singles[name][1]))
    for name in names if len(names) <= _LABELS else names[:_IN_A_CROWD]:
        places = [(singles[name], offset, side) for offset, side in _PLACES]
        _write(axes, label(name, 24), places, name == reference, size=8.5, color=MUTED)


def _write(axes: Axes, words: str, places: Sequence[tuple[Point, Point, str]], needed: bool, **look: Any) -> None:
    """At the first place where they cover no text, dot or line. Words that are `needed` may cover a line instead."""
    taken = [Text.get_window_extent(text) for text in axes.texts]
    arrows = [text.arrow_patch for text in axes.texts if isinstance(text, Annotation) and text.arrow_patch]
    taken += [arrow.get_window_extent() for arrow in arrows]
    drawn = [(axes.transData.transform_path(line.get_path()), line.get_linestyle() != "None") for line in axes.lines]
    dots = np.vstack([path.vertices for path, _ in drawn])
    for lines in [[path for path, joined in drawn if joined], *[[]] * needed]:
        for point, offset, side in places:
            text = axes.annotate(words, point, offset, textcoords="offset points", ha=side, zorder=6, **look)
            text.get_window_extent()  # which puts it in place
            box = Text.get_window_extent(text)  # without its arrow
            inside = axes.bbox.x0 <= box.x0 and box.x1 <= axes.figure.bbox.x1 and axes.bbox.y0 <= box.y0
            inside = inside and box.y1 <= axes.bbox.y1 + 8
            covers = box.count_overlaps(taken) or box.padded(8).count_contains(dots)
            if inside and not covers and not any(line.intersects_bbox(box.padded(2), filled=False) for line in lines):
                return
            text.remove()
