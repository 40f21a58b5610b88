"""Cells that can be read, but are not what their column is for. Each would give a wrong result without an error."""

import re
from dataclasses import replace

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.headers import header_key
from puppeteer.tasks.tables import Table, quoted

_FOOT = 5  # rows
_TOTALS = (
    r"(?i)^\s*((grand |sub)?totals?|sum|average|mean|count|summe|gesamt(ergebnis)?|total général|totale?|合計)\s*:?\s*$"
)
# A chat message, its blocks of content, a traced function's one field, or a client's object as Python prints it.
_MESSAGE = (
    r"""^\s*[\[{](?s:.*)["']role["']: ?["'](user|assistant)["']|^\s*\[\s*\{(?s:.*)["']type["']: ?["']text["']"""
    r"""|^\s*\{\s*"(input|question|output|content)": ?"([^"\\]|\\.)*"\s*\}\s*$"""
    r"""|^content=["'](?s:.*) response_metadata=|^(ChatCompletion\w*|Message|AIMessage|ModelResponse)\(\w+="""
)
_OPTIONS = re.compile(r"options|choices|(option|choice|answer)?b|(option|choice)2")
_ROUNDED = r"^-?\d[.,]\d{4,5}E\+(1[1-9]|[2-9]\d)$"
_TEXT_LIST = r"""^\s*\[\s*["'](?s:.*)["']\s*\]\s*$"""


def refuse_misleading_cells(table: Table) -> None:
    has = table.cells.columns
    replace(table, cells=table.cells.tail(_FOOT)).refuse(
        pl.col("question").str.contains(_TOTALS),
        lambda row: f"question is {quoted(row['question'])}, as in a row of totals; remove it, or move a real task up",
    )
    for name in ("question", "response"):
        if name in has:
            _refuse_wrapped(table, name)
    for name in ("gold", "answer"):
        if name in has:
            _refuse_rounded(table, name)


def _refuse_wrapped(table: Table, name: str) -> None:
    table.refuse(
        pl.col(name) == "#NAME?",
        lambda _: f"{name} is #NAME?, as a spreadsheet makes of text that starts with - or =; use the original export",
    )
    # One such text may be a question about an API.
    if table.cells.head(100).select(pl.col(name).str.contains(_MESSAGE).mean() > 0.5).item():
        table.refuse(
            pl.col(name).str.contains(_MESSAGE),
            lambda row: (
                f"{name} is {quoted(row[name])}, a chat message with all its fields; give the text alone, or its path "
                f"in the setting columns, as in {{{name}: messages.0.content}}"
            ),
        )


def _refuse_rounded(table: Table, name: str) -> None:
    table.refuse(
        pl.col(name).str.contains(_ROUNDED),
        lambda row: (
            f"{name} is {quoted(row[name])}, as a spreadsheet rounds a long number; write all its digits, or a small e "
            "if it is exact"
        ),
    )


def refuse_unread_options(table: Table) -> None:
    """For the choice grader: every call would be paid for on a question without its options."""
    unread = [name for name in table.unread if _OPTIONS.fullmatch(header_key(name))]
    labelled = table.cells["question"].str.contains(r"\b[Bb][.):]|\nB\b").any()
    if unread and not labelled and "options" not in table.cells.columns:
        raise PuppeteerError(
            f"{table.place}: the questions list no options, and the column {quoted(unread[0])} would be ignored; join "
            "the options in one column as one | two, and name it options, or map it with the setting columns"
        )


def refuse_listed_gold(table: Table) -> None:
    """For graders that compare words."""
    table.refuse(
        pl.col("gold").str.contains(_TEXT_LIST),
        lambda row: f"gold is {quoted(row['gold'])}, a list; give one answer here, and the others in aliases",
    )
