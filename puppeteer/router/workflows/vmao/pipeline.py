"""VMAO (arXiv 2603.11445): plan, execute, verify, replan and synthesise.

Each decision names what the paper's rules would do. A policy may do otherwise, but not pass a mask.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, ClassVar

from ..pipeline.context import Context, Work, together
from ..pipeline.definition import Pipeline
from ..pipeline.final_answer import FinalAnswer, answer_field, bullets, check_answer, long_text
from ..pipeline.gate import PERCENT, Schema, listing, one_of, record
from ..pipeline.workflow import PipelineWorkflow
from .features import FACTS, facts_of, report_plan
from .plan import TIERS, Attempt, Node, Plan, batches, check_plan, passages_of, plan_schema, trail, verdict_schema
from .synthesis import synthesise

_OTHERS = 300  # characters of each other result that a verifier sees, to find contradictions


class Vmao(Pipeline):
    ROLES: ClassVar = {
        "planner": ("plan",),
        **{tier: (tier,) for tier in TIERS},
        "verifier": ("verify",),
        "replanner": ("extend", "merge"),
        "synthesiser": ("summarise", "synthesise"),
    }
    STYLES = ("rules", "single", "static")
    ACTIONS: ClassVar[tuple[str, ...]] = (
        "plan",
        "direct",
        "chain",
        "synthesise",
        "retry",
        "extend",
        "retry and extend",
    )
    DECISIONS: ClassVar[tuple[str, ...]] = (
        "start",
        "plan",
        *TIERS,
        "merge",
        "verify",
        "review",
        "extend",
        "summarise",
        "synthesise",
    )
    FACTS: ClassVar[tuple[str, ...]] = ("iteration", "gain", *FACTS)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.plan: Plan = {}
        self.iterations = 0
        self._verdict = verdict_schema(self.workflow)

    @classmethod
    def alternatives(cls, workflow: PipelineWorkflow) -> list[list[dict[str, Any]]]:
        pairs = ((0.5, 0.5), (0.65, 0.65), (0.8, 0.75), (0.9, 0.9), (1.0, 1.0))
        return [
            [{"verifier_below_strongest": rank} for rank in range(len(workflow.roles["verify"]))],
            [{"coverage": coverage, "confidence": confidence} for coverage, confidence in pairs],
            [{"max_iterations": count} for count in (1, 2, 3) if count <= workflow.settings["max_iterations"]],
            [{"least_gain": gain} for gain in (0.0, 0.05, 0.15)],
        ]

    def run(self) -> Work[FinalAnswer | None]:
        yield from self._begin()
        due, before = list(self.plan.values()), -math.inf
        while due:
            self.iterations += 1
            self.context.facts["iteration"] = self.iterations - 1
            changed = []
            for batch in batches(self.plan, due, self.settings["parallel"]):
                report_plan(self.context, self.plan)
                changed += yield from together(map(self._execute, batch))
            report_plan(self.context, self.plan)
            for start in range(0, len(changed), self.settings["parallel"]):
                yield from together(map(self._verify, filter(None, changed[start : start + self.settings["parallel"]])))
            coverage, confidence = report_plan(self.context, self.plan)
            due = yield from self._review(coverage, confidence, coverage - before)
            before = coverage
        return (yield from synthesise(self.context, self.plan))

    def trail(self) -> Iterator[str]:
        yield from trail(self.plan)
        yield f"Stopped after iteration {self.iterations}: {self.stopped}."

    def _begin(self) -> Work[None]:
        """A plan that stays invalid leaves the question itself as the only node."""
        context, question = self.context, self.context.question
        context.reserve_for("gathering", "synthesise")
        actions = {"direct": None, "plan": context.obstacle("plan"), "chain": context.obstacle("analysis")}
        rule = {"rules": "plan", "single": "direct", "static": "chain"}[self.workflow.style]
        start = yield from context.decide("start", actions, rule)
        if start == "plan":
            yield from self._add_nodes("plan", {})
        elif start == "chain":
            self.plan = {tier: Node(tier, question, tier, TIERS[:index]) for index, tier in enumerate(TIERS[:2])}
        context.reserve_for(*["synthesise"] * bool(self.plan))
        self.plan = self.plan or {"question": Node("question", question, "gathering")}

    def _add_nodes(self, role: str, values: dict[str, object]) -> Work[list[Node]]:
        room = self.settings["max_nodes"] - len(self.plan)
        schema, check = plan_schema(self.workflow, room), partial(check_plan, self.plan)
        ask = partial(self.context.ask, role, schema=schema, values=values | {"most": room}, check=check)
        said = yield from self.context.delegate(role, ask)
        nodes = [Node(**fields) for fields in said.message["sub_questions"]] if said else []
        self.plan.update((node.id, node) for node in nodes)
        return nodes

    def _execute(self, node: Node) -> Work[Node | None]:
        """The node, if it has a new attempt. One that has an answer already may be left as it is."""
        agents = self.workflow.roles[node.agent_type]
        rule: str | None = ""
        if node.attempts:
            rank = agents.index(node.attempts[-1].agent)
            following = {"retry": agents[rank:], "escalate": agents[rank + 1 :]}.get(node.advice or "", ())
            rule = following[0] if following else None
        attempt = yield from self.context.delegate(
            node.agent_type,
            partial(self._attempt, node),
            rule=rule,
            optional=bool(node.attempts),
            facts=facts_of(node, self.plan, self.workflow),
        )
        if attempt is None:
            return None
        node.attempts.append(attempt)
        node.merged = None
        if len(node.attempts) > 1:
            values = {"sub_question": node.question, "attempts": node.answer}
            schema = record(answer=self._answer_field(node))
            said = yield from self.context.consult(
                "merge", schema, values, optional=True, facts=facts_of(node, self.plan, self.workflow)
            )
            node.merged = said.message["answer"] if said else None
        return node

    def _attempt(self, node: Node, agent: str) -> Work[Attempt | None]:
        context, seats = self.context, self.workflow.info
        given = [self.plan[name] for name in node.dependencies if node.context_from_deps and self.plan[name].attempts]
        background = "".join(f"{other.question}\n{other.answer}\n\n" for other in given)
        if agent in context.workflow.pools:
            step = yield from context.run_pool(agent, background + node.question)
            return Attempt(agent, seats[step.agent].model, step.answer) if step and step.answer else None
        query = " ".join([node.question, *(other.answer[:_OTHERS] for other in given), *node.gaps])
        material = yield from context.look_up(agent, query)
        passages = passages_of(material, seats[agent].tool)
        cites = {"sources": listing(one_of(list(passages)), len(passages))} if passages else {}
        schema = record(answer=self._answer_field(node), confidence=PERCENT, **cites)
        values = {
            "context": background,
            "material": material or "(none)",
            "sub_question": node.question,
            "criteria": node.verification_criteria,
            "gaps": bullets(node.gaps),
        }
        check = partial(check_answer, self.workflow) if node.question == context.question else None
        said = yield from context.ask(node.agent_type, agent, schema, values, check)
        if said is None:
            return None
        cited = {label: passages[label] for label in said.message.get("sources", ())}
        return Attempt(agent, seats[agent].model, said.message["answer"], said.message["confidence"], cited)

    def _answer_field(self, node: Node) -> Schema:
        return answer_field(self.workflow) if node.question == self.context.question else long_text(self.workflow)

    def _verify(self, node: Node) -> Work[None]:
        verifiers, seats = self.workflow.roles["verify"], self.workflow.info
        own = [name for name in verifiers if seats[name].model == node.attempts[-1].model]
        others = (other for other in self.plan.values() if other is not node and other.attempts)
        values = {
            "sub_question": node.question,
            "criteria": node.verification_criteria,
            "answer": node.answer,
            "evidence": "\n".join(node.sources.values()) or "(none)",
            "others": bullets(f"{other.question} {other.answer[:_OTHERS]}" for other in others),
        }
        said = yield from self.context.consult(
            "verify",
            self._verdict,
            values,
            rule=self.context.default_agent("verify", "verifier_below_strongest")
            if self.workflow.style == "rules"
            else None,
            optional=True,
            facts=facts_of(node, self.plan, self.workflow),
            excluded=dict.fromkeys(own, "the executor's model") if self.settings["independent"] else None,
        )
        if said:
            node.verdicts.append((len(node.attempts), said))

    def _review(self, coverage: float, confidence: float, gain: float) -> Work[list[Node]]:
        """The nodes of the next iteration; none to synthesise."""
        context, settings, nodes = self.context, self.settings, list(self.plan.values())
        context.facts["gain"] = 2 * gain if self.iterations > 1 else 0
        doubtful = [node for node in nodes if node.advice != "accept" and not context.obstacle(node.agent_type)]
        gaps = [gap for node in nodes for gap in node.gaps]
        limit = "iteration limit" if self.iterations >= settings["max_iterations"] else None
        limit = limit or (context.obstacle("gathering") and context.obstacle("analysis"))
        no_retry = limit or (None if doubtful else "nothing to retry")
        no_room = limit or ("node limit" if len(nodes) >= settings["max_nodes"] else context.obstacle("extend"))
        actions = {"synthesise": None, "retry": no_retry, "extend": no_room, "retry and extend": no_retry or no_room}

        met = self._condition_met(coverage, confidence, gain) or limit
        wanted = ["retry"] * any(map(self._rules_retry, doubtful)) + ["extend"] * bool(gaps)
        rule = [] if met or not wanted or self.workflow.style != "rules" else [" and ".join(wanted), *wanted]
        action = yield from context.decide("review", actions, *rule, "synthesise")
        due = doubtful if "retry" in action else []
        if "extend" in action:
            context.reserve_for("synthesise")
            asked = bullets(f"{node.id}: {node.question}" for node in nodes)
            due = due + (yield from self._add_nodes("extend", {"plan": asked, "gaps": bullets(gaps)}))
        self.stopped = met or ("the policy's choice" if rule and action == "synthesise" else "nothing more to do")
        return due

    def _rules_retry(self, node: Node) -> bool:
        strongest = bool(node.attempts) and node.attempts[-1].agent == self.workflow.roles[node.agent_type][-1]
        return node.advice == "retry" or (node.advice == "escalate" and not strongest)

    def _condition_met(self, coverage: float, confidence: float, gain: float) -> str | None:
        settings, margin = self.settings, 1e-9  # a mean of percentages may miss its threshold by a rounding error
        if coverage + margin >= settings["coverage"]:
            return "enough coverage"
        if confidence + margin >= settings["confidence"] and coverage + margin >= settings["confident_coverage"]:
            return "high confidence"
        return "diminishing returns" if gain + margin < settings["least_gain"] else None
