"""VMAO's memory: a DAG of sub-questions, with every attempt at each and the verifier's verdicts."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from ..pipeline.final_answer import one_line, short_text
from ..pipeline.gate import FLAG, PERCENT, Fields, Invalid, Parsed, Schema, listing, one_of, record, scale, text
from ..pipeline.workflow import PipelineWorkflow

TIERS = ("gathering", "analysis", "output")
_LABEL = re.compile(r"\[([^\[\]\n]{1,200})\] ")
_MOST_SOURCES = 32


@dataclass(frozen=True)
class Attempt:
    agent: str
    model: str
    answer: str
    confidence: int | None = None  # the agent's own, in percent
    sources: dict[str, str] = field(default_factory=dict)  # the passages that it cites, by label


@dataclass
class Node:
    id: str
    question: str
    agent_type: str
    dependencies: Sequence[str] = ()
    priority: int = 5
    context_from_deps: bool = True
    verification_criteria: str = "It answers the question in full, and correctly."
    attempts: list[Attempt] = field(default_factory=list)  # only ever added to
    merged: str | None = None  # all attempts as one text
    verdicts: list[tuple[int, Parsed]] = field(default_factory=list)  # each with the number of attempts that it judged

    @property
    def answer(self) -> str:
        if self.merged or len(self.attempts) == 1:
            return self.merged or self.attempts[0].answer
        return "\n".join(f"Attempt {number}: {one.answer}" for number, one in enumerate(self.attempts, 1))

    @property
    def verdict(self) -> Fields | None:
        """On the answer as it stands."""
        return self.verdicts[-1][1].message if self.verdicts and self.verdicts[-1][0] == len(self.attempts) else None

    @property
    def advice(self) -> str | None:
        """accept, retry or escalate; None for an answer that was not verified."""
        return "retry" if not self.attempts else verdict["recommendation"] if (verdict := self.verdict) else None

    @property
    def gaps(self) -> list[str]:
        return [*verdict["missing_aspects"], *verdict["contradictions"]] if (verdict := self.verdict) else []

    @property
    def unresolved(self) -> bool:
        return not self.attempts or self.advice == "escalate"

    @property
    def sources(self) -> dict[str, str]:
        return {label: passage for attempt in self.attempts for label, passage in attempt.sources.items()}


Plan = dict[str, Node]


def plan_schema(workflow: PipelineWorkflow, most: int) -> Schema:
    name = text(24)
    node = record(
        id=name,
        question=short_text(workflow),
        agent_type=one_of(TIERS),
        dependencies=listing(name, workflow.settings["max_nodes"]),
        priority=scale(1, 10),
        context_from_deps=FLAG,
        verification_criteria=short_text(workflow),
    )
    return record(sub_questions=listing(node, most, least=1))


def verdict_schema(workflow: PipelineWorkflow) -> Schema:
    notes = listing(short_text(workflow), workflow.settings["max_items"])
    return record(
        status=one_of(("complete", "partial", "incomplete")),
        coverage=PERCENT,
        confidence=PERCENT,
        missing_aspects=notes,
        contradictions=notes,
        recommendation=one_of(("accept", "retry", "escalate")),
    )


def check_plan(plan: Plan, message: Fields) -> None:
    """That the new sub-questions and the plan so far make a DAG."""
    graph = {node.id: node.dependencies for node in plan.values()}
    for new in message["sub_questions"]:
        if new["id"] in graph:
            raise Invalid(f"the id {new['id']} is used twice")
        graph[new["id"]] = new["dependencies"]
    for name, needed in graph.items():
        if unknown := [other for other in needed if other not in graph]:
            raise Invalid(f"{name} depends on {unknown[0]}, which is the id of no sub-question")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as cycle:
        raise Invalid(f"the dependencies form a cycle: {' → '.join(cycle.args[1])}") from None


def batches(plan: Plan, due: Sequence[Node], width: int) -> Iterator[list[Node]]:
    """The `due` nodes, each after all that it depends on, and the highest priority first among those that are ready."""
    order = TopologicalSorter({node.id: node.dependencies for node in plan.values()})
    order.prepare()
    place = {node.id: index for index, node in enumerate(due)}
    ready: list[str] = []
    while order.is_active():
        found = order.get_ready()
        ready += [name for name in found if name in place]
        if done := [name for name in found if name not in place]:
            order.done(*done)
            continue
        ready.sort(key=lambda name: (-plan[name].priority, place[name]))
        batch, ready = ready[:width], ready[width:]
        yield [plan[name] for name in batch]
        order.done(*batch)


def passages_of(material: str, tool: str) -> dict[str, str]:
    """A tool's output by source. A paragraph that starts with `[label] ` names its own; others are the tool's."""
    found: dict[str, list[str]] = {}
    for passage in filter(str.strip, material.split("\n\n")):
        label = named[1] if (named := _LABEL.match(passage)) else tool
        if label in found or len(found) < _MOST_SOURCES:
            found.setdefault(label, []).append(passage.rstrip())
    return {label: "\n".join(passages).lstrip() for label, passages in found.items()}


def sources_behind(plan: Plan, names: Iterable[str]) -> list[str]:
    """Of these nodes, and of those whose answers they were given."""
    reached = list(dict.fromkeys(names))
    for name in reached:
        if plan[name].context_from_deps:
            reached += [other for other in dict.fromkeys(plan[name].dependencies) if other not in reached]
    return list(dict.fromkeys(label for name in reached for label in plan[name].sources))


def trail(plan: Plan) -> Iterator[str]:
    for node in plan.values():
        after = f", after {', '.join(node.dependencies)}" if node.dependencies else ""
        yield one_line(f"[{node.id}] {node.question} ({node.agent_type}, priority {node.priority}{after})")
        for number, attempt in enumerate(node.attempts, 1):
            cited = f" (sources: {', '.join(attempt.sources)})" if attempt.sources else ""
            yield "    " + one_line(f"{attempt.agent}: {attempt.answer}{cited}")
            for agent, verdict in (said for judged, said in node.verdicts if judged == number):
                notes = [f"missing: {gap}" for gap in verdict["missing_aspects"]]
                notes += [f"contradiction: {gap}" for gap in verdict["contradictions"]]
                figures = f"{verdict['status']}, coverage {verdict['coverage']}%, confidence {verdict['confidence']}%"
                yield "    " + one_line(
                    "; ".join([f"verified by {agent}: {figures}, {verdict['recommendation']}", *notes])
                )
        if node.merged:
            yield f"    merged: {one_line(node.merged)}"
        if node.unresolved or not node.verdict:
            yield "    unresolved" if node.unresolved else "    not verified"
