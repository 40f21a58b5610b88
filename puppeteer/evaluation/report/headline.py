"""The report's answer to whether the router should be shipped. It claims no more than the intervals do."""

from dataclasses import dataclass
from typing import Any

from puppeteer.evaluation.advice import simpler_policy
from puppeteer.evaluation.report.figures import policy_name
from puppeteer.evaluation.text import label
from puppeteer.evaluation.trial import LEARNED, ORACLE, UNCUT, UNTRAINED


@dataclass(frozen=True)
class Answer:
    """To "should I ship this router?"."""

    tone: str  # good, open or bad
    title: str
    advice: str


def answer(results: dict[str, Any]) -> Answer:
    verdict = results["verdict"]
    rival, lead = label(policy_name(verdict["against"])), verdict["lead"]
    if results.get("simulation"):
        advice = "No language model was called, so this says nothing about yours. Train on real models before you ship."
        return Answer("open", "Not on a simulation alone.", advice)
    if verdict["doubt"] == "unfair sample":
        return Answer("bad", "No. These figures cannot be trusted.", "The fully recorded tasks are no fair sample.")
    if verdict["doubt"]:
        can_fold = not results.keys() & {"folds", "pipeline", "live"}
        advice = "Add tasks, or measure on all with folds=5." if can_fold else "Add tasks."
        return Answer("open", "Not yet. There are too few test tasks.", advice)
    untrained = verdict["against"] == UNTRAINED  # which is no option to ship
    if verdict["result"] == "loses" and untrained:
        return Answer("bad", "No. Training made it worse.", "The untrained network beats it. Train on more tasks.")
    if verdict["result"] == "loses":
        return Answer("bad", f"No. Use {rival} instead.", "It beats the router. More training tasks may change this.")
    if simpler_policy(results):
        return Answer("good", f"Yes, as a simpler policy: {label(policy_name(results['shipped']['policy']))}.", "")
    if verdict["result"] == "wins":
        advice = f"It beats the best simpler option, {rival}, on questions like the test tasks, at these prices."
        return Answer("good", "Yes, ship it.", advice)
    if untrained and _beats_all_others(results):
        advice = "It beats every simpler option that you could ship, but is not shown to beat the untrained network."
        return Answer("open", "Yes, though training has no proven gain.", advice)
    if untrained:
        advice = "It is not shown to beat the network that it started from. More tasks or more rounds may change this."
        return Answer("open", "Not yet. Training has no proven gain.", advice)
    if max(-lead["low"], lead["high"]) <= 0.005:
        return Answer("open", f"No need. It ties with {rival}.", "Ship the simpler of the two.")
    advice = f"On this evidence {rival} is as good a choice, and simpler. More test tasks would narrow the interval."
    return Answer("open", f"Not yet. It has no proven lead over {rival}.", advice)


def _beats_all_others(results: dict[str, Any]) -> bool:
    others = (one for name, one in results["policies"].items() if name not in (LEARNED, UNCUT, UNTRAINED, ORACLE))
    return all(one["router_lead"]["low"] > 0.005 for one in others)
