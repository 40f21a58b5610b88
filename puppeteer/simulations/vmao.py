"""The world of vmao-sim. A query has hidden aspects, each with a true value; an answer scores the share that it gets.

Aspect 0 is a conclusion, which is hard to draw from wrong findings. Planners overlook aspects, executors get them
wrong and are overconfident, and verifiers see the truth only through noise.
"""

import re
from functools import lru_cache
from typing import Any

from puppeteer.simulations.dice import Role, Turn, chance, percent, trait, uniform

_FINDING = re.compile(r"a(\d+)=(\w+)")
_ASPECT = re.compile(r"aspect (\d+)")


@lru_cache(maxsize=2**13)
def truth(task: str) -> dict[int, str]:
    """Most queries have 3 to 7 aspects, and one in twenty has 11."""
    size = uniform(f"{task} size")
    return {aspect: _value(f"{task} {aspect}") for aspect in range(11 if size > 0.95 else 3 + int(size / 0.95 * 5))}


def stated(findings: dict[int, str]) -> str:
    return " ".join(f"a{aspect}={value}" for aspect, value in sorted(findings.items())) or "Nothing was found."


def _value(key: str) -> str:
    return f"{int(uniform(key) * 2**20):05x}"


def _findings(turn: Turn, text: str) -> dict[int, list[str]]:
    found: dict[int, list[str]] = {}
    for aspect, value in _FINDING.findall(text):
        if int(aspect) in truth(turn.task) and value not in found.setdefault(int(aspect), []):
            found[int(aspect)].append(value)
    return found


def _hardness(turn: Turn, aspect: int) -> float:
    return turn.difficulty + 0.8 * trait(f"{turn.task} aspect {aspect}")


def _notices(turn: Turn, aspect: int, ease: float) -> bool:
    return ease + 0.6 * turn.skill - 0.4 * turn.difficulty + turn.knack(f"notices {aspect}") > 0


def _node(turn: Turn, aspect: int, after: list[int]) -> dict[str, Any]:
    return {
        "id": f"a{aspect}",
        "question": f"Find aspect {aspect}",
        "agent_type": "gathering" if aspect else "analysis",
        "dependencies": [] if aspect else [f"a{other}" for other in after if other],
        # A planner puts first what looks hard.
        "priority": min(max(round(5.5 + 1.3 * (_hardness(turn, aspect) + turn.noise(aspect))), 1), 10),
        "context_from_deps": not aspect,
        "verification_criteria": "Its true value",
    }


def plan(turn: Turn, most: str) -> dict[str, Any]:
    seen = [aspect for aspect in truth(turn.task) if _notices(turn, aspect, 1.0)][: int(most)] or [1]
    return {"sub_questions": [_node(turn, aspect, seen) for aspect in seen]}


def extend(turn: Turn, most: str, planned: str, gaps: str) -> dict[str, Any]:
    """With no gap to go by, it guesses one aspect, which may not exist."""
    have = [int(aspect) for aspect in _ASPECT.findall(planned)]
    new = sorted({int(aspect) for aspect in _ASPECT.findall(gaps)} - set(have))
    guesses = [aspect for aspect in truth(turn.task) if aspect not in have and _notices(turn, aspect, 1.0)]
    nodes = (new or guesses[:1] or [max([20, *have]) + 1])[: int(most)]
    return {"sub_questions": [_node(turn, aspect, have + nodes) for aspect in nodes]}


def execute(turn: Turn, asked: str, context: str, gaps: str) -> dict[str, Any]:
    """Given the whole query, an agent overlooks more of it than a planner, and spreads itself thin."""
    true, known = truth(turn.task), _findings(turn, context)
    hinted = {int(aspect) for aspect in _ASPECT.findall(gaps)}
    named = [int(aspect) for aspect in _ASPECT.findall(asked)]
    aspects = named or [a for a in true if a in known or a in hinted or _notices(turn, a, 0.4 + 0.4 * bool(known))]
    found, margins = {}, []
    for aspect in (aspect for aspect in aspects if aspect in true):
        margin = 0.3 + turn.skill - _hardness(turn, aspect) + 0.6 * turn.knack(aspect) + 0.6 * turn.noise(aspect)
        margin += 0.3 * (aspect in hinted) - 0.7 * (not named)
        if not aspect:
            margin += 1.5 * sum(true[a] in known.get(a, ()) for a in true if a) / (len(true) - 1) - 1
        found[aspect] = true[aspect] if margin > 0 else _value(f"{turn.luck(aspect)}")
        if aspect in known and margin < 0.5:  # unsure, so it keeps what it was handed
            found[aspect] = known[aspect][-1]
        margins.append(margin)
    assurance = sum(margins) / len(margins) if margins else -2
    return {"answer": stated(found), "confidence": percent(0.8 + 0.8 * assurance + 0.7 * turn.noise("confidence"))}


def _looks_right(turn: Turn, aspect: int, value: str) -> float:
    """A logit. Stronger models, and easier aspects, tell true from false more sharply."""
    sharpness = max(1.3 + 0.45 * turn.skill - 0.2 * _hardness(turn, aspect), 0.2)
    return sharpness * (1 if value == truth(turn.task)[aspect] else -1) + 1.2 * turn.knack(value)


def verify(turn: Turn, asked: str, answer: str, others: str) -> dict[str, Any]:
    found, elsewhere = _findings(turn, answer), _findings(turn, others)
    looks = {aspect: max(_looks_right(turn, aspect, value) for value in values) for aspect, values in found.items()}
    absent = [aspect for aspect in truth(turn.task) if aspect not in found and aspect not in elsewhere]
    missed = [aspect for aspect in absent if turn.luck(aspect) < 0.4 * chance(turn.skill)]
    scope = len(looks) + (0 if _ASPECT.search(asked) else len(missed))
    coverage = round(sum(percent(1.5 * look) for look in looks.values()) / max(scope, 1))
    struggling = turn.difficulty + turn.noise("escalate") > 0.3 or any(len(values) > 1 for values in found.values())
    return {
        "status": "complete" if coverage >= 70 else "partial" if coverage >= 30 else "incomplete",
        "coverage": coverage,
        "confidence": percent(0.6 * sum(looks.values()) / max(len(looks), 1) + 0.5 * turn.noise("confidence")),
        "missing_aspects": [f"aspect {aspect} is not covered" for aspect in missed[:3]],
        "contradictions": [f"aspect {aspect} looks wrong" for aspect, look in looks.items() if look < -1][:3],
        "recommendation": "accept" if coverage >= 70 else "escalate" if struggling else "retry",
    }


def _reconciled(turn: Turn, text: str) -> dict[int, str]:
    """Of values that conflict, the one that looks best. A long input has a weak model lose some."""
    found = _findings(turn, text)
    lost = 0.02 * len(found) * chance(-1.5 * turn.skill)
    return {
        aspect: max(values, key=lambda value: _looks_right(turn, aspect, value)) if len(values) > 1 else values[0]
        for aspect, values in found.items()
        if turn.luck(aspect) >= lost
    }


def merge(turn: Turn, attempts: str) -> dict[str, Any]:
    return {"answer": stated(_reconciled(turn, attempts))}


def summarise(turn: Turn, results: str) -> dict[str, Any]:
    return {"summary": stated(_reconciled(turn, results))}


def synthesise(turn: Turn, results: str) -> dict[str, Any]:
    return {"reasoning": "Simulated.", "answer": stated(_reconciled(turn, results)), "cites": []}


ROLES: dict[str, Role] = {
    "plan": (plan, 900),
    "extend": (extend, 600),
    "execute": (execute, 1500),
    "verify": (verify, 400),
    "merge": (merge, 500),
    "summarise": (summarise, 600),
    "synthesise": (synthesise, 1200),
}
