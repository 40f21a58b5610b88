"""An environment's recorded steps as rows, without making a call. A miss is left out, never invented."""

import json
import shlex
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import polars as pl

from puppeteer.graders.calls import DECLINED, MARKER
from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import Agent
from puppeteer.pool.backends import backend_terms
from puppeteer.pool.environment import Environment
from puppeteer.recording.branches import Branch
from puppeteer.recording.logged_steps import covered_tasks, output_price, place, priced, replayable
from puppeteer.recording.logged_tasks import fair_without_sample, logged_tasks, read_logs
from puppeteer.recording.outcomes import rows_read
from puppeteer.recording.steps import StepSource, logged_in
from puppeteer.recording.store import Store
from puppeteer.router import Question, Step
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import FIELDS, written
from puppeteer.tasks.groups import task_groups
from puppeteer.tasks.requests import read_requests
from puppeteer.tasks.tables import Table
from puppeteer.tasks.task import Task

T = TypeVar("T")
_CHUNK = 8192  # steps that are held as Python objects, which take several times the room

STEP_SCHEMA = pl.Schema(
    {
        "task": pl.Int32(),  # a row of `tasks`
        "agent": pl.Int32(),  # in the order of env.yaml
        "sample": pl.Int32(),  # in logs, among the agent's calls on the task; else among its calls on the same input
        "read": pl.List(pl.Int32),  # the rows of the steps that this one read, oldest first; they come earlier
        "text": pl.String(),
        "answer": pl.String(),
        "score": pl.Float64(),
        "cost": pl.Float64(),
        "verdict": pl.Float64(),  # a checker's, which has no answer and scores 0; null too if it could not be read
        "output_tokens": pl.Float64(),  # null if unknown
        # The cost of one output token. Null unless the step is one model call whose tokens its server counted.
        "output_price": pl.Float64(),
        "seconds": pl.Float64(),  # null if unknown
    }
)
# `words` is what the user wrote, by which copies are found.
_TASK_ROWS = pl.Schema(
    dict.fromkeys(["task_id", "question", "split", "group"], pl.String()) | {"covered": pl.Boolean, "words": pl.String}
)


class _Logged(NamedTuple):
    tasks: pl.DataFrame  # _TASK_ROWS
    steps: pl.DataFrame
    requests: dict[int, Question]


_NO_LOGS = _Logged(_TASK_ROWS.to_frame(), STEP_SCHEMA.to_frame(), {})


@dataclass(frozen=True)
class Recorded:
    # task_id, question, split, group (the row of the first task among its copies and those with its `group` value),
    # and covered (whether every step that can occur is recorded)
    tasks: pl.DataFrame
    steps: pl.DataFrame  # STEP_SCHEMA
    calls: tuple[int, ...]  # how often each agent may be called in an episode
    extractor: str | None
    given_by: tuple[str, ...] = ()  # agents whose answers the extractor cannot read from the reply, such as a tool's
    checkers: tuple[int, ...] = ()  # the agents that give verdicts
    # By row of `tasks`, each question that is more than a text. Its cell in `tasks` is its transcript.
    requests: Mapping[int, Question] = field(default_factory=dict)

    def questions(self, tasks: np.ndarray) -> list[str]:
        texts = self.tasks["question"].gather(tasks).to_list()
        return list(map(self.requests.get, tasks.tolist(), texts)) if self.requests else texts

    def needs(self, tasks: np.ndarray) -> set[str]:
        """All that any of these tasks needs of an agent."""
        return {need for task in self.requests.keys() & tasks.tolist() for need in self.requests[task].needs}


class NothingRecorded(PuppeteerError):
    """The environment has no call yet that training could use."""


def read_recorded(env: Environment) -> Recorded:
    if env.spec.pipeline:
        raise PuppeteerError(f"{env.name} is a {env.spec.pipeline.kind} pipeline, and this needs a pool")
    begun, command = env.recording_path.exists(), f"`puppeteer record {shlex.quote(f'env={env.folder}')}`"
    if not begun and not env.spec.outcomes:
        raise NothingRecorded(f"{env.folder} has no recording yet; run {command}")
    with Store(env.recording_path if begun else None) as store:
        store.check_origins(backend_terms(env).values())
        # Logged calls that need nothing added are read as whole columns. All other tasks are gone through step by step.
        logged, tasks = _imported(env, store.drawn()) if env.spec.outcomes else (_NO_LOGS, env.tasks())
        source = StepSource(env) if tasks or env.makes_calls else None
        steps, covered = _walked(source, tasks, store, logged) if source else (logged.steps, [])
    given_by = {*(env.spec.outcomes.given_by if env.spec.outcomes else ())}
    given_by |= {agent.name for agent in (source.agents.values() if source else ()) if agent.gives_answer}
    if env.spec.outcomes and steps.is_empty() and env.makes_calls:
        raise NothingRecorded(f"{env.folder} has no scored calls on a fair sample of its tasks yet; run {command}")
    return Recorded(
        _grouped(pl.concat([logged.tasks, _task_rows(tasks, covered)])),
        steps,
        _calls(env, steps),
        env.spec.outcomes.extractor if env.spec.outcomes else env.tasks_spec.extractor,
        tuple(name for name in env.spec.agents if name in given_by),
        tuple(index for index, agent in enumerate(env.spec.agents.values()) if agent.gives == "verdict"),
        logged.requests | _requests(enumerate((task.question for task in tasks), len(logged.tasks))),
    )


def task_table(tasks: Sequence[Task], covered: Sequence[bool] | None = None) -> pl.DataFrame:
    """The tasks of a `Recorded`. All are covered, unless `covered` says otherwise."""
    return _grouped(_task_rows(tasks, [True] * len(tasks) if covered is None else covered))


def _task_rows(tasks: Sequence[Task], covered: Sequence[bool]) -> pl.DataFrame:
    rows = [
        (task.task_id, task.question, task.split, task.group, whole, getattr(task.question, "user_text", task.question))
        for task, whole in zip(tasks, covered, strict=True)
    ]
    return pl.DataFrame(rows, _TASK_ROWS, orient="row")


def _grouped(tasks: pl.DataFrame) -> pl.DataFrame:
    return tasks.with_columns(task_groups(tasks["words"], tasks["group"])).drop("words")


def _imported(env: Environment, drawn: Sequence[str]) -> tuple[_Logged, Sequence[Task]]:
    """The calls that are replayed as they were logged, and the tasks that `record` has added to."""
    assert env.spec.outcomes
    logs = read_logs(env)
    sample = logged_tasks(env, logs, drawn) if drawn else []
    logs = fair_without_sample(env, logs).filter(~pl.col("task_id").is_in(drawn))
    tasks = logs.unique("task_id", keep="first", maintain_order=True)
    requests = _requests(read_requests(Table(env.spec.outcomes.path, tasks.with_row_index("row"))).items())
    transcripts = tasks["question"].clone().scatter(list(requests), list(map(str, requests.values())))
    tasks = tasks.select("task_id", transcripts, "split", "group", words="question")
    logs = logs.drop("question", "split", *FIELDS).join(
        tasks.with_row_index("task").select("task", "task_id"), on="task_id"
    )
    most = {name: agent.calls for name, agent in env.spec.agents.items() if agent.reads in ("task", "logged")}
    logs = priced(env, replayable(logs, most)).sort("task", "level", "agent_index", "sample")
    steps = logs.with_columns(
        agent="agent_index",
        sample=place(),
        read=rows_read(logs),
        text=_written(logs),
        output_tokens="completion_tokens",
    )
    steps = steps.select(STEP_SCHEMA.names()).cast(STEP_SCHEMA)
    needed = dict(zip(env.spec.agents, _most_calls(env, steps), strict=True))
    tasks = tasks.with_columns(covered=pl.col("task_id").is_in(covered_tasks(logs, needed).implode()))
    return _Logged(tasks.select(_TASK_ROWS.names()), steps, requests), sample


def _most_calls(env: Environment, steps: pl.DataFrame) -> list[int]:
    """An agent that cannot be called has at most as many calls as its logs have on one task."""
    logged = dict(steps.group_by("agent").agg(pl.col("sample").max() + 1).rows())
    agents = enumerate(env.spec.agents.items())
    return [
        logged.get(at, agent.calls) if name in env.spec.only_logged else agent.calls for at, (name, agent) in agents
    ]


def _calls(env: Environment, steps: pl.DataFrame) -> tuple[int, ...]:
    for at, (name, agent) in enumerate(env.spec.agents.items()):
        if name in env.spec.only_logged and at not in steps["agent"]:
            reason = ", or none whose drafts are by the agents listed here" if agent.reads == "logged" else ""
            raise NothingRecorded(
                f"{env.folder / 'env.yaml'}: the imported calls have none by the agent {name}{reason}, or none with a "
                "score on a fair sample of the tasks; import scores or gold answers for them, have `puppeteer record` "
                "add a judge's, or remove the agent"
            )
    return tuple(_most_calls(env, steps))


def _written(logs: pl.DataFrame) -> pl.Series:
    """Each reply with its tool calls, as a router in use reads it."""
    calling = logs.select("response", "tool_calls").with_row_index().drop_nulls("tool_calls")
    texts = [written(text or "", json.loads(calls)) for _, text, calls in calling.iter_rows()]
    return logs["response"].clone().scatter(calling["index"], texts) if texts else logs["response"]


def _walked(
    source: StepSource, tasks: Sequence[Task], store: Store, before: _Logged
) -> tuple[pl.DataFrame, list[bool]]:
    """The steps of `before` followed by those of the tasks, and whether each task has all of its own."""
    step_rows: list[tuple[Any, ...]] = []
    chunks, covered = [before.steps], list[bool]()
    row_of: dict[Branch, int] = {}

    def stored(replies: list[Reply], _: str, request: Request) -> Reply | None:
        if reply := store.get(request):
            replies.append(reply)
        return reply

    def take(task: Task, branch: Branch, read: Sequence[Step]) -> Step | None:
        replies = list[Reply]()
        step = replay(source.perform(task, branch, read), partial(stored, replies))
        score = replay(source.scoring(task, branch, step.answer), partial(stored, [])) if step else None
        if step is None or score is None:
            return None
        row_of[branch] = len(before.steps) + _CHUNK * (len(chunks) - 1) + len(step_rows)
        rows = [row_of[earlier] for earlier in branch.read]
        outcome = step.written, step.answer, score, step.cost, step.verdict, step.output_tokens
        logged = logged_in(task).get(branch)
        usage = (logged.output_price, step.seconds) if logged else _usage(source.agents[branch.agent], replies)
        step_rows.append((len(before.tasks) + len(covered), *branch[:2], rows, *outcome, *usage))
        if len(step_rows) == _CHUNK:
            chunks.append(pl.DataFrame(step_rows, STEP_SCHEMA, orient="row"))
            step_rows.clear()
        return step

    for task in tasks:
        covered.append(source.walk(task, take))
    return pl.concat([*chunks, pl.DataFrame(step_rows, STEP_SCHEMA, orient="row")], rechunk=True), covered


def _requests(questions: Iterable[tuple[int, str]]) -> dict[int, Question]:
    return {row: question for row, question in questions if isinstance(question, Question) and not question.is_plain}


def _usage(agent: Agent, replies: Sequence[Reply]) -> tuple[float | None, float | None]:
    """The price of a step's output tokens, and its latency."""
    one_call = replies and agent.spec.model and not agent.spec.all_tools
    counted = one_call and replies[0].completion_tokens and not replies[0].estimated
    seconds = [reply.seconds for reply in replies if reply.seconds is not None]
    timed = seconds and len(seconds) == len(replies)
    return output_price(agent.price) if counted else None, sum(seconds) if timed else None


def replay(calls: Generator[tuple[str, Request], Reply, T], find: Callable[[str, Request], Reply | None]) -> T | None:
    """The result of `Agent.perform` or `Grader.scoring`, or None if `find` lacks one of its calls."""
    try:
        call = next(calls)
        while reply := DECLINED if call[0] == MARKER else find(*call):
            call = calls.send(reply)
    except StopIteration as done:
        return done.value
    return None
