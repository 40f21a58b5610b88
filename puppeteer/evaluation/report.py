"""report.html: one file that opens offline. Names are escaped and charts are images, so text stays text."""

import base64
import io
import warnings
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from puppeteer.evaluation import summary
from puppeteer.evaluation.trial import CASCADE, LEARNED, RULES, TUNED_RULES


def report(results: dict[str, Any]) -> str:
    templates = Environment(loader=PackageLoader("puppeteer.evaluation", "."), autoescape=True)
    rival = next(name for name in (CASCADE, TUNED_RULES, RULES) if name in results["policies"])
    return templates.get_template("report.html").render(
        results=results,
        scope=summary.scope(results),
        legend=summary.legend(results),
        header=summary.HEADER,
        rows=summary.table(results),
        curve=_embedded(cost_quality_chart(results)),
        rival=rival,
        by_weight=zip(results["policies"][LEARNED]["curve"], results["policies"][rival]["curve"], strict=True),
        usage=summary.usage(results),
    )


def cost_quality_chart(results: dict[str, Any]) -> Figure:
    figure = Figure(figsize=(8.5, 4.8))
    figure.subplots_adjust(0.08, 0.11, 0.98, 0.98)
    axes = figure.subplots()
    curves = {
        name: np.array([(point["cost"] / results["cost_unit"], 100 * point["quality"]) for point in policy["curve"]]).T
        for name, policy in results["policies"].items()
    }
    # Points far below the router and the best agent would squeeze the part that matters. The table has them.
    floor = min(curves[LEARNED][1].min(), 100 * results["reference"]["quality"]) - 35
    shown = {name: curve for name, curve in curves.items() if curve[1].max() >= floor}
    if min(cost.min() for cost, _ in shown.values()) > 0:
        axes.set_xscale("log")
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.xaxis.set_minor_formatter("")
    else:
        axes.set_xscale("symlog", linthresh=0.01, linscale=0.3)  # a free agent has its place too
    for name, (cost, quality) in shown.items():
        if name.startswith("single:"):
            axes.plot(cost[0], quality[0], "s", color="grey", markersize=4)
            axes.text(cost[0], quality[0], f" {name[7:40]}", size=7, color="grey", va="top", parse_math=False)
        elif results["policies"][name]["reachable"]:
            axes.plot(cost, quality, "o-", label=name, markersize=3, linewidth=2.5 if name == LEARNED else 1)
        else:
            axes.plot(cost, quality, "k*:", label=f"{name} (unreachable)")
    axes.axhline(100 * results["reference"]["quality"], color="grey", linewidth=0.5)
    axes.margins(x=0.12)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="cost per task, in cost units", ylabel="quality")
    axes.legend(fontsize=8, loc="lower right")
    return figure


def _embedded(figure: Figure) -> str:
    image = io.BytesIO()
    # With no date and no random ids, equal runs give equal files. The browser draws the text, in any script.
    with rc_context({"svg.hashsalt": "report", "svg.fonttype": "none"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(image, format="svg", metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
