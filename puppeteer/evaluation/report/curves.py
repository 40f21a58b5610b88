"""The chart of quality against cost, for every policy."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullLocator
from matplotlib.transforms import Bbox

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
_LABELS = 8  # of single agents


def cost_quality_chart(results: dict[str, Any], narrow: bool = False) -> Axes:
    """Draw it within `styled`. Policies far below the rest sit on the lower edge, so as not to squeeze the others."""
    axes = canvas(3.9, 4.5, top=0.85) if narrow else canvas(9.4, 4.6, top=0.4)
    curves = {
        name: np.array([(PER * point["cost"], 100 * point["quality"]) for point in policy["curve"]]).T
        for name, policy in results["policies"].items()
    }
    reference = PER * results["reference"]["cost"], 100 * results["reference"]["quality"]
    costs, qualities = np.hstack(list(curves.values()))
    least, top = min(curves[LEARNED][1].min(), reference[1]), qualities.max()
    floor = max(qualities.min(), least - max(1.5 * (top - least), 10))
    singles = {}
    for name, (cost, quality) in curves.items():
        colour, marker, line = _LOOKS.get(name, (FAINT, "o", ""))
        if name.startswith(SINGLE):
            singles[name.removeprefix(SINGLE)] = cost[0], quality[0]
            continue
        if quality.max() < floor:
            cost, quality, marker, line = cost[:1], [floor], "v", ""
        legend = f"{name} (unreachable)" if name == ORACLE else policy_name(name)
        size: dict[str, Any] = {"lw": 2.6, "ms": 5, "zorder": 4} if name == LEARNED else {"lw": 1.2, "ms": 4.5}
        axes.plot(cost, quality, color=colour, marker=marker, ls=line, label=legend, **size)
    if singles:
        cost, quality = np.array(list(singles.values())).T
        dots: dict[str, Any] = {"color": FAINT, "ls": "", "ms": 5.5, "zorder": 1.9}
        axes.plot(cost[quality >= floor], quality[quality >= floor], marker="o", label="one agent alone", **dots)
        axes.plot(cost[quality < floor], np.full((quality < floor).sum(), floor), marker="v", **dots)
    _scale(axes, costs, narrow)
    margin = 0.05 * max(top - floor, 2)
    axes.set(ylim=(floor - margin, top + margin), xlabel="spend per 1,000 tasks (log scale)", ylabel="quality, %")
    axes.legend(
        loc="lower left",
        bbox_to_anchor=(-0.14 if narrow else -0.01, 1),
        ncols=2 if narrow else 5 if ABSTAINING in curves else 8,
        fontsize=9,
        columnspacing=1.2,
        handletextpad=0.4,
        labelspacing=0.25,
    )
    _show_saving(axes, reference, results["policies"][LEARNED]["saving"])
    _name_agents(axes, {name: at for name, at in singles.items() if at[1] >= floor}, results["reference"]["agent"])
    return axes


def _scale(axes: Axes, costs: np.ndarray, narrow: bool) -> None:
    paid = costs[costs > 0] if costs.any() else np.ones(1)
    low, high = paid.min() / 1.4, paid.max() * 1.4
    decades = np.log10(high / low)
    steps = (1,) if decades > (2.2 if narrow else 5) else (1, 2, 5)
    ticks = [
        tick
        for tick in LogLocator(subs=steps, numticks=6 if decades > 5 else 20).tick_values(low, high)
        if low <= tick <= high
    ]
    if costs.min() > 0:
        axes.set_xscale("log")
    else:  # what is free has its place too
        axes.set_xscale("symlog", linthresh=low, linscale=0.12 * decades)
        ticks, low = [0, *ticks], -low / 3
    axes.set_xticks(ticks, map(amount, ticks))
    axes.xaxis.set_minor_locator(NullLocator())
    axes.set_xlim(low, high)


def _show_saving(axes: Axes, reference: tuple[float, float], saved: dict[str, float] | None) -> None:
    cost, quality = reference
    axes.axhline(quality, color=FAINT, lw=0.8, zorder=1.5)
    axes.plot(cost, quality, "o", ms=11, mfc="none", color=INK, zorder=5)
    if saved and 1.2 < saved["value"] < FREE:
        reached = cost / saved["value"], quality
        arrow = {"arrowstyle": "-|>", "color": INK, "shrinkA": 6, "shrinkB": 1}
        axes.annotate("", reached, reference, arrowprops=arrow, zorder=6)
        axes.annotate(
            f"{times(saved['value'])} less",
            (np.sqrt(cost * reached[0]), quality),
            (0, -12),
            textcoords="offset points",
            ha="center",
            weight="bold",
            bbox={"boxstyle": "round,pad=0.15", "fc": "white", "ec": "none", "alpha": 0.85},
            zorder=6,
        )


def _name_agents(axes: Axes, singles: dict[str, tuple[float, float]], reference: str) -> None:
    """The reference, then the most accurate agents, each beside its dot wherever that covers no other text."""
    taken: list[Bbox] = [text.get_window_extent() for text in axes.texts if text.get_text()]
    for name in sorted(singles, key=lambda name: (name != reference, -singles[name][1]))[:_LABELS]:
        for offset, side in (((8, -3), "left"), ((8, -14), "right"), ((-8, -3), "right"), ((8, -25), "right")):
            text = axes.annotate(
                label(name, 24), singles[name], offset, textcoords="offset points", ha=side, size=8.5, color=MUTED
            )
            box = text.get_window_extent()
            if axes.bbox.x0 <= box.x0 and box.x1 <= axes.figure.bbox.x1 and not box.count_overlaps(taken):
                taken.append(box)
                break
            text.remove()
