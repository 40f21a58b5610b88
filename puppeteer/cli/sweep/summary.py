"""A sweep's summary: settings ranked by their mean validation utility over seeds, in a table for each yardstick."""

import json
from collections import defaultdict
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from filelock import FileLock
from scipy import stats

from puppeteer.cli.sweep.folder import FORMAT_VERSION, LOG, SUMMARY_JSON, SUMMARY_TEXT, Run, read_outcome, read_plan
from puppeteer.evaluation.text import aligned
from puppeteer.router.files import write_text


def summarise(out: Path) -> tuple[dict[str, Any], str]:
    """Write the summary of the runs as they stand, and return it as data and as text."""
    with FileLock(out / ".summary.lock"):  # runs that end together must not overwrite a later summary
        summary = summary_of([(run, read_outcome(out, run)) for run in read_plan(out).runs])
        text = in_words(summary, out)
        write_text(out / SUMMARY_JSON, json.dumps(summary, indent=1) + "\n")
        write_text(out / SUMMARY_TEXT, text + "\n")
    return summary, text


def summary_of(ended: list[tuple[Run, dict[str, Any]]]) -> dict[str, Any]:
    tables: dict[str, dict[str, list[dict[str, Any]]]] = defaultdict(lambda: defaultdict(list))
    unranked = []
    for run, outcome in ended:
        if "validation" in outcome:
            tables[json.dumps(outcome["yardstick"])][run.setting].append({"folder": run.name, **outcome["validation"]})
        else:
            unranked.append({"folder": run.name, **outcome})
    rankings = [
        {**json.loads(key), "settings": sorted(map(_row, table.items()), key=lambda row: -row["utility"])}
        for key, table in tables.items()
    ]
    rewards = len({json.dumps(run.settings["reward"]) for run, _ in ended})
    return {"format": FORMAT_VERSION, "rewards": rewards, "rankings": rankings, "unranked": unranked}


def _row(entry: tuple[str, list[dict[str, Any]]]) -> dict[str, Any]:
    setting, runs = entry
    means = {measure: fmean(run[measure] for run in runs) for measure in ("utility", "quality", "cost")}
    spread = stdev(run["utility"] for run in runs) if len(runs) > 1 else None
    return {"setting": setting, **means, "sd": spread, "runs": sorted(runs, key=lambda run: -run["utility"])}


def in_words(summary: dict[str, Any], out: Path) -> str:
    paragraphs = [paragraph for ranking in summary["rankings"] for paragraph in _ranking(ranking, out)]
    if len(summary["rankings"]) > 1:
        paragraphs.append("The tables differ in environment, tasks, cost weights or cost unit; do not compare them.")
    if summary["rankings"] and summary["rewards"] > 1:
        paragraphs.append("Each run is measured by the same utility, whichever reward it was trained with.")
    reasons = defaultdict(list)
    for run in summary["unranked"]:
        heading = {"done": "Trained, but not ranked", "stopped": "Cut short, so not ranked"}.get(run["state"])
        why = f": {run['why']}" if "why" in run else ""
        reasons[f"{heading or run['state'].capitalize()}{why}"].append(
            out / run["folder"] / LOG if run["state"] == "failed" else out / run["folder"]
        )
    paragraphs += ["\n  ".join([reason, *map(str, places)]) for reason, places in reasons.items()]
    return "\n\n".join(paragraphs)


def _ranking(ranking: dict[str, Any], out: Path) -> list[str]:
    label = " (a simulation, with no language model)" if ranking["simulation"] else ""
    weights = ", ".join(f"{weight:g}" for weight in ranking["cost_weights"])
    scope = f"{ranking['env']}{label}: {ranking['tasks']:,} validation tasks; means over the cost weights {weights}."
    rows = ranking["settings"]
    table = aligned([("setting", "seeds", "quality", "cost", "utility", "sd"), *map(_cells, rows)])
    best = f"The first row's best run, with test figures in its report: {out / rows[0]['runs'][0]['folder']}"
    return [scope, "\n".join(table), f"{_lead(*rows[:2])}\n{best}" if rows[1:] else best]


def _cells(row: dict[str, Any]) -> tuple[str, ...]:
    figures = f"{100 * row['quality']:.1f}", f"{row['cost']:.3f}", f"{row['utility']:.2f}"
    spread = "-" if row["sd"] is None else f"{row['sd']:.2f}"
    return row["setting"] or "all runs", str(len(row["runs"])), *figures, spread


def _lead(first: dict[str, Any], second: dict[str, Any]) -> str:
    lead = f"{first['setting']} leads the next by {first['utility'] - second['utility']:.2f} points"
    if first["sd"] is None or second["sd"] is None:
        return f"{lead}; one seed cannot tell that from chance, so add seed=0,1,2."
    if first["sd"] or second["sd"]:
        samples = [figure for row in (first, second) for figure in (row["utility"], row["sd"], len(row["runs"]))]
        clear = stats.ttest_ind_from_stats(*samples, equal_var=False).pvalue < 0.05
    else:
        clear = first["utility"] > second["utility"]
    return f"{lead}, which is {'beyond' if clear else 'within'} the noise between seeds."
