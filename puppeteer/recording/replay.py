"""An environment's recorded steps as rows, without making a call. A miss is left out, never invented."""

import json
import shlex
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np
import polars as pl

from puppeteer.graders.calls import DECLINED, MARKER
from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import Agent, load_agents
from puppeteer.pool.backends import backend_terms
from puppeteer.pool.environment import Environment
from puppeteer.recording.branches import Branch, walk
from puppeteer.recording.logged_steps import covered_tasks, output_price, place, priced, replayable
from puppeteer.recording.outcomes import read_outcomes, rows_read
from puppeteer.recording.store import Store
from puppeteer.router import Question, Step
from puppeteer.router.answers.agreement import respelled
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


def read_recorded(env: Environment) -> Recorded:
    if env.spec.pipeline:
        raise PuppeteerError(f"{env.name} is a {env.spec.pipeline.kind} pipeline, and this needs a pool")
    return _from_logs(env) if env.spec.outcomes else _from_store(env)


def task_table(tasks: Sequence[Task], covered: Sequence[bool] | None = None) -> pl.DataFrame:
    """The tasks of a `Recorded`. All are covered, unless `covered` says otherwise."""
    schema = dict.fromkeys(["task_id", "question", "split", "group"], pl.String)
    table = pl.DataFrame(
        [(task.task_id, task.question, task.split, task.group) for task in tasks], schema, orient="row"
    )
    whole = pl.Series("covered", [True] * len(tasks) if covered is None else covered, pl.Boolean)
    words = pl.Series([getattr(task.question, "user_text", task.question) for task in tasks], dtype=pl.String)
    return table.with_columns(task_groups(words, table["group"]), whole)


def _from_logs(env: Environment) -> Recorded:
    assert env.spec.outcomes
    logs = read_outcomes(env.folder / env.spec.outcomes.path)
    tasks = logs.unique("task_id", keep="first", maintain_order=True)
    requests = _requests(read_requests(Table(env.spec.outcomes.path, tasks.with_row_index("row"))).items())
    transcripts = tasks["question"].clone().scatter(list(requests), list(map(str, requests.values())))
    tasks = tasks.select("task_id", transcripts, "split", task_groups(tasks["question"], tasks["group"]))
    logs = logs.drop("question", "split", *FIELDS).join(
        tasks.with_row_index("task").select("task", "task_id"), on="task_id"
    )
    spellings = {text: respelled(env.spec.outcomes.extractor, text) for text in logs["answer"].drop_nulls().unique()}
    logs = logs.with_columns(pl.col("answer").replace(spellings))  # an earlier import may have stored 18.0
    most = {name: agent.calls for name, agent in env.spec.agents.items()}
    logs = priced(env, replayable(logs, most)).sort("task", "level", "agent_index", "sample")
    steps = logs.with_columns(
        agent="agent_index",
        sample=place(),
        read=rows_read(logs),
        text=_written(logs),
        output_tokens="completion_tokens",
    )
    calls = dict(logs.group_by("agent", "task").len().group_by("agent").agg(pl.col("len").max()).rows())
    return Recorded(
        tasks.with_columns(covered=pl.col("task_id").is_in(covered_tasks(logs, calls).implode())),
        steps.select(STEP_SCHEMA.names()).cast(STEP_SCHEMA),
        tuple(calls[name] for name in most),
        env.spec.outcomes.extractor,
        tuple(name for name in most if name in env.spec.outcomes.given_by),
        _checkers(env),
        requests,
    )


def _written(logs: pl.DataFrame) -> pl.Series:
    """Each reply with its tool calls, as a router in use reads it."""
    calling = logs.select("response", "tool_calls").with_row_index().drop_nulls("tool_calls")
    texts = [written(text or "", json.loads(calls)) for _, text, calls in calling.iter_rows()]
    return logs["response"].clone().scatter(calling["index"], texts) if texts else logs["response"]


def _from_store(env: Environment) -> Recorded:
    if not env.recording_path.exists():
        argument = shlex.quote(f"env={env.folder}")
        raise PuppeteerError(f"{env.folder} has no recording yet; run `puppeteer record {argument}`")
    agents, grader = load_agents(env), env.grader()
    tasks, covered = env.tasks(), list[bool]()
    step_rows: list[tuple[Any, ...]] = []
    chunks = [pl.DataFrame(schema=STEP_SCHEMA)]
    row_of: dict[Branch, int] = {}

    def stored(replies: list[Reply], _: str, request: Request) -> Reply | None:
        if reply := store.get(request):
            replies.append(reply)
        return reply

    def take(task: Task, branch: Branch, read: Sequence[Step]) -> Step | None:
        agent, replies = agents[branch.agent], list[Reply]()
        step = replay(agent.perform(task.question, read, branch.sample), partial(stored, replies))
        score = replay(grader.scoring(task, step.answer), partial(stored, [])) if step else None
        if step is None or score is None:
            return None
        row_of[branch] = _CHUNK * (len(chunks) - 1) + len(step_rows)
        rows = [row_of[earlier] for earlier in branch.read]
        outcome = step.written, step.answer, score, step.cost, step.verdict, step.output_tokens
        step_rows.append((len(covered), *branch[:2], rows, *outcome, *_usage(agent, replies)))
        if len(step_rows) == _CHUNK:
            chunks.append(pl.DataFrame(step_rows, STEP_SCHEMA, orient="row"))
            step_rows.clear()
        return step

    with Store(env.recording_path) as store:
        store.check_origins(backend_terms(env).values())
        for task in tasks:
            known = walk([agent.spec for agent in agents], env.spec.workflow, partial(take, task))
            covered.append(all(known.values()))
    return Recorded(
        task_table(tasks, covered),
        pl.concat([*chunks, pl.DataFrame(step_rows, STEP_SCHEMA, orient="row")], rechunk=True),
        tuple(agent.spec.calls for agent in agents),
        grader.extractor,
        tuple(agent.name for agent in agents if agent.gives_answer),
        _checkers(env),
        _requests(enumerate(task.question for task in tasks)),
    )


def _requests(questions: Iterable[tuple[int, str]]) -> dict[int, Question]:
    return {row: question for row, question in questions if isinstance(question, Question) and not question.is_plain}


def _usage(agent: Agent, replies: Sequence[Reply]) -> tuple[float | None, float | None]:
    """The price of a step's output tokens, and its latency."""
    one_call = replies and agent.spec.model and not agent.spec.all_tools
    counted = one_call and replies[0].completion_tokens and not replies[0].estimated
    seconds = [reply.seconds for reply in replies if reply.seconds is not None]
    timed = seconds and len(seconds) == len(replies)
    return output_price(agent.price) if counted else None, sum(seconds) if timed else None


def _checkers(env: Environment) -> tuple[int, ...]:
    return tuple(index for index, agent in enumerate(env.spec.agents.values()) if agent.gives == "verdict")


def replay(calls: Generator[tuple[str, Request], Reply, T], find: Callable[[str, Request], Reply | None]) -> T | None:
    """The result of `Agent.perform` or `Grader.scoring`, or None if `find` lacks one of its calls."""
    try:
        call = next(calls)
        while reply := DECLINED if call[0] == MARKER else find(*call):
            call = calls.send(reply)
    except StopIteration as done:
        return done.value
    return None
