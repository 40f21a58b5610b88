"""How a checker reaches its verdict on a draft where no model gives it: by running tests, or by a user's function.

A checker is given only the question and the draft, as in use. So it cannot see the gold answer or the grader's tests.
"""

import ast
import inspect
import re
import runpy
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from pathlib import Path

from puppeteer.graders.calls import SANDBOX
from puppeteer.graders.function import checked_score
from puppeteer.models.types import Reply, Request
from puppeteer.router.answers.extraction import extract
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Message
from puppeteer.tasks.tables import quoted
from puppeteer.tools.tool import Tool

VerdictFunction = Callable[[str, str], float]  # from a question and a draft's answer

_PASSED = "The tests passed."
_EXAMPLE = re.compile(r"^[ \t]*>>> (.+)(?:\n[ \t]*(?!>>>|\"\"\"|'''|```)(\S.*))?", re.M)
_ASSERTION = re.compile(r"^[ \t]*(assert .+)", re.M)
_LONGEST_PARSED = 20_000  # characters


@dataclass(frozen=True)
class Tests:
    """Runs tests on a draft in the sandbox. They find `question` and `answer`, and what a draft of code defines."""

    tool: Tool
    runs_draft: bool  # whether answers are code
    fixed: str | None = None  # the user's tests; otherwise a model's, or else the question's examples

    def run(
        self, question: str, answer: str, written: str | None
    ) -> Generator[tuple[str, Request], Reply, tuple[str, float | None]]:
        """What happened, in words, and the verdict. There is none without tests that can run."""
        tests = self.fixed or (examples_in(question) if written is None else extract("code", written))
        if not tests or not _parses(tests):
            return "There are no tests to run.", None
        draft = ""
        if self.runs_draft:  # the question's code comes first, as an answer may be a function's body alone
            given = extract("code", question) or ""
            draft = f"{given}\n{answer}" if _parses(f"{given}\n{answer}") else answer
        texts = {"question": question, "answer": answer}
        program = f"names = {{'__name__': 'draft'}}\nexec({draft!r}, names)\nexec({tests!r}, names | {texts!r})\n"
        message: Message = {"role": "user", "content": program + repr(_PASSED)}
        result = yield self.tool.backend, Request(SANDBOX, (message,), self.tool.settings | {"quiet": True})
        return result.text, float(result.finish == "stop" and result.text == _PASSED)


def examples_in(question: str) -> str:
    """The question's `assert` lines and `>>>` examples, as assertions."""
    lines = _ASSERTION.findall(question)
    for source, shown in _EXAMPLE.findall(question):
        if shown and _parses(compared := f"assert ({source}) == ({shown})"):
            lines.append(compared)
        elif not shown:  # such a line is a claim, or prepares for the next example
            lines.append(f"assert {source}" if "==" in source else source)
    lines = [line for line in lines if _parses(line)]
    return "\n".join(lines) if any(line.startswith("assert ") for line in lines) else ""


def _parses(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source if len(source) <= _LONGEST_PARSED else "")
            return bool(tree.body and compile(tree, "", "exec"))  # compiling runs nothing, and finds more mistakes
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False


def own_file(folder: Path, name: str, place: str) -> Path:
    path = (folder / name).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise PuppeteerError(f"{place}: there is no {name} inside {folder}; put the file there")
    return path


def load_tests(folder: Path, name: str, place: str) -> str:
    tests = own_file(folder, name, place).read_text("utf-8-sig", errors="replace")
    if not _parses(tests):
        raise PuppeteerError(f"{place}: {name} must hold Python statements, in up to {_LONGEST_PARSED:,} characters")
    return tests


def load_verdict_function(folder: Path, named: str, place: str) -> VerdictFunction:
    """`named` is FILE.py:NAME. It is the user's code, so it is not sandboxed."""
    file, _, name = named.rpartition(":")
    path = own_file(folder, file, place)
    try:
        function = runpy.run_path(str(path))[name]
        inspect.signature(function).bind(question="", answer="")
    except Exception as error:
        raise PuppeteerError(f"{place}: {error!r}; {file} must define {name}(question, answer)") from error

    def checked(question: str, answer: str) -> float:
        where = f"{place}: {named}, on the answer {quoted(answer)},"
        return checked_score(function, where, question=question, answer=answer)

    return checked
