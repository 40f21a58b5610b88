"""Which steps a task's episodes can hold. `record` pays for these, and replay looks them up.

This is the pool workflow's masks seen from the other side: a test walks the masks and finds no step missing here.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from puppeteer.pool.spec import AgentSpec, WorkflowSpec
from puppeteer.router import Step
from puppeteer.router.errors import PuppeteerError

MOST_STEPS = 20_000  # of one task, that `record` and `check` take on


class Branch(NamedTuple):
    """A step, named by all that its reply depends on."""

    agent: int
    sample: int = 0
    read: tuple["Branch", ...] = ()

    @property
    def level(self) -> int:
        """The length of the chain of readers that ends here."""
        return 1 + max(step.level for step in self.read) if self.read else 0

    def steps_read(self, known: Mapping["Branch", Step | None]) -> list[Step]:
        return [step for earlier in self.read if (step := known[earlier])]


def open_branches(
    agents: Sequence[AgentSpec],
    workflow: WorkflowSpec,
    known: Mapping[Branch, Step | None],
    logged: Collection[Branch] = (),
) -> list[Branch]:
    """The steps that can follow from the `known` ones and are not among them. None marks a step with no reply.

    An agent with `reads: logged` has only those of its steps that are in `logged`.
    """
    as_logged = (one for one in logged if agents[one.agent].reads == "logged" and all(map(known.get, one.read)))
    return [
        branch for branch in dict.fromkeys([*_reachable(agents, workflow, known), *as_logged]) if branch not in known
    ]


def _reachable(
    agents: Sequence[AgentSpec], workflow: WorkflowSpec, known: Mapping[Branch, Step | None]
) -> Iterator[Branch]:
    yield from (Branch(a, n) for a, agent in enumerate(agents) if agent.reads == "task" for n in range(agent.calls))
    answered = [branch for branch, step in known.items() if step and step.answer]
    drafts = [branch for branch in answered if branch.level < workflow.depth]
    for a, agent in enumerate(agents):
        if agent.reads == "logged":
            continue
        if agent.gives == "verdict":  # at any depth, since a verdict is no draft and starts no further chain
            yield from (Branch(a, 0, (draft,)) for draft in answered)
        elif agent.reads == "latest":
            yield from (Branch(a, 0, (draft,)) for draft in drafts if _calls_in_chain(draft, a) < agent.calls)
    if any(agent.reads == "steps" for agent in agents):
        yield from _sequels(agents, workflow, known, ())


def walk(
    agents: Sequence[AgentSpec],
    workflow: WorkflowSpec,
    take: Callable[[Branch, Sequence[Step]], Step | None],
    logged: Collection[Branch] = (),
) -> dict[Branch, Step | None]:
    """Every step of one task, each after those that it reads. `take` makes a step from those, or finds it."""
    known: dict[Branch, Step | None] = {}
    while branches := open_branches(agents, workflow, known, logged):
        for branch in branches:
            known[branch] = take(branch, branch.steps_read(known))
    return known


def count_steps(agents: Sequence[AgentSpec], workflow: WorkflowSpec) -> int:
    """The most steps that one task can have. More than MOST_STEPS are refused, without counting them all."""
    known: dict[Branch, Step | None] = {}
    while True:
        before, answered = len(known), dict(known)
        for branch in _reachable(agents, workflow, answered):
            known[branch] = Step("", "", "an answer" if agents[branch.agent].gives == "answer" else None, 0)
            if len(known) > MOST_STEPS:
                raise PuppeteerError(
                    f"at workflow.depth {workflow.depth}, these agents can take more than {MOST_STEPS:,} different "
                    "steps on each task, which is too many to record; lower workflow.depth or workflow.last_k, "
                    "or have fewer agents with `reads: steps`"
                )
        if len(known) == before:
            return before


def _calls_in_chain(branch: Branch, agent: int) -> int:
    return (branch.agent == agent) + max((_calls_in_chain(step, agent) for step in branch.read), default=0)


def _sequels(
    agents: Sequence[AgentSpec], workflow: WorkflowSpec, known: Mapping[Branch, Step | None], past: tuple[Branch, ...]
) -> Iterator[Branch]:
    """Every step that can follow `past`, and so on while an agent that reads the steps could still be called."""
    recent = past[-workflow.last_k :]
    drafts = [branch for branch in recent if (step := known[branch]) and step.answer]
    for a, agent in enumerate(agents):
        made = sum(branch.agent == a for branch in past)
        if made >= agent.calls or agent.reads == "logged":
            continue
        if agent.reads == "task":
            branches = [Branch(a, made)]
        elif agent.gives == "verdict":
            answered = (branch for branch in past if (step := known[branch]) and step.answer)
            branches = [check for draft in answered if (check := Branch(a, 0, (draft,))) not in past]
        elif agent.reads == "steps":
            branches = [Branch(a, 0, recent)] if past else []
        else:
            branches = [Branch(a, 0, (draft,)) for draft in drafts[-1:] if draft.level < workflow.depth]
        for branch in branches:
            yield branch
            if known.get(branch) and len(past) < min(workflow.depth, workflow.max_steps - 1):
                yield from _sequels(agents, workflow, known, (*past, branch))
