"""Tasks that are conversations: the columns `messages`, `tools`, `response_format` and `tool_choice` of a table."""

import json
from collections.abc import Mapping
from typing import Any

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import FIELDS, Question, question_in
from puppeteer.tasks.tables import Table, quoted


def question_of(row: Mapping[str, Any]) -> Question:
    """The request of a row whose FIELDS are JSON text. Any of them may be missing or None."""
    fields = {"question": row.get("question")}
    for name in FIELDS:
        cell = row.get(name)
        is_word = name == "tool_choice" and cell and cell.isalpha()
        try:
            fields[name] = cell if cell is None or is_word else json.loads(cell)
        except (ValueError, RecursionError):
            raise PuppeteerError(f"{name} is {quoted(cell)}; write it as JSON, in OpenAI's shape") from None
    return question_in(fields)


def read_requests(table: Table, plain: str = "question") -> dict[int, Question]:
    """By row number, the request of each row that has one of FIELDS. The column `plain` stands in for messages."""
    present = [name for name in FIELDS if name in table.cells.columns]
    if not present:
        return {}
    rows = table.cells.filter(pl.any_horizontal(pl.col(*present).is_not_null()))
    requests: dict[int, Question] = {}
    known: dict[tuple[str | None, ...], Question] = {}  # a log repeats a request for each agent
    for row, *cells in rows.select("row", plain, *present).iter_rows():
        try:
            if (key := tuple(cells)) not in known:
                known[key] = question_of(dict(zip(("question", *present), cells, strict=True)))
        except PuppeteerError as error:
            raise PuppeteerError(f"{table.place} row {row}: {error}") from error
        requests[row] = known[key]
    return requests
