"""An evaluation's results as the table and sentences that the terminal and the report share."""

from pathlib import Path
from typing import Any

from puppeteer.evaluation import advice
from puppeteer.evaluation.report.figures import percent, times
from puppeteer.evaluation.text import aligned, label, printable
from puppeteer.evaluation.trial import LEARNED
from puppeteer.pool.environment import load_environment

HEADER = ("policy", "quality", "cost", "utility", "router's lead (95%)", "saving (95%)")


def ranked(results: dict[str, Any]) -> list[str]:
    """The router first, then the baselines from best to worst, then what cannot be reached."""

    def rank(name: str) -> tuple[bool, bool, float]:
        return name != LEARNED, not policies[name]["reachable"], -policies[name]["utility"]["value"]

    policies = results["policies"]
    return sorted(policies, key=rank)


def table(results: dict[str, Any]) -> list[tuple[str, ...]]:
    rows: list[tuple[str, ...]] = []
    for name in ranked(results):
        policy = results["policies"][name]
        lead, saving = policy["router_lead"], policy["saving"]
        rows.append(
            (
                label(name, 70) if policy["reachable"] else f"{name} (unreachable)",
                f"{100 * policy['quality']['value']:.1f}",
                f"{policy['cost']['value'] / results['cost_unit']:.3f}",
                f"{policy['utility']['value']:.2f}",
                "" if name == LEARNED else f"{lead['value']:+z.2f} ({lead['low']:+z.2f}, {lead['high']:+z.2f})",
                _saving(**saving) if saving else "-",
            )
        )
    return rows


def latencies(results: dict[str, Any]) -> list[tuple[str, ...]]:
    """One more column for the header and the table, or none if no call was timed."""
    found = [results["policies"][name].get("latency") for name in ranked(results)]
    cells = ["seconds (median, p95)", *(f"{one['median']:.2f}, {one['p95']:.2f}" if one else "-" for one in found)]
    return [(cell,) if any(found) else () for cell in cells]


def _saving(value: float, low: float, high: float) -> str:
    return f"{times(value)} ({times(low).removesuffix('×')}, {times(high).removesuffix('×')})"


def scope(results: dict[str, Any]) -> str:
    tasks = results["tasks"]
    left_out = "".join(f", leaving out {count:,} {reason}" for reason, count in tasks["left_out"].items() if count)
    kind = f"tasks, in {results['folds']}-fold cross-validation" if results.get("folds") else "test tasks"
    weights = ", ".join(f"{weight:g}" for weight in results["cost_weights"])
    simulated = " (a simulation, with no language model)" if results.get("simulation") else ""
    return (
        f"{results['env']}{simulated}: {tasks['compared']:,} {kind}{left_out}; means over the cost weights {weights}."
    )


def legend(results: dict[str, Any]) -> list[str]:
    reference = results["reference"]
    return [
        f"Cost 1 is {advice.Unit.of(results).total(results['cost_unit'])}. Utility is quality − 100 × weight × cost.",
        f"Saving is against {reference['agent']} at its own quality, {100 * reference['quality']:.1f}, at whichever "
        "weight reaches that; " + ('"-" never does.' if reference["cost"] else "it is free, so nothing can be saved."),
    ]


def usage(results: dict[str, Any]) -> list[tuple[str, ...]]:
    """A pipeline's means per episode, under their header; nothing for a pool."""
    rows = [
        (
            name,
            f"{own['calls']:.1f}",
            f"{own['tokens']:,.0f}",
            f"{own['gate_failures']:.2f}",
            f"{own['dropped_messages']:.2f}",
        )
        for name, own in results.get("usage", {}).items()
    ]
    return [("policy", "calls", "tokens", "gate failures", "dropped messages"), *rows] if rows else []


def recommendation(results: dict[str, Any], command: str) -> list[str]:
    own, unit = results["recommended"], advice.Unit.of(results)
    quality, saved = own["quality"], own["saved"]
    details = [
        f"Quality: 95% interval {percent(quality['low'])} to {percent(quality['high'])}; {advice.quality(results)}",
        f"Saved: 95% interval {unit.spend(saved['low'])} to {unit.spend(saved['high'])}. {advice.cost(results)}",
        advice.payback(results),
        unit.meaning,
        advice.latency(results),
        advice.without_cut_offs(results),
        advice.how_chosen(results),
        command and f"To serve it: {command}",
    ]
    lines = [advice.recommendation(results), advice.simpler_policy(results)]
    return [*filter(None, lines), *(f"  {line}" for line in details if line)]


def summary(results: dict[str, Any], router: Path | None = None, env: str | None = None) -> str:
    """With the router's folder and the environment, it gives the command that serves the router."""
    if "policies" not in results:
        return printable(results["verdict"]["text"])
    lines = aligned([(*row, *more) for row, more in zip([HEADER, *table(results)], latencies(results), strict=True)])
    if per_episode := usage(results):
        lines += ["", *aligned(per_episode)]
    warnings = [f"Warning: {warning['text']}" for warning in results.get("warnings", ())]
    ending = [*legend(results), "", *warnings, results["verdict"]["text"]]
    command = advice.serve_command(results, router, load_environment(env)) if router and env else ""
    text = "\n".join([*recommendation(results, command), "", scope(results), "", *lines, "", *ending])
    return printable(text.replace("\u00a0", " "))
