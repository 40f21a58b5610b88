"""MAVEN's memory: drafts, claims, evidence and verdicts. Only messages that passed the gate are written to it."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from ..pipeline.final_answer import answer_field, bullets, long_text, one_line, read_answer, short_text
from ..pipeline.gate import PERCENT, Fields, Parsed, Schema, listing, one_of, record, scale
from ..pipeline.workflow import PipelineWorkflow

LENSES = ("general", "critical", "data")
DIMENSIONS = ("facts", "logic", "causes", "adversarial")


def schemas(workflow: PipelineWorkflow) -> dict[str, Schema]:
    """By role."""
    short, long, most = short_text(workflow), long_text(workflow), workflow.settings["max_items"]
    draft = record(reasoning=long, answer=answer_field(workflow), confidence=PERCENT)
    claim = record(claim=short, evidence=short, verdict=one_of(("supported", "refuted", "uncertain")))
    return {
        **dict.fromkeys(("fast", "intuition", *LENSES, "synthesise", "revise"), draft),
        "assess": record(complexity=scale(1, 5)),
        "plan": record(steps=listing(short, most, least=1)),
        "skeptic": record(**dict.fromkeys(DIMENSIONS, short)),
        "respond": record(defence=long),
        "research": record(claims=listing(claim, most, least=1)),
        "judge": record(feedback=long, score=PERCENT, verdict=one_of(("ACCEPT", "REJECT", "REPLAN"))),
        "polish": record(reasoning=long),
    }


@dataclass
class Blackboard:
    extractor: str
    entries: list[tuple[str, Parsed]] = field(default_factory=list)  # every message with its role, in order
    draft: Parsed | None = None  # the best answer so far
    knowledge: dict[str, Fields] = field(default_factory=dict)  # settled claims; a new plan keeps them

    def write(self, role: str, said: Parsed | None) -> Fields | None:
        if said is None:
            return None
        self.entries.append((role, said))
        for claim in said.message.get("claims", ()):
            if claim["verdict"] != "uncertain":
                self.knowledge[one_line(claim["claim"]).casefold()] = claim
        return said.message

    def by(self, *roles: str) -> list[Parsed]:
        return [said for role, said in self.entries if role in roles]

    def answer_of(self, said: Parsed) -> str | None:
        return read_answer(self.extractor, said.message["answer"])

    def favourite(self, drafts: list[Parsed]) -> Parsed | None:
        """The most confident draft among those with the most common answer."""
        votes = Counter(map(self.answer_of, drafts))
        return max(drafts, key=lambda d: (votes[self.answer_of(d)], d.message["confidence"]), default=None)

    def known(self) -> str:
        return bullets(map(claim_line, self.knowledge.values()))

    def trail(self) -> Iterator[str]:
        for role, (agent, message) in self.entries:
            if "answer" in message:
                head, lines = f"{message['answer']} (confidence {message['confidence']}%)", [message["reasoning"]]
            elif role == "judge":
                head, lines = f"{message['verdict']} (score {message['score']})", [message["feedback"]]
            elif role == "assess":
                head, lines = f"complexity {message['complexity']}", []
            elif role == "skeptic":
                head, lines = "", [f"{name}: {question}" for name, question in message.items()]
            else:
                (value,) = message.values()
                head, lines = (
                    "",
                    [*map(claim_line, value)] if role == "research" else value if role == "plan" else [value],
                )
            yield one_line(f"{role} by {agent}: {head}")
            yield from (f"    {one_line(line)}" for line in lines)


def claim_line(claim: Fields) -> str:
    return f"{claim['claim']} [{claim['verdict']}] Evidence: {claim['evidence']}"


def shown(draft: Parsed) -> str:
    message = draft.message
    return f"{message['reasoning']}\nAnswer: {message['answer']} (confidence {message['confidence']})"
