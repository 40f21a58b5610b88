"""A grader extracts a reply's answer and scores it against the gold one, from 0 to 1."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from puppeteer.graders.calls import Scoring, ask_judge, run_program, run_tests
from puppeteer.graders.function import load_function
from puppeteer.graders.scores import SCORES, algebra
from puppeteer.models.failures import Transient
from puppeteer.router.answers.extraction import extract
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import read_tool_calls
from puppeteer.tasks.gold import usable_gold
from puppeteer.tasks.spec import ANSWER_KINDS, TasksSpec
from puppeteer.tasks.task import Task
from puppeteer.tools.python import PythonTool
from puppeteer.tools.spec import PythonSpec, ToolSpec

GRADERS = tuple(ANSWER_KINDS)


@dataclass(frozen=True)
class Grade:
    answer: str | None
    score: float


@dataclass(frozen=True)
class Grader:
    """An environment's grader."""

    name: str
    extractor: str  # the kind of answer, a key of EXTRACTORS
    rule: Callable[[Task, str], Scoring]

    @property
    def makes_calls(self) -> bool:
        return self.name in ("judge", "code")

    def scoring(self, task: Task, answer: str | None) -> Scoring:
        """Score an extracted answer. No answer scores 0 and costs no call."""
        return 0.0 if answer is None else (yield from self.rule(task, answer))


def load_grader(
    spec: TasksSpec, folder: Path, model_names: Mapping[str, str], python: ToolSpec | None = None
) -> Grader:
    """`model_names` maps each key of `models` in env.yaml to the name that goes in a `Request`.

    `python` is the entry `tools.python`, whose interpreter runs the tests of the `code` grader.
    """
    rule: Callable[[Task, str], Scoring]
    interpreter = python.identity() if isinstance(python, PythonSpec) else {}
    if spec.judge:
        if spec.judge.model not in model_names:
            raise PuppeteerError(f'tasks.judge uses the model "{spec.judge.model}"; defined: {", ".join(model_names)}')
        rule = partial(ask_judge, spec.judge, model_names[spec.judge.model])
        if spec.judge.times == "runs":
            rule = partial(_product, partial(run_program, interpreter), rule)
        elif spec.judge.times:
            rule = partial(_product, partial(_without_calls, partial(_best_match, spec.judge.times)), rule)
    elif spec.function:
        rule = partial(_without_calls, load_function(spec.function, folder))
    elif spec.grader == "code":
        rule = partial(run_tests, interpreter)
    else:
        if spec.grader == "math":
            algebra()  # say that it is missing before any call is paid for
        rule = partial(_without_calls, partial(_best_match, spec.grader))
    return Grader(spec.grader, spec.extractor, rule)


def grade(grader: str, response: str, gold: str, tool_calls: Sequence[Any] | None = None) -> Grade:
    """Extract the answer of `response` and score it. A reply with no answer scores 0. For `code`, gold is the tests.

    `tool_calls` are the reply's, in OpenAI's shape.
    """
    if grader not in (*SCORES, "code"):
        cause = f"the {grader} grader needs an environment" if grader in GRADERS else f'unknown grader "{grader}"'
        raise PuppeteerError(f"{cause}; choose from {', '.join(SCORES)}, code")
    task = Task("", "", str(gold), "test")
    usable_gold(grader, task.gold)
    answer = extract(ANSWER_KINDS[grader], response, read_tool_calls(tool_calls))
    if answer is None:
        return Grade(None, 0.0)
    if grader != "code":
        return Grade(answer, _best_match(grader, task, answer))
    with ThreadPoolExecutor(1) as thread:  # the caller's own may be running a loop, as a notebook's is
        return Grade(answer, thread.submit(asyncio.run, _in_sandbox(run_tests({}, task, answer))).result())


def _best_match(grader: str, task: Task, answer: str) -> float:
    return max(SCORES[grader](answer, usable_gold(grader, gold)) for gold in (task.gold, *task.aliases))


def _without_calls(score: Callable[[Task, str], float], task: Task, answer: str) -> Scoring:
    yield from ()
    return score(task, answer)


def _product(
    first: Callable[[Task, str], Scoring], second: Callable[[Task, str], Scoring], task: Task, answer: str
) -> Scoring:
    """The second is not paid for if the first is 0."""
    if not (factor := (yield from first(task, answer))):
        return factor
    score = yield from second(task, answer)
    return None if score is None else factor * score


async def _in_sandbox(scoring: Scoring) -> float:
    async with aclosing(PythonTool()) as sandbox:
        try:
            _, request = next(scoring)
            while True:
                _, request = scoring.send(await sandbox.complete(request))
        except StopIteration as done:
            return done.value
        except Transient as failure:
            raise PuppeteerError(f"the program has no score: {failure}; try again") from failure
