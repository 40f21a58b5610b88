"""report.html: one file that opens offline.

Text stays text three times over: the templates escape it, charts are images, and the page's policy lets only its own
script run and nothing load.
"""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from functools import cache
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from puppeteer.evaluation import advice, summary
from puppeteer.evaluation import diagnostics as habits
from puppeteer.evaluation.report import figures, headline
from puppeteer.evaluation.report.charts import METRICS, training_chart, usage_chart
from puppeteer.evaluation.report.curves import cost_quality_chart
from puppeteer.evaluation.report.drawing import Cast, embedded, styled
from puppeteer.evaluation.report.flow import RARE, flow_charts
from puppeteer.evaluation.report.samples import Sample
from puppeteer.evaluation.results import FEW_TASKS
from puppeteer.evaluation.text import label, printable
from puppeteer.evaluation.trial import CASCADE, LEARNED, RULES, TUNED_RULES

_SINGLES = 8  # in the table of policies; the others are folded away


def report(
    results: dict[str, Any], history: Sequence[Mapping[str, float]], samples: Sequence[Sample], command: str = ""
) -> str:
    """`results` is eval.json, `history` has the lines of metrics.jsonl, and `command` serves the router."""
    policies, cast, ranked = results["policies"], Cast.of(results), summary.ranked(results)
    folded = [name for name in ranked if name.startswith(figures.SINGLE)][_SINGLES:]
    script, style = ((files(__package__) / name).read_text("utf-8") for name in ("steps.js", "page.css"))
    return (
        _templates()
        .get_template("page.html")
        .render(
            results=results,
            router=policies[LEARNED],
            pipeline=results.get("pipeline", "").upper(),
            answer=headline.answer(results),
            own=results["recommended"],
            advice=advice,
            unit=advice.Unit.of(results),
            command=command,
            figures=figures,
            reference=advice.reference_name(results),
            shown=[name for name in ranked if name not in folded],
            folded=folded,
            tuned=next(name for name in (CASCADE, TUNED_RULES, RULES) if name in policies),
            cast=cast,
            charts=_charts(results, history, cast),
            samples=samples,
            summary=summary,
            limits={"collapsed": habits.COLLAPSED, "deaf": habits.DEAF, "rare": RARE, "tasks": FEW_TASKS},
            style=Markup(style),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        )
    )


def _charts(results: dict[str, Any], history: Sequence[Mapping[str, float]], cast: Cast) -> dict[str, Any]:
    with styled():
        training = {title: training_chart(history, metric) for metric, (title, _) in METRICS.items()}
        return {
            "close": embedded(cost_quality_chart(results, close=True)),
            "whole": embedded(cost_quality_chart(results, close=False)),
            "usage": embedded(usage_chart(results, cast)),
            "flow": {when: embedded(chart) for when, chart in flow_charts(results["graph"], cast).items()},
            "training": {title: embedded(chart) for title, chart in training.items() if chart},
        }


@cache
def _templates() -> Environment:
    templates = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=lambda value: printable(value) if type(value) is str else value,
    )
    formats = (
        figures.amount,
        figures.spend,
        figures.percent,
        figures.signed,
        figures.seconds,
        figures.times,
        figures.policy_name,
        figures.runs,
        label,
    )
    templates.filters |= {format.__name__: format for format in formats}
    return templates
