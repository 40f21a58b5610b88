"""The report's first screen, in words. It claims no more than the intervals do."""

from dataclasses import dataclass
from typing import Any

from puppeteer.evaluation.report.figures import FREE, percent, policy_name, spend, times
from puppeteer.evaluation.text import label
from puppeteer.evaluation.trial import LEARNED

_NO_SAVING = 1.05  # anything less is shown as 1.0×


@dataclass(frozen=True)
class Answer:
    """To "should I ship this router?"."""

    tone: str  # good, open or bad
    title: str
    advice: str


@dataclass(frozen=True)
class Saving:
    figure: str
    interval: str
    meaning: str
    proven: bool = False


def answer(results: dict[str, Any]) -> Answer:
    verdict = results["verdict"]
    rival, lead = label(policy_name(verdict["against"])), verdict["lead"]
    if results.get("simulation"):
        advice = "No language model was called, so this says nothing about yours. Train on real models before you ship."
        return Answer("open", "Not on a simulation alone.", advice)
    if verdict["doubt"] == "unfair sample":
        return Answer("bad", "No. These figures cannot be trusted.", "")
    if verdict["doubt"]:
        can_fold = not results.keys() & {"folds", "pipeline", "live"}
        advice = "Add tasks, or measure on all with folds=5." if can_fold else "Add tasks."
        return Answer("open", "Not yet. There are too few test tasks.", advice)
    if verdict["result"] == "wins":
        return Answer("good", "Yes, ship it.", "This holds for questions like the test tasks, at these prices.")
    if verdict["result"] == "loses":
        return Answer("bad", f"No. Use {rival} instead.", "More training tasks may change this.")
    if max(-lead["low"], lead["high"]) <= 0.005:
        return Answer("open", f"No need. It ties with {rival}.", "Ship the simpler of the two.")
    advice = f"On this evidence {rival} is as good a choice, and simpler. More test tasks would narrow the interval."
    return Answer("open", "Not yet. It has no proven lead.", advice)


def saving(results: dict[str, Any]) -> Saving:
    reference, router = results["reference"], results["policies"][LEARNED]
    name, quality, saved = reference_name(results), percent(reference["quality"]), router["saving"]
    if not reference["cost"]:
        return Saving("No saving", "", f"There is nothing to save: {name} reaches {quality} at no cost.")
    if saved is None:
        best = percent(max(point["quality"] for point in router["curve"]))
        return Saving("No saving", "", f"The router never reaches the {quality} quality of {name}. Its best is {best}.")
    value, before = saved["value"], spend(reference["cost"])
    interval = f"95% interval {times(saved['low'])} to {times(saved['high'])}"
    after = spend(0 if value >= FREE else reference["cost"] / value)
    meaning = f"To match the {quality} quality of {name}, 1,000 tasks cost {after} instead of {before}."
    if value < _NO_SAVING:
        return Saving("No saving", f"{times(value)} ({interval})", meaning)
    if saved["low"] <= 1:
        interval += ", so unproven"
    figure = "All of it" if value >= FREE else f"{times(value)} less"
    return Saving(figure, interval, meaning, saved["low"] > 1 and not results["verdict"]["doubt"])


def reference_name(results: dict[str, Any]) -> str:
    """What savings are measured against."""
    name = results["reference"]["agent"]
    return policy_name(name) if "pipeline" in results else label(name)


def best_other_saving(results: dict[str, Any]) -> str:
    """What could be saved without a router, beside which the router's own saving should be read."""
    savings = {
        name: policy["saving"]["value"]
        for name, policy in results["policies"].items()
        if name != LEARNED and policy["reachable"] and policy["saving"] and policy["saving"]["value"] >= _NO_SAVING
    }
    if not savings:
        return "No baseline saves anything." if results["reference"]["cost"] else ""
    best = max(savings, key=lambda name: savings[name])
    most = "all of it" if savings[best] >= FREE else times(savings[best])
    return f"The most that a baseline saves is {most}, by {label(policy_name(best))}."
