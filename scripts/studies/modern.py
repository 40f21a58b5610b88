"""Pools of reasoning models, verifiers, debate and tool calls, with default settings."""

import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from puppeteer.evaluation.measures import saving
from scripts.studies.bench import Bench, Row, compared, from_files

# The small pools are measured by cross-validation. Checking pays only at low weights, so verified-math has its own.
SETTINGS = {
    "facts": (),
    "reasoning": ("folds=5",),
    "verified-math": ("folds=5", "eval.cost_weights=[0.001,0.002,0.005,0.01]"),
    "debate": (),
    "tool-calls": ("folds=5",),
}


def modern(bench: Bench) -> Iterator[Row]:
    """Three seeds of the command. The saving within a point is against the most accurate agent."""
    for name, settings in SETTINGS.items():
        runs = [bench.run(name, seed, *settings) for seed in range(3)]
        results = [json.loads((run / "eval.json").read_text()) for run in runs]
        reference = results[0]["reference"]
        target = _most_approvals(bench) if name == "verified-math" else (reference["quality"], reference["cost"])
        yield {
            "pool": name,
            "best single": f"{results[0]['policies']['best single']['utility']['value']:.2f}",
            "fixed plan": f"{results[0]['policies']['cascade']['utility']['value']:.2f}",
            **compared(*map(from_files, runs)),
            "by seed": " ".join(f"{result['policies']['learned']['utility']['value']:.2f}" for result in results),
            "router's saving within a point": _saving(results, "learned", *target),
            "fixed plan's": _saving(results, "cascade", *target),
        }


def loops(bench: Bench) -> Iterator[Row]:
    """What the router of verified-math does at each weight."""
    run: Path = bench.run("verified-math", 0, *SETTINGS["verified-math"])
    episodes = pl.read_ndjson(run / "episodes.jsonl", infer_schema_length=None).filter(policy="learned")
    for (weight,), own in episodes.group_by("cost_weight", maintain_order=True):
        routes = pl.Series(["".join("D" if agent == "draft" else "v" for agent in calls) for calls in own["calls"]])
        counts = routes.value_counts().sort("count", "", descending=[True, False]).head(3).rows()
        yield {
            "weight": weight,
            "accuracy": f"{100 * own['score'].to_numpy().mean():.1f}",
            "drafts": f"{routes.str.count_matches('D').to_numpy().mean():.1f}",
            "verdicts": f"{routes.str.count_matches('v').to_numpy().mean():.1f}",
            "commonest routes": ", ".join(f"`{route}` {count / len(own):.0%}" for route, count in counts),
        }


def _saving(results: list[Row], policy: str, quality: float, cost: float) -> str:
    curves = (np.array([(at["quality"], at["cost"]) for at in one["policies"][policy]["curve"]]) for one in results)
    saved = [saving(curve[:, :1], curve[:, 1:], np.array([quality - 0.01]), np.array([cost]))[0] for curve in curves]
    return f"{np.mean(saved):.1f}×" if all(saved) else f"reached by {np.count_nonzero(saved)} of {len(saved)} seeds"


def _most_approvals(bench: Bench) -> tuple[float, float]:
    """The quality and cost of the method published with verified-math: of all 16 drafts, the most approved one."""
    steps = bench.replay("verified-math").recorded.steps.with_row_index("row")
    verdicts = steps.drop_nulls("verdict").group_by(row=pl.col("read").list.first().cast(pl.UInt32))
    drafts = steps.join(verdicts.agg(approvals=pl.col("verdict").sum()), on="row").sort("row")
    best = drafts.group_by("task").agg(pl.col("score").get(pl.col("approvals").arg_max()))
    return float(best["score"].to_numpy().mean()), float(steps["cost"].to_numpy().sum() / len(best))
