"""Imported logs as tasks to record on, and which of those tasks are a fair sample.

Logs hold what a router chose to call and what users chose to label. Both depend on how hard a task is, so such tasks
count only once `record` has drawn them at random and has added what they lack.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import polars as pl

from puppeteer.pool.environment import Environment
from puppeteer.recording.branches import Branch
from puppeteer.recording.logged_steps import covered_tasks, priced, within
from puppeteer.recording.outcomes import read_outcomes
from puppeteer.router import Step
from puppeteer.router.answers.agreement import respelled
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.gold import read_gold
from puppeteer.tasks.requests import question_of
from puppeteer.tasks.task import Task, hash_place

AUDITED = 100  # replies with a score of the user's that the judge scores too, to show how well the two agree
_NEARLY_ALL = 0.95
_EVERY_CALL = 2**31


class LoggedStep(NamedTuple):
    step: Step
    score: float | None  # the user's own, or by the gold answer
    output_price: float | None


@dataclass(frozen=True, slots=True)
class LoggedTask(Task):
    logged: Mapping[Branch, LoggedStep] = field(default_factory=dict, compare=False)
    whole: bool = True  # whether it has all the calls of the agents that cannot be called
    graded: bool = False  # whether its gold answer can score a new reply without a judge
    audited: bool = False  # whether the judge is also asked about the answers that have a score

    @property
    def scores(self) -> dict[str, float]:
        """By answer, the scores that the logs hold."""
        return {step.answer: score for step, score, _ in self.logged.values() if step.answer and score is not None}


def read_logs(env: Environment) -> pl.DataFrame:
    """The imported calls. `routed` is then true of a task, unless it was also logged in full."""
    assert env.spec.outcomes
    logs = read_outcomes(env.folder / env.spec.outcomes.path)
    spellings = {text: respelled(env.spec.outcomes.extractor, text) for text in logs["answer"].drop_nulls().unique()}
    # An earlier import may have stored 18.0.
    return logs.with_columns(pl.col("answer").replace(spellings), pl.col("routed").all().over("task_id"))


def fair_without_sample(env: Environment, logs: pl.DataFrame) -> pl.DataFrame:
    """The calls that may be used though their task was not drawn: no router chose them, and no user their labels."""
    if not env.makes_calls and not logs["routed"].any():
        return logs
    logs = logs.filter(~pl.col("routed"))
    return logs.filter(pl.col("score").is_not_null().mean().over("agent") >= _NEARLY_ALL)


def tasks_to_draw(env: Environment, limit: int | None) -> list[LoggedTask]:
    """The tasks that can be completed, in an order of which every beginning is a fair sample.

    Those that no router chose come first, as they lack the least.
    """
    if not env.makes_calls:
        raise PuppeteerError(
            f"{env.folder} was imported from logs, and none of its models can be called; in env.yaml, give them "
            "`kind: openai`, a `name` and a `base_url` in place of `kind: log`"
        )
    logs = read_logs(env)
    tasks = logs.group_by("task_id").agg(pl.col("question", "routed").first(), pl.col("gold").drop_nulls().last())
    if uncallable := env.spec.only_logged:
        tasks = tasks.filter(pl.col("task_id").is_in(_whole(env, logs).implode()), ~pl.col("routed"))
        if tasks.is_empty():
            raise PuppeteerError(
                f"{env.folder / 'env.yaml'}: no task can be completed, as the models of {', '.join(uncallable)} are of "
                "kind log and cannot be called; give them an address, or remove those agents"
            )
    if not env.tasks_spec.judge:
        tasks = tasks.filter(pl.Series([_grades(env, gold) for gold in tasks["gold"]], dtype=pl.Boolean))
        # Logs that are complete need no score, as when models have an address only to be served.
        if tasks.is_empty() and not _is_complete(env, logs):
            raise PuppeteerError(
                f"{env.folder / 'env.yaml'}: nothing could score a new reply; import gold answers, or add under "
                "outcomes `judge: {model: a key of models, rubric: what makes an answer good}`"
            )
    tasks = tasks.with_columns(place=pl.Series(map(hash_place, tasks["question"]), dtype=pl.UInt64))
    return logged_tasks(env, logs, tasks.sort("routed", "place", "task_id")["task_id"][:limit].to_list())


def logged_tasks(env: Environment, logs: pl.DataFrame, ids: Collection[str]) -> list[LoggedTask]:
    """These tasks, in this order, each with its logged calls."""
    logs = logs.filter(pl.col("task_id").is_in(list(ids)))
    golds = dict(logs.select("task_id", "gold").drop_nulls().iter_rows())
    steps, whole, tasks = dict(_logged_steps(env, logs)), set(_whole(env, logs)), {}
    for row in logs.unique("task_id", keep="first").iter_rows(named=True):
        name, gold = row["task_id"], golds.get(row["task_id"])
        task = LoggedTask(name, question_of(row), gold or "", row["split"], group=row["group"])
        tasks[name] = replace(task, logged=steps.get(name, {}), whole=name in whole, graded=_grades(env, gold))
    ordered, left = [], AUDITED if env.tasks_spec.judge else 0
    for task in (tasks[name] for name in ids if name in tasks):
        ordered.append(replace(task, audited=left > 0))
        left -= len(task.scores)
    return ordered


def _logged_steps(env: Environment, logs: pl.DataFrame) -> Iterator[tuple[str, dict[Branch, LoggedStep]]]:
    specs = list(env.spec.agents.values())
    # A live reader's calls are told apart by what they read, and only the first on each input is used.
    numbered = [spec.reads in ("task", "logged") for spec in specs]
    most = {
        name: spec.calls if numbered[at] else _EVERY_CALL for at, (name, spec) in enumerate(env.spec.agents.items())
    }
    calls = priced(env, within(logs, most)).sort("task_id", "level", "sample")
    steps: dict[str, dict[Branch, LoggedStep]] = {}
    branches: dict[tuple[str, str, int], Branch] = {}
    for row in calls.iter_rows(named=True):
        task, agent = row["task_id"], row["agent_index"]
        read = tuple(branches[task, earlier["agent"], earlier["sample"]] for earlier in row["reads"])
        branch = branches[task, row["agent"], row["sample"]] = Branch(agent, row["sample"] * numbered[agent], read)
        steps.setdefault(task, {}).setdefault(branch, LoggedStep(_step(row), row["score"], row["output_price"]))
    return iter(steps.items())


def _step(row: Mapping[str, Any]) -> Step:
    tokens = None if row["completion_tokens"] is None else round(row["completion_tokens"])
    more = {"output_tokens": tokens, "verdict": row["verdict"], "seconds": row["seconds"]}
    calls = tuple(json.loads(row["tool_calls"] or "[]"))
    return Step(row["agent"], row["response"] or "", row["answer"], row["cost"], tool_calls=calls, **more)


def _whole(env: Environment, logs: pl.DataFrame) -> pl.Series:
    """The ids of the tasks that have every call of the agents that cannot be called."""
    most = {name: env.spec.agents[name].calls for name in env.spec.only_logged}
    return covered_tasks(logs.filter(pl.col("agent").is_in(most)), most) if most else logs["task_id"].unique()


def _is_complete(env: Environment, logs: pl.DataFrame) -> bool:
    most = {name: agent.calls for name, agent in env.spec.agents.items()}
    scored = fair_without_sample(env, logs).drop_nulls("score").filter(pl.col("agent").is_in(most))
    return not covered_tasks(scored, most).is_empty()


def _grades(env: Environment, gold: str | None) -> bool:
    assert env.spec.outcomes
    grader = env.spec.outcomes.gold_grader
    return bool(grader and gold and read_gold(grader, gold) is not None)
