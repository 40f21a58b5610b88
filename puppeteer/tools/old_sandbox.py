"""Failures stored by release 0.1, whose sandbox ran only a part of Python.

A program keeps its key, so those recordings still replay. A failure that may have been the old sandbox's own is
followed by a second request, under another key.
"""

import ast
import builtins
import re
import warnings

from puppeteer.models.types import Reply
from puppeteer.tools.sandbox import FAILED

_PROGRAMS_OWN = re.compile(
    r"(?:AssertionError|IndexError|KeyError|UnboundLocalError|ZeroDivisionError)\b"
    r"|TypeError: '(?:int|float|bool|NoneType)' object is not (?:iterable|subscriptable|callable)"
)
_UNDEFINED = re.compile(r"NameError: name '(\w+)' is not defined")


def old_sandbox_at_fault(program: str, result: Reply) -> bool:
    """Whether `result` is a failure in the old sandbox that CPython might not repeat."""
    if result.finish != "error" or result.text.startswith(FAILED) or not _parses(program):
        return False
    if re.search(r"\bexcept\b|\bimport \*", program):  # either can turn what the sandbox lacked into any other error
        return True
    if undefined := _UNDEFINED.match(result.text):
        return hasattr(builtins, undefined[1]) or undefined[1].startswith("__")
    return not _PROGRAMS_OWN.match(result.text)


def _parses(program: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(program)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
