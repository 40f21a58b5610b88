"""How a pool's steps and their scores come about. Recording, estimating and replaying all go this way.

What imported logs hold is taken from them, and makes no call. Like `Agent.perform`, nothing here does any I/O.
"""

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from functools import partial

from puppeteer.graders import load_grader
from puppeteer.graders.calls import Scoring
from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import load_agents
from puppeteer.pool.environment import Environment
from puppeteer.recording.branches import Branch, open_branches, walk
from puppeteer.recording.logged_tasks import LoggedStep, LoggedTask, tasks_to_draw
from puppeteer.router import Step
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.task import Task, pilot_of


def tasks_to_record(env: Environment, limit: int | None) -> Sequence[Task]:
    return tasks_to_draw(env, limit) if env.spec.outcomes else pilot_of(env.tasks(), limit)


def logged_in(task: Task) -> Mapping[Branch, LoggedStep]:
    return task.logged if isinstance(task, LoggedTask) else {}


class StepSource:
    def __init__(self, env: Environment) -> None:
        names, self._workflow = list(env.spec.agents), env.spec.workflow
        self.specs, self.grader = list(env.spec.agents.values()), env.grader()
        callable_part = env.with_agents(set(names) - set(env.spec.only_logged))
        self.agents = {names.index(agent.name): agent for agent in load_agents(callable_part)}  # by place in env.yaml
        by_gold = env.spec.outcomes and env.spec.outcomes.gold_grader
        self._by_gold = load_grader(TasksSpec(path="", grader=by_gold), env.folder, {}) if by_gold else None

    def open_branches(self, task: Task, known: Mapping[Branch, Step | None]) -> list[Branch]:
        return open_branches(self.specs, self._workflow, known, logged_in(task))

    def walk(self, task: Task, take: Callable[[Task, Branch, Sequence[Step]], Step | None]) -> bool:
        """Go through every step of the task. False if `take` could not make one."""
        known = walk(self.specs, self._workflow, partial(take, task), logged_in(task))
        return all(known.values()) and getattr(task, "whole", True)

    def perform(
        self, task: Task, branch: Branch, read: Sequence[Step]
    ) -> Generator[tuple[str, Request], Reply, Step | None]:
        """None for a step that was not logged, of an agent that cannot be called."""
        if logged := logged_in(task).get(branch):
            return logged.step
        agent = self.agents.get(branch.agent)
        return (yield from agent.perform(task.question, read, branch.sample)) if agent else None

    def scoring(self, task: Task, branch: Branch, answer: str | None) -> Scoring:
        """In logs, a call's own score comes first, then that of the same answer, then the gold answer, then a judge."""
        grader = self.grader
        if isinstance(task, LoggedTask) and answer is not None:
            own = task.logged[branch].score if branch in task.logged else None
            if (score := task.scores.get(answer) if own is None else own) is not None:
                return score
            if task.graded and self._by_gold:
                grader = self._by_gold
            elif grader.name != "judge":
                return None
        return (yield from grader.scoring(task, answer))

    def audits(self, task: Task) -> Iterator[tuple[float, Scoring]]:
        """Scores that the logs hold, each with the judge's scoring of the same answer."""
        if isinstance(task, LoggedTask) and task.audited:
            yield from ((score, self.grader.scoring(task, answer)) for answer, score in task.scores.items())
