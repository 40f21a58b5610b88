"""Pipelines with scripted agents. A script gives each role a reply, a list of them, or a function of the call."""

import json
from collections import Counter

from puppeteer.pool.pipelines import rules_router
from puppeteer.router import Step
from tests.live_envs import make_env

QUESTION = "What is 2 + 2?"
MODELS = ("weak", "fair", "strong")
DOWN = object()


def environment(folder, kind, grader="number", models=None, tasks=4, extra=None, **workflow):
    models = models or {
        name: {"kind": "callable", "name": name, "price": {"call": 3**rank}} for rank, name in enumerate(MODELS)
    }
    agents = {name: {"model": name, "max_tokens": 100} for name in models} | (extra or {}).pop("agents", {})
    grading = grader if isinstance(grader, dict) else {"grader": grader}
    return make_env(folder, models, agents, tasks, grading=grading, workflow={"kind": kind, **workflow}, **extra or {})


def with_search(folder):
    (folder / "notes").mkdir(parents=True)
    (folder / "notes" / "sums.txt").write_text("Part a: 2 + 2 is 4.")
    searcher = {"model": "weak", "tool": "notes", "max_tokens": 100}
    return {"tools": {"notes": {"kind": "search", "folder": "notes"}}, "agents": {"searcher": searcher}}


def rules(folder, kind, **settings):
    return rules_router(environment(folder, kind, **settings))


def variant(router, style="rules", **settings):
    return router.changed(workflow=router.workflow.fixed(style, **settings))


def node(name, *after, tier="gathering", priority=5, context=True):
    return {
        "id": name,
        "question": f"Part {name}?",
        "agent_type": tier,
        "dependencies": list(after),
        "priority": priority,
        "context_from_deps": context,
        "verification_criteria": f"Criteria of {name}",
    }


def plan(*nodes):
    return {"sub_questions": list(nodes)}


def verdict(coverage=100, confidence=50, advice="accept", missing=(), contradictions=()):
    return {
        "status": "complete" if coverage == 100 else "partial" if coverage else "incomplete",
        "coverage": coverage,
        "confidence": confidence,
        "missing_aspects": list(missing),
        "contradictions": list(contradictions),
        "recommendation": advice,
    }


def draft(answer, confidence=70):
    return {"reasoning": f"Because {answer}.", "answer": str(answer), "confidence": confidence}


def ruling(word):
    return {"feedback": f"Feedback with {word}", "score": 50, "verdict": word}


def claims(*found):
    return {"claims": [{"claim": claim, "evidence": f"Seen: {claim}", "verdict": word} for claim, word in found]}


VMAO = {
    "plan": plan(node("a"), node("b", "a", tier="analysis")),
    "extend": plan(node("c", "a")),
    **{tier: {"answer": "found 4", "confidence": 70} for tier in ("gathering", "analysis", "output")},
    "verify": verdict(),
    "merge": {"answer": "merged 4"},
    "summarise": {"summary": "in short"},
    "synthesise": {"reasoning": "So.", "answer": "4", "cites": []},
}
MAVEN = {
    "assess": {"complexity": 3},
    "fast": draft(1),
    "intuition": draft(2),
    "plan": {"steps": ["Add."]},
    **dict.fromkeys(("general", "critical", "data"), draft(3)),
    "synthesise": draft(4),
    "skeptic": {"facts": "True?", "logic": "Valid?", "causes": "Why?", "adversarial": "Or not?"},
    "respond": {"defence": "It holds."},
    "research": claims(("Sums commute", "supported")),
    "judge": ruling("ACCEPT"),
    "revise": draft(5),
    "polish": {"reasoning": "Polished."},
}


class Run:
    """An episode played to its end. The last reply of a list is repeated."""

    def __init__(self, router, tokens=10, conditions=None, **script):
        self.episode = router.start(QUESTION, **conditions or {})
        self.batches, seen = [], Counter()
        script = {"vmao": VMAO, "maven": MAVEN}[router.workflow.kind] | script
        while calls := self.episode.next_calls():
            self.batches.append(calls)
            for call in calls:
                reply = script[call.role.replace(" ", "_") or "pool"]
                reply = reply[min(seen[call.role], len(reply) - 1)] if isinstance(reply, list) else reply
                reply = reply(call) if callable(reply) else reply
                seen[call.role] += 1
                if reply is DOWN:
                    self.episode.fail(call)
                else:
                    step = self.episode.step_of(call, reply if isinstance(reply, str) else json.dumps(reply))
                    self.episode.add(call, Step(step.agent, step.text, step.answer, step.cost, tokens))
        self.calls = [call for batch in self.batches for call in batch]
        self.roles = [call.role for call in self.calls]
        self.answer, self.stopped, self.audit = self.episode.answer, self.episode.pipeline.stopped, self.episode.audit

    def agents(self, role):
        return [call.agent for call in self.calls if call.role == role]

    def prompts(self, role):
        return [call.messages[-1]["content"] for call in self.calls if call.role == role]
