"""MAVEN: a fast path, or drafts from several proposers that a skeptic, a researcher and a judge audit.

Each decision names what the paper's rules would do. A policy may do otherwise, but not pass a mask.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, ClassVar

from ..pipeline.context import Context, Work, together
from ..pipeline.definition import Pipeline
from ..pipeline.final_answer import FinalAnswer, bullets, check_answer
from ..pipeline.gate import Fields, Parsed
from ..pipeline.workflow import PipelineWorkflow
from .blackboard import LENSES, Blackboard, claim_line, schemas, shown

MAX_PROPOSERS = 5
_COUNTS = tuple(f"{count} proposers" for count in range(1, MAX_PROPOSERS + 1))
_ROLES = ("assess", "fast", "intuition", "plan", *LENSES, "synthesise")
_AUDIT_ROLES = ("skeptic", "respond", "research", "judge", "revise", "polish")
_UNSTATED = 50  # the confidence of a pool's answer


class Maven(Pipeline):
    ROLES: ClassVar = {
        "router": ("assess",),
        "fast": ("fast",),
        "proposer": ("intuition", *LENSES),
        "planner": ("plan",),
        "synthesiser": ("synthesise", "revise", "polish"),
        "skeptic": ("skeptic",),
        "responder": ("respond",),
        "researcher": ("research",),
        "judge": ("judge",),
    }
    STYLES = ("rules", "single", "static")
    ACTIONS: ClassVar[tuple[str, ...]] = ("fast", "full", *_COUNTS, "accept", "audit", "revise", "replan")
    DECISIONS: ClassVar[tuple[str, ...]] = ("path", "intuitions", "lenses", "draft", "verdict", *_ROLES, *_AUDIT_ROLES)
    FACTS: ClassVar[tuple[str, ...]] = (
        *("assessed", "complexity", "answers", "agreement", "assurance", "draft assurance", "draft rank", "round"),
        *("supported", "refuted", "score", "ACCEPT", "REJECT", "REPLAN"),
    )

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.board, self.schemas = Blackboard(context.workflow.extractor), schemas(context.workflow)
        self.rounds = 0

    @classmethod
    def alternatives(cls, workflow: PipelineWorkflow) -> list[list[dict[str, Any]]]:
        return [
            [{"fast_complexity": complexity} for complexity in range(5)],
            [{"proposers": count} for count in (1, 3) if count <= workflow.settings["proposers"]],
            [{"lenses": count} for count in (1, 2, 3)],
            [{"max_rounds": count} for count in (1, 2, 3) if count <= workflow.settings["max_rounds"]],
        ]

    def run(self) -> Work[FinalAnswer | None]:
        board = self.board
        first = yield from self._route()
        for path in sorted(("fast", "full"), key=lambda path: path != first):  # the other, if the first gives no answer
            if path == "fast":
                self.stopped = "fast path"
                self._adopt("fast", (yield from self.context.delegate("fast", self._fast)))
            elif (
                self.workflow.style != "single"
                and not self.context.obstacle("intuition")
                and (yield from self._anchor())
            ):
                yield from self._deliberate()
            if board.draft:
                break
        else:
            self.stopped = "no valid answer"
            return None
        polished = board.by("polish")  # a polish rewords the reasoning, and cannot change the answer
        reasoning = (polished[-1] if polished else board.draft).message["reasoning"]
        doubts = ["Unresolved: the judge did not accept this answer."] * self.stopped.startswith("not accepted")
        return FinalAnswer(board.draft.agent, board.draft.message["answer"], reasoning, doubts)

    def trail(self) -> Iterator[str]:
        yield from self.board.trail()
        if self.board.knowledge:
            yield "knowledge cache:"
            yield from ("    " + " ".join(claim_line(claim).split()) for claim in self.board.knowledge.values())
        yield f"Stopped after {self.rounds} of {self.settings['max_rounds']} rounds: {self.stopped}."

    def _route(self) -> Work[str]:
        context, style = self.context, self.workflow.style
        context.reserve_for("fast")
        assessed = yield from self._say("assess", {}, rule="" if style == "rules" else None, optional=True)
        context.reserve_for()
        if assessed:
            context.facts |= {"assessed": 1, "complexity": assessed["complexity"] - 3}
        simple = style == "single" or (assessed and assessed["complexity"] <= self.settings["fast_complexity"])
        actions = {"fast": None, "full": context.obstacle("intuition")}
        return (yield from context.decide("path", actions, "fast" if simple else "full"))

    def _fast(self, agent: str) -> Work[Parsed | None]:
        if agent not in self.workflow.pools:
            return (yield from self._ask("fast", {}, agent))
        step = yield from self.context.run_pool(agent, self.context.question)
        if step is None or step.answer is None:
            return None
        reasoning = step.text[: self.settings["max_characters"]]
        return Parsed(step.agent, {"reasoning": reasoning, "answer": step.answer, "confidence": _UNSTATED})

    def _anchor(self) -> Work[bool]:
        """Phase I: quick answers, then a plan and its drafts. False if there is nothing to deliberate on."""
        most = self.settings["proposers"]
        actions = {name: None if count <= most else "proposer limit" for count, name in enumerate(_COUNTS, 1)}
        count = _COUNTS.index((yield from self.context.decide("intuitions", actions, _COUNTS[most - 1]))) + 1
        guesses = yield from together(self._draft("intuition", {"number": n + 1}) for n in range(count))
        for guess in guesses:
            self.board.write("intuition", guess)
        self._adopt(None, self.board.favourite([guess for guess in guesses if guess]))
        return (yield from self._compose("(none)")) and self.board.draft is not None

    def _compose(self, feedback: str) -> Work[bool]:
        """A plan, a draft through each lens, and their synthesis. False if the policy keeps the answer that it has."""
        context, board = self.context, self.board
        actions: dict[str, str | None] = dict.fromkeys(_COUNTS[: len(LENSES)], context.obstacle("general"))
        if not self.rounds or context.obstacle("general"):
            actions["accept"] = None
        action = yield from context.decide("lenses", actions, _COUNTS[self.settings["lenses"] - 1])
        if action == "accept":
            self.stopped = context.obstacle("general") or "the quick answers were accepted"
            return False
        guesses = bullets(map(shown, board.by("intuition")))
        values = {"intuitions": guesses, "knowledge": board.known(), "feedback": feedback}
        plan = yield from self._say("plan", values, optional=True)
        values["plan"] = bullets(plan["steps"] if plan else ())
        lenses = LENSES[: _COUNTS.index(action) + 1]
        written = yield from together(self._draft(lens, values) for lens in lenses)
        for lens, draft in zip(lenses, written, strict=True):
            board.write(lens, draft)
        drafts = [draft for draft in written if draft]
        self._adopt(None, board.favourite(drafts))
        if len(drafts) > 1:
            values["drafts"] = "\n\n".join(map(shown, drafts))
            self._adopt("synthesise", (yield from self._draft("synthesise", values, optional=True)))
        return True

    def _deliberate(self) -> Work[None]:
        """Phase II. A round is an audit with what its verdict leads to."""
        context = self.context
        self.stopped = "not audited"
        while True:
            limit = "round limit" if self.rounds >= self.settings["max_rounds"] else context.obstacle("judge")
            rule = "audit" if self.workflow.style == "rules" else "accept"
            if (yield from context.decide("draft", {"accept": None, "audit": limit}, rule)) == "accept":
                if self.rounds:
                    self.stopped = f"not accepted ({limit or 'the policy ended the audit'})"
                return
            self.rounds += 1
            ruling = yield from self._audit()
            verdict = ruling["verdict"] if ruling else "ACCEPT"
            feedback = ruling["feedback"] if ruling else "(none)"
            actions = {"accept": None, "revise": context.obstacle("revise"), "replan": context.obstacle("general")}
            rules = {"ACCEPT": ["accept"], "REJECT": ["revise"], "REPLAN": ["replan", "revise"]}[verdict]
            action = yield from context.decide("verdict", actions, *rules)
            values = {"draft": self._current(), "knowledge": self.board.known(), "feedback": feedback}
            if action == "accept":
                accepted = ruling is not None and verdict == "ACCEPT"
                self.stopped = "accepted" if accepted else f"not accepted ({verdict if ruling else 'no verdict'})"
                if accepted:
                    yield from self._say("polish", values, optional=True)
                return
            if action == "revise":
                self._adopt("revise", (yield from self._draft("revise", values)))
            else:
                yield from self._compose(feedback)

    def _audit(self) -> Work[Fields | None]:
        context, board = self.context, self.board
        context.facts |= dict.fromkeys(("score", "ACCEPT", "REJECT", "REPLAN"), 0) | {"round": self.rounds / 2}
        context.reserve_for("judge")
        doubts = yield from self._say("skeptic", {"draft": self._current()}, optional=True)
        values = {"draft": self._current(), "doubts": bullets((doubts or {}).values()), "knowledge": board.known()}
        defence = (yield from self._say("respond", values, optional=True)) if doubts else None
        values["defence"] = defence["defence"] if defence else "(none)"

        def research(agent: str) -> Work[Parsed | None]:
            """The only role that may look things up."""
            material = yield from context.look_up(agent, " ".join([context.question, *(doubts or {}).values()]))
            return (yield from self._ask("research", values | {"material": material or "(none)"}, agent))

        found = board.write("research", (yield from context.delegate("research", research, optional=True)))
        verdicts = [claim["verdict"] for claim in found["claims"]] if found else []
        context.facts |= {word: 2 * verdicts.count(word) / max(len(verdicts), 1) for word in ("supported", "refuted")}
        context.reserve_for()
        ruling = yield from self._say("judge", values | {"knowledge": board.known()})
        if ruling:
            context.facts |= {"score": ruling["score"] / 25 - 2, ruling["verdict"]: 1}
        return ruling

    def _ask(self, role: str, values: Mapping[str, object], agent: str) -> Work[Parsed | None]:
        schema = self.schemas[role]
        check = partial(check_answer, self.workflow) if "answer" in schema["properties"] else None
        return self.context.ask(role, agent, schema, {**values, "most": self.settings["max_items"]}, check)

    def _draft(self, role: str, values: Mapping[str, object], **picking: Any) -> Work[Parsed | None]:
        return self.context.delegate(role, partial(self._ask, role, values), **picking)

    def _say(self, role: str, values: Mapping[str, object], **picking: Any) -> Work[Fields | None]:
        return self.board.write(role, (yield from self._draft(role, values, **picking)))

    def _current(self) -> str:
        return shown(self.board.draft) if self.board.draft else "(none)"

    def _adopt(self, role: str | None, draft: Parsed | None) -> None:
        """Make a draft the best answer, and write it down if it has a role. Without one, the last answer stands."""
        if draft is None:
            return
        board = self.board
        board.draft = draft
        if role:
            board.write(role, draft)
        drafts = [said for _, said in board.entries if "answer" in said.message]
        answers, agents = list(map(board.answer_of, drafts)), self.workflow.roles["general"]
        self.context.facts |= {
            "answers": len(drafts) / 3,
            "agreement": 4 * answers.count(board.answer_of(draft)) / len(drafts) - 3,
            "assurance": sum(said.message["confidence"] for said in drafts) / len(drafts) / 25 - 2,
            "draft assurance": draft.message["confidence"] / 25 - 2,
            "draft rank": 2 * (agents.index(draft.agent) + 1) / len(agents) - 1 if draft.agent in agents else 0,
        }
