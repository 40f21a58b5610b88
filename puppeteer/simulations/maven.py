"""The world of maven-sim. A question has four options: one is right, and one is a lure that draws most mistakes.

A plan, other drafts and sound research each make a right draft likelier. Unsound research misleads, confidence is
inflated, and the judge sees the truth through noise and is over-vigilant. Only the answer is scored, not its prose.
"""

import re
from functools import partial
from typing import Any

from puppeteer.simulations.dice import Role, Turn, percent, uniform

_ANSWER = re.compile(r"Answer: ([A-D])")
_FACT = re.compile(r"fact (\d) is (sound|unsound)")
_FACTS = 6  # that bear on a question


def truth(task: str) -> str:
    return "ABCD"[int(4 * uniform(f"{task} answer"))]


def _right(turn: Turn, drafts: str) -> float:
    """From −1 if all the drafts are wrong to 1 if all are right."""
    answers = _ANSWER.findall(drafts)
    return 2 * answers.count(truth(turn.task)) / len(answers) - 1 if answers else 0


def _learned(knowledge: str) -> float:
    return sum(0.2 if kind == "sound" else -0.2 for kind in dict(_FACT.findall(knowledge)).values())


def _draft(turn: Turn, help_: float) -> dict[str, Any]:
    margin = turn.skill + help_ - 1.4 * turn.difficulty + 0.6 * turn.knack("answer") + 0.7 * turn.noise("answer")
    lure = uniform(f"{turn.task} lure") if turn.luck("lure") < 0.5 else turn.luck("other")
    wrong = "ABCD".replace(truth(turn.task), "")[int(3 * lure)]
    confidence = percent(0.8 + 0.6 * margin + 0.7 * turn.noise("confidence"))
    return {"reasoning": "Simulated.", "answer": truth(turn.task) if margin > 0 else wrong, "confidence": confidence}


def assess(turn: Turn) -> dict[str, Any]:
    blur = 0.9 - 0.2 * turn.skill
    return {"complexity": min(max(round(2.7 + turn.difficulty + blur * turn.knack("complexity")), 1), 5)}


def quick(help_: float, turn: Turn, *_: str) -> dict[str, Any]:
    return _draft(turn, help_)


def plan(turn: Turn, *_: str) -> dict[str, Any]:
    good = turn.skill - 0.5 * turn.difficulty + turn.noise("plan") > 0
    return {"steps": ["a good plan" if good else "a poor plan"]}


def propose(turn: Turn, _lens: str, steps: str, knowledge: str) -> dict[str, Any]:
    return _draft(turn, 0.1 + 0.3 * ("good" in steps) + _learned(knowledge))


def synthesise(turn: Turn, drafts: str) -> dict[str, Any]:
    return _draft(turn, 0.6 + 1.2 * _right(turn, drafts))


def skeptic(turn: Turn, draft: str) -> dict[str, Any]:
    flaw = -0.4 * _right(turn, draft) * (1 + 0.4 * turn.skill) + turn.noise("flaw") > 0
    return {"facts": "a flaw?" if flaw else "a quibble?", "logic": "why?", "causes": "how?", "adversarial": "or not?"}


def respond(turn: Turn, draft: str, _doubts: str) -> dict[str, Any]:
    return {"defence": "it holds" if 0.5 + 0.5 * _right(turn, draft) + turn.noise("holds") > 0 else "it wavers"}


def research(turn: Turn, draft: str, doubts: str, knowledge: str) -> dict[str, Any]:
    """Two facts that are not yet in the cache. A doubt that is on target helps."""
    right, cached = _right(turn, draft) > 0, dict(_FACT.findall(knowledge))
    claims = []
    for fact in [fact for fact in range(_FACTS) if str(fact) not in cached][:2] or [0]:
        grasp = 0.3 + 0.6 * turn.skill - 0.6 * turn.difficulty + 0.4 * ("flaw" in doubts and not right)
        sound = grasp + turn.knack(f"fact {fact}") > 0
        verdict = "supported" if (right if sound else turn.luck(fact) < 0.5) else "refuted"
        if turn.luck(f"unsure {fact}") < (0.1 if sound else 0.4):
            verdict = "uncertain"
        claims.append(
            {"claim": f"fact {fact} is {'sound' if sound else 'unsound'}", "evidence": "simulated", "verdict": verdict}
        )
    return {"claims": claims}


def judge(turn: Turn, draft: str, doubts: str, defence: str, knowledge: str) -> dict[str, Any]:
    sight = max(0.4 + 0.3 * turn.skill - 0.15 * turn.difficulty + _learned(knowledge), 0.1)
    signs = 0.3 * (("quibble" in doubts) - ("flaw" in doubts) + ("holds" in defence) - ("wavers" in defence))
    look = sight * _right(turn, draft) + signs + 0.7 * turn.knack(_ANSWER.findall(draft)) + 0.7 * turn.noise("judge")
    verdict = "ACCEPT" if look > 0.3 else "REJECT" if look > -1.3 else "REPLAN"
    return {"feedback": "simulated", "score": percent(look), "verdict": verdict}


def revise(turn: Turn, draft: str, knowledge: str) -> dict[str, Any]:
    return _draft(turn, 0.3 + 0.3 * _right(turn, draft) + _learned(knowledge))


def polish(_turn: Turn) -> dict[str, Any]:
    return {"reasoning": "Simulated, and polished."}


ROLES: dict[str, Role] = {
    "assess": (assess, 60),
    "fast": (partial(quick, 0.0), 500),
    "intuition": (partial(quick, -0.3), 150),
    "plan": (plan, 400),
    "propose": (propose, 600),
    "synthesise": (synthesise, 700),
    "skeptic": (skeptic, 400),
    "respond": (respond, 400),
    "research": (research, 600),
    "judge": (judge, 300),
    "revise": (revise, 700),
    "polish": (polish, 500),
}
