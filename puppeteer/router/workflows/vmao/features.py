"""How a VMAO plan stands, as numbers for the policy: over all its nodes, and for the one that a decision is about."""

import math

from ..pipeline.context import Context
from ..pipeline.workflow import PipelineWorkflow
from .plan import Node, Plan

FACTS = (
    *("nodes", "assurance", "least assurance", "verified", "coverage", "confidence", "least coverage", "last coverage"),
    *("open", "missing", "contradictions", "agreement", "priority", "dependencies", "dependents", "attempts"),
    *("last rank", "own assurance", "own agreement", "own length", "own verified", "own coverage", "own confidence"),
    *("own missing", "own contradictions", "told to retry", "told to escalate"),
)


def report_plan(context: Context, plan: Plan) -> tuple[float, float]:
    """Tell the policy, and return the mean coverage and confidence. A node that is not verified has 0 of each."""
    nodes = list(plan.values())
    verdicts = [verdict for node in nodes if (verdict := node.verdict)]
    coverage, confidence = (sum(v[key] for v in verdicts) / 100 / len(nodes) for key in ("coverage", "confidence"))
    own = [_assurance(node) for node in nodes if node.attempts] or [0]
    context.facts |= {
        "nodes": len(nodes) / 4 - 1,
        "assurance": sum(own) / len(own),
        "least assurance": min(own),
        "verified": len(verdicts) / len(nodes),
        "coverage": 3 * coverage - 1.5,
        "confidence": 3 * confidence - 1.5,
        "least coverage": min((v["coverage"] / 25 - 2 for v in verdicts), default=0),
        "last coverage": verdicts[-1]["coverage"] / 25 - 2 if verdicts else 0,
        "open": 2 * sum(node.advice in ("retry", "escalate") for node in nodes) / len(nodes),
        "missing": math.log1p(sum(len(v["missing_aspects"]) for v in verdicts)),
        "contradictions": math.log1p(sum(len(v["contradictions"]) for v in verdicts)),
        "agreement": sum(_agreement(node, plan) for node in nodes) / len(nodes),
    }
    return coverage, confidence


def facts_of(node: Node, plan: Plan, workflow: PipelineWorkflow) -> dict[str, float]:
    facts: dict[str, float] = {
        "priority": node.priority / 2.5 - 2,
        "dependencies": math.log1p(len(node.dependencies)),
        "dependents": math.log1p(sum(node.id in other.dependencies for other in plan.values())),
    }
    if node.attempts:
        agents = workflow.roles[node.agent_type]
        facts |= {
            "attempts": len(node.attempts),
            "last rank": 2 * (agents.index(node.attempts[-1].agent) + 1) / len(agents),
            "own assurance": _assurance(node),
            "own agreement": _agreement(node, plan),
            "own length": math.log1p(len(_words(node.attempts[-1].answer))) - 1,
        }
    if verdict := node.verdict:
        facts |= {
            "own verified": 1,
            "own coverage": verdict["coverage"] / 25 - 2,
            "own confidence": verdict["confidence"] / 25 - 2,
            "own missing": math.log1p(len(verdict["missing_aspects"])),
            "own contradictions": math.log1p(len(verdict["contradictions"])),
            "told to retry": node.advice == "retry",
            "told to escalate": node.advice == "escalate",
        }
    return facts


def _assurance(node: Node) -> float:
    """The executor's own confidence in its latest answer, from −2 to 2; 0 if it gave none."""
    confidence = node.attempts[-1].confidence
    return 0 if confidence is None else confidence / 25 - 2


def _agreement(node: Node, plan: Plan) -> float:
    """From −2 to 2: how many words of the latest attempt are in the earlier ones, or in those that it builds on."""
    earlier = [*node.attempts[:-1], *(attempt for name in node.dependencies for attempt in plan[name].attempts)]
    if not node.attempts or not earlier:
        return 0
    latest = _words(node.attempts[-1].answer)
    return 4 * (1 - len(latest.difference(*(_words(attempt.answer) for attempt in earlier))) / max(len(latest), 1)) - 2


def _words(text: str) -> set[str]:
    return set(text.casefold().split())
