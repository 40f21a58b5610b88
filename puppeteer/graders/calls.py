"""Scores that take a call: a sandbox run, or a judge's verdict.

Like an agent's step, they do no I/O. They yield requests and are sent the replies, so those are recorded too.
"""

import re
from collections.abc import Callable, Generator, Mapping
from functools import cache
from importlib.resources import files
from string import Template

import yaml

from puppeteer.models.types import Reply, Request
from puppeteer.router.answers.extraction import visible
from puppeteer.router.messages import Message
from puppeteer.tasks.gold import usable_gold
from puppeteer.tasks.spec import JudgeSpec
from puppeteer.tasks.task import Task
from puppeteer.tools.old_sandbox import old_sandbox_at_fault
from puppeteer.tools.python import missing_module
from puppeteer.tools.sandbox import FAILED

# A request goes out with who answers it: a key of `models` in env.yaml, or SANDBOX. None is no verdict: like an
# outage, it leaves the step out rather than marking it wrong.
Scoring = Generator[tuple[str, Request], Reply, float | None]

SANDBOX = "tool:python"
SANDBOX_LIMITS = {"seconds": 5.0, "megabytes": 256}
JUDGE_ATTEMPTS = 3

# Who is offered a score that takes computing, but no call. It is never stored: a grader may be edited at any time.
MARKER = "tool:"  # no model or tool can have this name
DECLINED = Reply("", finish="error")

_PASSED = "all tests passed"
# Printing must not run into the limit on output, and a script's main block is not what is tested.
_PRELUDE = "def print(*args, **kwargs):\n    pass\n"
_MAIN = re.compile(r"^if __name__ ?== ?(['\"])__main__\1 ?:", re.M)
_FUTURE = re.compile(r"^from __future__ import .*", re.M)  # legal only at the top of a file
_IMPORTED = re.compile(r"^[ \t]*(?:import|from) +(\w+)", re.M)
_ALTERED = re.compile(r"__future__|stdout|builtins")  # signs that the prelude, or a lost import, changes the result
_VERDICT = re.compile(
    r"\bscore[*_\" ]{0,4}[:=][\s*_\"\[]{0,6}(\d{1,3}(?:\.\d{1,3})?)(?:\*{0,2} ?\(?(?:/|out of) ?(\d{1,3}))?", re.I
)
_TAG = re.compile(r"<(/?(?:question|reference|submission))>", re.I)


def offered(rule: Callable[[Task, str], Scoring], task: Task, answer: str) -> Scoring:
    """A rule that makes no call, run by a cluster's workers; or here, if the offer is DECLINED."""
    reply = yield MARKER, Request(MARKER, (), {"task": task, "answer": answer})
    return (yield from rule(task, answer)) if reply is DECLINED else float(reply.text)


def marked(rule: Callable[[Task, str], Scoring], offer: Request) -> Reply:
    """A worker's reply to what `offered` yields."""
    try:
        next(rule(offer.sampling["task"], offer.sampling["answer"]))
    except StopIteration as done:
        return Reply(repr(done.value))
    raise AssertionError("a rule that makes calls was offered")


def run_tests(python: Mapping[str, str], task: Task, answer: str) -> Scoring:
    """1 if the task's setup, the answer and the tests run to their end, in that order.

    `python` says which interpreter runs them. The first request has the form that recordings know. Where its failure
    may not be the answer's fault, a second request decides, in which `print` and future imports work as written.
    """
    tests = usable_gold("code", task.gold)
    source = "\n".join([task.setup, _MAIN.sub("if False:", answer), "", tests, repr(_PASSED)])
    program = _FUTURE.sub("", f"{_PRELUDE}\n{source}")
    result = yield _run(program, python)
    if _passed(result):
        return 1.0
    needs = sorted(set(_IMPORTED.findall(f"{task.setup}\n{tests}")))
    if missing_module(result) in needs or _ALTERED.search(source) or old_sandbox_at_fault(program, result):
        program = "\n".join([*_FUTURE.findall(source), _FUTURE.sub("", source)])
        result = yield _run(program, {**python, "quiet": True, "needs": needs})
    return float(_passed(result))


def run_program(python: Mapping[str, str], task: Task, answer: str) -> Scoring:
    """1 if the answer, as a script, ends without an error or gets as far as asking for input, which it is not given."""
    result = yield _run(answer, {**python, "quiet": True})
    return float(result.finish != "error" or result.text.startswith(f"{FAILED}EOFError"))


def _run(program: str, settings: Mapping[str, object]) -> tuple[str, Request]:
    return SANDBOX, Request(SANDBOX, ({"role": "user", "content": program},), {**SANDBOX_LIMITS, **settings})


def _passed(result: Reply) -> bool:
    return result.finish == "stop" and result.text.endswith(_PASSED)


def ask_judge(spec: JudgeSpec, model_name: str, task: Task, answer: str) -> Scoring:
    prompts = _prompts()
    # An answer must not be able to close its tag and speak as we do.
    values = {"question": task.question, "answer": answer, "gold": task.gold}
    values = {name: _TAG.sub(r"[\1]", text) for name, text in values.items()}
    values |= {
        "rubric": rubric_text(spec.rubric),
        "reference": prompts["reference"].substitute(values) if task.gold else "",
    }
    messages: tuple[Message, ...] = tuple(
        {"role": role, "content": prompts[role].substitute(values)} for role in ("system", "user")
    )
    for _ in range(JUDGE_ATTEMPTS):
        reply = yield spec.model, Request(model_name, messages, spec.sampling())
        # A cut-off reply may hold a score that it only quoted, or the 1 of a 10.
        if reply.finish == "stop" and (score := verdict(reply.text)) is not None:
            return score
        messages += (
            {"role": "assistant", "content": visible(reply.text) or "..."},
            {"role": "user", "content": prompts["again"].template},
        )
    return None


def verdict(reply: str) -> float | None:
    """The last score of a judge's reply, from 0 to 1; None if it has none on the scale that was asked for."""
    text = visible(reply)
    scores = _VERDICT.findall(text) or _VERDICT.findall(f"score: {text}" if len(text) <= 5 else "")
    if not scores or float(scores[-1][0]) > 10 or scores[-1][1] not in ("", "10"):
        return None
    return float(scores[-1][0]) / 10


@cache
def rubric_text(rubric: str) -> str:
    """The shipped rubric of this name, or else the words themselves."""
    named = yaml.safe_load(files(__package__).joinpath("rubrics.yaml").read_bytes())
    found = named.get(rubric.strip().lower(), rubric)
    if isinstance(found, list):
        return "\n".join(["Give the mean of these, which count equally.", *(named[part] for part in found)])
    return found


@cache
def _prompts() -> dict[str, Template]:
    texts = yaml.safe_load(files(__package__).joinpath("judge.yaml").read_bytes())
    return {name: Template(text) for name, text in texts.items()}
