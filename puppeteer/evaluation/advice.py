"""The recommendation in words, which the terminal and the report share. It claims no more than the intervals do."""

import os
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from puppeteer.evaluation.report.figures import FREE, PER, amount, percent, points, policy_name, seconds, times
from puppeteer.evaluation.text import label
from puppeteer.evaluation.weight_choice import BEST_QUALITY, CONFIDENCE, DEFAULT, IMPROVES, MARGIN, MATCHES, STORED
from puppeteer.pool.environment import Environment
from puppeteer.shipped_files import shipped

_SIGNS = {"USD": "$", "EUR": "€", "GBP": "£"}
_FIRST_LIMIT = 10  # the max_spend in the command, which a server of paid models needs


@dataclass(frozen=True)
class Unit:
    """What the costs of an evaluation are counted in."""

    name: str
    meaning: str = ""  # a sentence, where the name does not say enough

    @classmethod
    def of(cls, results: dict[str, Any]) -> Self:
        if results.get("simulation"):
            return cls("units", "The prices are simulated, so costs are not money.")
        if results["currency"]:
            return cls(label(results["currency"]))
        if results["priced_by_size"]:
            return cls("units", "Costs are not money: a unit is a million tokens through a billion parameters.")
        return cls("units", "Costs are in the unit of env.yaml's prices; name it there, as in currency: USD.")

    def total(self, cost: float) -> str:
        figure, sign = amount(abs(cost)), _SIGNS.get(self.name, self.name if self.name in [*"$€£¥₹"] else "")
        if sign and 1 <= abs(cost) < 100:
            figure = f"{abs(cost):.2f}"
        return ("−" if cost < 0 else "") + (f"{sign}{figure}" if sign else f"{figure}\u00a0{self.name}")

    def spend(self, cost: float) -> str:
        """Of 1,000 questions, from the cost of one."""
        return self.total(PER * cost)


def reference_name(results: dict[str, Any]) -> str:
    """What savings are measured against."""
    name = results["reference"]["agent"]
    return policy_name(name) if "pipeline" in results else label(name)


def recommendation(results: dict[str, Any]) -> str:
    own, reference, unit = results["recommended"], results["reference"], Unit.of(results)
    saved, name = own["saved"]["value"], reference_name(results)
    if abs(saved) <= 1e-6 * reference["cost"]:
        spends = f"costs the same as {name} ({percent(reference['quality'])})"
    else:
        change = f"saves {unit.spend(saved)}" if saved > 0 else f"costs {unit.spend(-saved)} more"
        spends = f"{change} on 1,000 questions against {name} ({percent(reference['quality'])})"
    return (
        f"At cost_weight={own['cost_weight']:g}, the router's quality is {percent(own['quality']['value'])}, "
        f"and it {spends}."
    )


def simpler_policy(results: dict[str, Any]) -> str:
    """Says so if the router is a simpler policy than the network."""
    kept = results.get("shipped")
    return kept["text"] if kept and kept["policy"] != "network" else ""


def quality(results: dict[str, Any]) -> str:
    lead, name = results["recommended"]["quality_lead"], reference_name(results)
    judged = "better" if lead["low"] > 0 else "worse" if lead["high"] < 0 else "no proven difference"
    return f"{points(lead['value'])} points against {name} ({points(lead['low'])} to {points(lead['high'])}): {judged}."


def cost(results: dict[str, Any]) -> str:
    own, unit = results["recommended"], Unit.of(results)
    said = f"{unit.spend(own['cost']['value'])} instead of {unit.spend(results['reference']['cost'])}"
    if (saving := own["saving"]) and 1.05 <= saving["value"] < FREE:
        said += f", which is {times(saving['value'])} less ({times(saving['low'])} to {times(saving['high'])})"
    return f"1,000 questions cost {said}."


def payback(results: dict[str, Any]) -> str:
    if not (back := results["payback"]):
        return ""
    what = "The recording" if back["for"] == "recording" else "This run"
    paid, questions = f"{what} cost {Unit.of(results).total(back['paid'])}", back["questions"]
    if questions["value"] is None:
        return f"{paid}, and there is no saving to make up for that."
    return f"{paid}, and pays for itself after about {questions_in(questions['value'])} questions."


def questions_in(count: int | None) -> str:
    """To two digits. None stands for a saving that never adds up."""
    return "never" if count is None else f"{float(f'{count:.2g}'):,.0f}"


def latency(results: dict[str, Any]) -> str:
    def said(timed: dict[str, float]) -> str:
        return f"{seconds(timed['median'])} at the median and {seconds(timed['p95'])} at the 95th percentile"

    own, other = results["recommended"]["latency"], results["recommended"]["reference_latency"]
    beside = f" With {reference_name(results)}, it takes {said(other)}." if other else ""
    return f"An answer takes {said(own)}.{beside}" if own else ""


def without_cut_offs(results: dict[str, Any]) -> str:
    """Nothing, unless ignoring them would change the cost by more than a twentieth."""
    uncut = results["recommended"]["without"]["cut_offs"]
    if not uncut or abs(uncut["saved"]["value"]) <= uncut["cost"]["value"] / 20:
        return ""
    return (
        "These figures count on the router's cut-offs, which end long replies early. A caller that ignores them gets "
        f"{percent(uncut['quality']['value'])} for {Unit.of(results).spend(uncut['cost']['value'])} on 1,000. "
        "If you make the calls yourself, ask for them with cut_offs=true."
    )


def how_chosen(results: dict[str, Any]) -> str:
    own, name = results["recommended"], reference_name(results)
    tasks = f"{own['chosen_on']:,} {'held-out' if 'fold_weights' in own else 'validation'} tasks"
    matches = f"within {100 * MARGIN:g} point of {name} or better, with {CONFIDENCE:.0%} confidence"
    said = {
        MATCHES: f"On {tasks}, this was about the cheapest weight with a quality {matches}.",
        IMPROVES: f"On {tasks}, no weight matched {name} for less, so this is the cheapest that was clearly better.",
        BEST_QUALITY: f"On {tasks}, no weight was proven to match {name} for less. This one came nearest.",
        STORED: "This is the weight that training stored in the router.",
        DEFAULT: "There were no validation tasks to choose a weight on, so this is the usual default.",
    }[own["rule"]]
    if "fold_weights" in own:
        weights = ", ".join(f"{weight:g}" for weight in own["fold_weights"])
        said += f" For these figures, each fold was measured at the weight that the other folds chose ({weights})."
    return said


def serve_command(results: dict[str, Any], router: Path, env: Environment, start: Path | None = None) -> str:
    """The command that serves what is recommended, to be typed in the folder `start`, or else in the current one."""

    def written(path: Path) -> str:
        if not path.exists():  # a fixed policy's name, such as rules
            return str(path)
        return os.path.relpath(path, start) if start else min(str(path), os.path.relpath(path), key=len)

    settings = {"router": written(router)}
    if not env.spec.outcomes:  # the agents of imported logs cannot be called
        settings["env"] = env.name if _is_shipped(env) else written(env.folder)
    if not results["recommended"]["is_default"]:
        settings["cost_weight"] = f"{results['recommended']['cost_weight']:g}"
    if results.get("decline"):
        settings["decline"] = "true"
    paid = any(model.price and model.price.is_money for model in env.spec.models.values())
    if "env" in settings and paid:
        settings["max_spend"] = str(_FIRST_LIMIT)
    return shlex.join(["puppeteer", "serve", *(f"{key}={value}" for key, value in settings.items())])


def _is_shipped(env: Environment) -> bool:
    return env.folder == (shipped("envs") / env.name).resolve()
