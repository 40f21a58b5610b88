"""VMAO's last phase: from the results of a plan to one answer, with its sources and what is unresolved."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from ..pipeline.context import Context, Work, together
from ..pipeline.final_answer import FinalAnswer, answer_field, check_answer, long_text, one_line
from ..pipeline.gate import listing, one_of, record
from .plan import Node, Plan, sources_behind


class _Part(NamedTuple):
    """A result, or a summary of some. Which they were is kept here, so attribution does not rest on a model."""

    ids: tuple[str, ...]
    tier: str
    text: str


def synthesise(context: Context, plan: Plan) -> Work[FinalAnswer | None]:
    answered = [node for node in plan.values() if node.attempts]
    if not answered:
        return None
    if len(plan) == 1 and answered[0].question == context.question:
        return _as_it_stands(context, plan, answered)
    parts = yield from _condensed(context, plan, [_Part((n.id,), n.agent_type, _result(n)) for n in answered])
    workflow, ids = context.workflow, [node.id for node in answered]
    schema = record(reasoning=long_text(workflow), answer=answer_field(workflow), cites=listing(one_of(ids), len(ids)))
    values, check = {"results": _shown(plan, parts)}, partial(check_answer, workflow)
    context.reserve_for()
    said = yield from context.delegate(
        "synthesise", lambda agent: context.ask("synthesise", agent, schema, values, check)
    )
    if said is None:
        return _as_it_stands(context, plan, answered)
    return FinalAnswer(
        said.agent, said.message["answer"], said.message["reasoning"], _notes(plan, said.message["cites"] or ids)
    )


def _condensed(context: Context, plan: Plan, parts: list[_Part]) -> Work[list[_Part]]:
    """Summarise by tier, and then across tiers, for as long as there is too much and summaries make it less."""
    settings, schema = context.workflow.settings, record(summary=long_text(context.workflow))

    def summarise(group: list[_Part]) -> Work[list[_Part]]:
        said = yield from context.consult("summarise", schema, {"results": _shown(plan, group)})
        return [_Part(sum((part.ids for part in group), ()), "", said.message["summary"])] if said else group

    while len(parts) >= settings["hierarchy_results"] or _size(parts) > settings["hierarchy_characters"]:
        groups, fewer = list(_groups(parts, settings["hierarchy_characters"])), []
        for start in range(0, len(groups), settings["parallel"]):
            for summary in (yield from together(map(summarise, groups[start : start + settings["parallel"]]))):
                fewer += summary
        if len(fewer) == len(parts):
            return fewer
        parts = fewer
    return parts


def _groups(parts: Sequence[_Part], most: int) -> Iterator[list[_Part]]:
    for tier in dict.fromkeys(part.tier for part in parts):
        group: list[_Part] = []
        for part in (part for part in parts if part.tier == tier):
            if group and _size([*group, part]) > most:
                yield group
                group = []
            group.append(part)
        yield group


def _size(parts: Sequence[_Part]) -> int:
    return sum(len(part.text) for part in parts)


def _result(node: Node) -> str:
    return f"{node.question}\n{node.answer}" + ("\n(unresolved)" if node.unresolved else "")


def _shown(plan: Plan, parts: Sequence[_Part]) -> str:
    def shown(part: _Part) -> str:
        sources = sources_behind(plan, part.ids)
        return f"[{', '.join(part.ids)}] {part.text}" + (f"\nSources: {', '.join(sources)}" if sources else "")

    return "\n\n".join(map(shown, parts))


def _as_it_stands(context: Context, plan: Plan, answered: Sequence[Node]) -> FinalAnswer:
    """The best answer without a synthesiser: all results for free text, or else the last that nothing builds on."""
    needed = {name for node in answered for name in node.dependencies}
    last = [node for node in answered if node.id not in needed][-1]
    notes = _notes(plan, [node.id for node in answered])
    if context.workflow.extractor != "text":
        return FinalAnswer(last.attempts[-1].agent, last.merged or last.attempts[-1].answer, "", notes)
    results = last.answer if len(plan) == 1 else "\n\n".join(f"[{node.id}] {_result(node)}" for node in answered)
    return FinalAnswer(last.attempts[-1].agent, results, "", notes)


def _notes(plan: Plan, cited: Sequence[str]) -> list[str]:
    sources = {name: sources_behind(plan, [name]) for name in cited}
    notes = [f"Sources of [{name}]: {', '.join(labels)}" for name, labels in sources.items() if labels]
    notes += [f"Unresolved: {node.question}" for node in plan.values() if node.unresolved]
    return list(map(one_line, notes))
