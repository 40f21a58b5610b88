"""How a checker reaches its verdict on a draft: from a reply's words, by running tests, or by a user's function.

A checker is given only the question and the draft, as in use. So it cannot see the gold answer or the grader's tests.
"""

import ast
import inspect
import re
import runpy
import warnings
from collections.abc import Callable, Generator
from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import numpy as np

from puppeteer.graders.calls import SANDBOX
from puppeteer.models.types import Reply, Request
from puppeteer.router.answers.extraction import extract
from puppeteer.router.answers.passages import without_thoughts
from puppeteer.router.answers.vocabulary import folded
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Message
from puppeteer.tasks.tables import quoted
from puppeteer.tools.tool import Tool

VerdictFunction = Callable[[str, str], float]  # from a question and a draft's answer

_AGAINST = (
    r"(?:not (?:\w+ )?(?:correct|right|valid)|incorrect|wrong|invalid|fail(?:s|ed)?|reject(?:ed)?|false|no)\b"
    r"|不正解|不正確|不合格|誤り|誤答|間違い|間違って|正しく(?:ない|ありません)|いいえ|不正确|不对|不對|不通过|错误|錯誤|有误|有誤|否"
)
_FOR = r"(?:correct|right|valid|pass(?:es|ed)?|approved?|true|yes)\b|正解|正しい|正確|合格|はい|正确|通过|对|對|是"
_DENIED = r"ではな|ではあり|じゃな|でない|とは[言い]"  # Japanese denies a word after it
_WORD = rf"(?:(?P<against>{_AGAINST})|{_FOR}|(?P<number>0(?:\.\d{{1,9}})?|1(?:\.0{{1,9}})?)(?!\.?\d| ?/))"
_SUBJECT = r"(?:(?:the|this) (?:draft|answer|solution) is |[该此]?(?:草稿|答案|解答|回答|下書き)[はが是]?)?"
_STATED = rf"[\W_]{{0,12}}{_SUBJECT}\**{_WORD}(?P<denied>{_DENIED})?"
_MARKED = re.compile(
    rf"(?:\bverdict|\bjudge?ment|判定|判断|判斷|評価|結論|结论|结果|結果)(?: is|は|为|為|是)?{_STATED}"
    r"(?P<both>\W{0,3}(?:or|/|または|か|或)\W{0,3}(?:verdict|in|不|错|誤|間|正|correct))?"
)
_ALONE = re.compile(rf"{_STATED}(?:です|います|的)?[\W_]{{0,12}}")

_PASSED = "The tests passed."
_EXAMPLE = re.compile(r"^[ \t]*>>> (.+)(?:\n[ \t]*(?!>>>|\"\"\"|'''|```)(\S.*))?", re.M)
_ASSERTION = re.compile(r"^[ \t]*(assert .+)", re.M)
_LONGEST_PARSED = 20_000  # characters


def read_verdict(reply: str) -> float | None:
    """The last stated verdict, or a last line that is only one, or else a plain yes or no. None if there is none."""
    text = without_thoughts(reply).strip()
    ending = folded(text[-2000:])
    found = [*_MARKED.finditer(ending)]
    if not (stated := found[-1] if found else _ALONE.fullmatch(ending.rpartition("\n")[2])):
        return {"yes": 1.0, "no": 0.0}.get(extract("yes_no", text) or "")
    if stated.groupdict().get("both"):  # it repeats the instruction
        return None
    return float(stated["number"] or bool(stated["against"]) == bool(stated["denied"]))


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
        try:
            verdict = function(question=question, answer=answer)
        except Exception as error:
            raise PuppeteerError(f"{where} raised {error!r}; have it return 0 for an answer it cannot use") from error
        if not isinstance(verdict, Real | np.bool_) or not 0 <= float(verdict) <= 1:
            raise PuppeteerError(f"{where} returned {quoted(repr(verdict))}; return a number from 0 to 1, or a bool")
        return float(verdict)

    return checked
