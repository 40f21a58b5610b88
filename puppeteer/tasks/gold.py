"""Gold answers. They are read more strictly than replies, since a misread one silently marks right answers wrong."""

import ast
import re
import warnings
from contextlib import suppress
from functools import lru_cache

from puppeteer.router.answers.extraction import canonical, extract
from puppeteer.router.answers.markers import stated
from puppeteer.router.answers.numerals import CURRENCIES, NUMBER, in_digits, plain
from puppeteer.router.answers.passages import narrowed
from puppeteer.router.answers.structured import listed_calls
from puppeteer.router.answers.vocabulary import is_joined
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.formats import items
from puppeteer.tasks.numbers import TRUTH
from puppeteer.tasks.spec import ANSWER_KINDS
from puppeteer.tasks.tables import quoted

_WHOLE = re.compile(r"0|-?[1-9][0-9]{0,99}")
# One number with something that changes its value: a sign apart from it, an accountant's brackets, a root or a bound;
# or with what a spreadsheet made of it: an error, or the date 02-Jan for 1/2.
_NOT_PLAIN = re.compile(
    rf"^[-−–](?![{CURRENCIES}]?\.?\d|\\)|\d-$|^\(.*\)$|[√π<>≤≥±]|\\(?:sqrt|pi)|\d ?[¼-¾⅐-⅞⁰¹²³⁴-⁹]"
    r"|^#[A-Z]|^\d+(?:-|\. )[A-Z][^\W\d]{2}$|^[A-Z][^\W\d]{2}-\d"
)
_EXPECTED = {
    "number": "one number, with a point for decimals",
    "choice": "an option's letter",
    "yes_no": "yes, no, true or false",
}
_STRUCTURED = {
    "code": "Python assertions, or test_ functions without arguments",
    "tool_calls": 'a JSON list such as [{"name": "f", "arguments": {"x": 1}}], or [] for no call',
    "json": "a JSON value",
}


@lru_cache(maxsize=2**16)
def read_gold(grader: str, gold: str) -> str | None:
    """The canonical form of a gold answer, or None if this grader cannot use it."""
    kind = ANSWER_KINDS[grader]
    if kind == "code":
        return _runnable_tests(_as_lines(gold))
    if kind == "tool_calls":
        return listed_calls(gold)
    if kind == "json":
        return extract(kind, gold)
    if kind == "text":
        return gold if gold.strip() else None
    if kind == "number" and _WHOLE.fullmatch(gold):  # most are, and need no search
        return gold
    if kind not in _EXPECTED:
        return canonical(kind, gold)
    # "12,5" and "3 to 4" hold two numbers, and the last is not the answer.
    if kind == "number" and not stated(gold) and not _is_one_number(gold.strip()):
        return None
    if kind == "yes_no":
        word = gold.strip().lower().removesuffix(".0")
        gold = {"1": "yes", "0": "no"}.get(TRUTH.get(word, word), gold)
    answer = extract(kind, gold)
    return None if answer is None or " or " in answer else answer


def _is_one_number(gold: str) -> bool:
    if is_joined(gold):  # 3万5000 and 十二 are each one number
        gold = plain(narrowed(gold if re.search(r"\d", gold) else in_digits(gold)))
    return not _NOT_PLAIN.search(gold) and len(NUMBER.findall(re.sub(r"\}\{|\{,\}", "", gold))) == 1


def _as_lines(tests: str) -> str:
    """Tests may come as a list of statements, as MBPP's do."""
    with suppress(ValueError, TypeError):
        if tests.lstrip().startswith("["):
            return "\n".join(items(tests))
    return tests


@lru_cache(maxsize=2**12)
def _runnable_tests(tests: str) -> str | None:
    """The tests, with a call of each `test_` function. None if they would check nothing, and so pass every answer."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(tests).body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None
    functions = [node for node in body if isinstance(node, ast.FunctionDef) and node.name.startswith("test")]
    calls = [f"{node.name}()" for node in functions if len(node.args.args) == len(node.args.defaults)]
    run = [part for node in body if not isinstance(node, ast.FunctionDef | ast.ClassDef) for part in ast.walk(node)]
    checks = any(isinstance(part, ast.Assert | ast.Raise) for node in body for part in ast.walk(node))
    defined = {node.name for node in body if isinstance(node, ast.FunctionDef)}
    starts = any(isinstance(part, ast.Assert | ast.Raise) or getattr(part, "id", None) in defined for part in run)
    return "\n".join([tests, *calls]) if checks and (calls or starts) else None


def usable_gold(grader: str, gold: str) -> str:
    wanted = read_gold(grader, gold)
    if wanted is None:
        raise PuppeteerError(unreadable(grader, gold))
    return wanted


def unreadable(grader: str, gold: str | None) -> str:
    """The message for a gold answer that `read_gold` refuses."""
    wanted = (_EXPECTED | _STRUCTURED).get(grader, "an answer")
    fix = f"write {wanted}, or choose another grader"
    return f"gold is {quoted(gold or None)}, which the {grader} grader cannot use; {fix}"
