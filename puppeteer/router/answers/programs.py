"""Answers that are programs. They are parsed here, but never run."""

import ast
import re
import warnings
from collections.abc import Iterator

from .passages import verbatim, without_thoughts

_MAX_EARLIER_BLOCKS = 16
_MAX_PARSED = 20_000  # characters of a block

_FENCE = re.compile(r"```+|~~~+(?=\w{0,20}\r?$)", re.M)
_LANGUAGE = re.compile(r"\A(?: ?[\w+#]{0,20} {0,9}|(?:python3?|py)[ :][\w.=\"/ -]{1,60})\r?\n")
_MARGIN = re.compile(r" *(?:(?:[-*]|\d{1,2}\.) +)?|\t+")  # before a fence in a list
_DEFINITION = re.compile(r"^(?:async def|def|class) (\w+)", re.M)
_BOUND = re.compile(r"^(?:(?:async def|def|class) (\w++)|(\w++) ?=)", re.M)


def code(reply: str) -> str | None:
    """The last fenced block that defines something, or else the last block, or else the whole reply.

    What earlier blocks define, and this one does not, is put before it.
    """
    whole, text = without_thoughts(reply), verbatim(reply)
    if "```" in whole and "```" not in text and not _DEFINITION.search(text):  # the tags held no program
        text = whole
    blocks = list(_blocks(text)) or [re.sub(r"\A (?=\S)", "", text)]
    # What follows the solution is often an example of its use.
    defining = [index for index, block in enumerate(blocks) if _DEFINITION.search(block)]
    program = blocks[(defining or [-1])[-1]].lstrip("\r\n").rstrip()  # a function's bare body keeps its indent
    for block in reversed(blocks[: defining[-1]][-_MAX_EARLIER_BLOCKS:] if defining else []):
        program = _with_helpers(program, block)
    return program or None


def _blocks(text: str) -> Iterator[str]:
    """The contents of each fenced block. The last may lack its closing fence, and the first its opening one."""
    opening, margin = None, 0
    for index, fence in enumerate(_FENCE.finditer(text)):
        before = text[max(0, fence.start() - 200) : fence.start()].rpartition("\n")[2]
        ends_line = not text[fence.end() : fence.end() + 20].partition("\n")[0].strip()
        if opening:
            inline = len(before) >= fence.start() - opening.end()
            # Other fences are part of the program, as in a string.
            placed = ends_line if before.strip() else len(before) < margin + 4
            if fence[0].startswith(opening[0]) and (inline or placed):
                yield _contents(text[opening.end() : fence.start()], margin)
                opening = None
        elif not index and ends_line and not before and _is_program(text[: fence.start()]):
            yield text[: fence.start()]  # the prompt opened this block
        elif fence[0][0] == "`" or not before.strip():
            opening, margin = fence, len(before) if _MARGIN.fullmatch(before) else 0
    if opening:
        yield _contents(text[opening.end() :], margin)


def _contents(block: str, margin: int) -> str:
    block = _LANGUAGE.sub("", block)
    if margin and (indents := re.findall(r"^[ \t]*+(?=\S)", block, re.M)):
        return re.sub(rf"(?m)^[ \t]{{0,{min(margin, *map(len, indents))}}}", "", block)
    return block


def _is_program(text: str) -> bool:
    is_body = text.lstrip("\r\n").startswith(("    ", "\t"))
    return bool(_statements(f"def f():\n{text}") if is_body else _DEFINITION.search(text) and _statements(text))


def _with_helpers(program: str, block: str) -> str:
    """The program after the block's other functions and classes, and the imports and constants that they use."""
    bound = {name for pair in _BOUND.findall(program) for name in pair}
    used, helpers = set(re.findall(r"\w+", program)), []
    for statement, source in reversed(_statements(block)):
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            wanted = statement.name not in bound
        elif isinstance(statement, ast.Import | ast.ImportFrom):
            names = {(alias.asname or alias.name).partition(".")[0] for alias in statement.names}
            wanted = ("*" in names or not names.isdisjoint(used)) and source not in program
        else:
            assigned = re.match(r"(\w+)(?::.*)? = ", source)
            wanted = bool(assigned and assigned[1] in used and _is_constant(statement, bound))
        if wanted:
            helpers.append(source)
            used.update(re.findall(r"\w+", source))
    return "\n\n".join([*reversed(helpers), program])


def _is_constant(statement: ast.stmt, defined_later: set[str]) -> bool:
    """An example such as `result = solve(3)` could not run before the program."""
    names = {node.id for node in ast.walk(statement) if isinstance(node, ast.Name)}
    return "input" not in names and names.isdisjoint(defined_later)


def _statements(block: str) -> list[tuple[ast.stmt, str]]:
    """The top-level statements with their source, or none if the block is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            body = ast.parse(block).body if len(block) <= _MAX_PARSED else []
            return [(statement, ast.unparse(statement)) for statement in body]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
