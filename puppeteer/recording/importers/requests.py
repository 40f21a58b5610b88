"""The columns that hold a request or a reply's tool calls, as JSON text. Each is checked, and given one spelling."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import polars as pl

from puppeteer.recording.importers.records import Row, request_columns
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import FIELDS, read_tool_calls
from puppeteer.tasks.readers import text_of
from puppeteer.tasks.requests import question_of
from puppeteer.tasks.tables import Table, quoted


def with_requests(table: Table) -> Table:
    """Where there are messages, `question` becomes what the user wrote in them. Readers of tools have done this."""
    asks = pl.any_horizontal(pl.col(*FIELDS).is_not_null()) & pl.col("tool").is_null()
    table = _rewritten(table, asks, ("question", *FIELDS), lambda row: request_columns(question_of(row)))
    return _rewritten(table, pl.col("tool_calls").is_not_null(), ("tool_calls",), _tool_calls)


def _tool_calls(row: Mapping[str, Any]) -> Row:
    try:
        return {"tool_calls": read_tool_calls(json.loads(row["tool_calls"]))}
    except (ValueError, RecursionError):
        raise PuppeteerError(
            f"tool_calls is {quoted(row['tool_calls'])}; write it as JSON, in OpenAI's shape"
        ) from None


def _rewritten(table: Table, chosen: pl.Expr, names: Sequence[str], rewrite: Callable[[Row], Row]) -> Table:
    """Each distinct set of cells is rewritten once."""
    cells = table.cells.select("row", *names, chosen=chosen).with_row_index("at").filter("chosen")
    if cells.is_empty():
        return table
    cells = cells.with_columns(first=pl.col("at").first().over(names))
    parts = []
    for batch in cells.filter(pl.col("at") == pl.col("first")).iter_slices(10_000):
        made = []
        for row in batch.iter_rows(named=True):
            try:
                new = rewrite(row)
            except PuppeteerError as error:
                raise PuppeteerError(f"{table.place} row {row['row']}: {error}") from error
            made.append([row["at"], *(text_of(new.get(name)) for name in names)])
        parts.append(pl.DataFrame(made, {"first": pl.UInt32} | dict.fromkeys(names, pl.String), orient="row"))
    changed = cells.select("at", "first").join(pl.concat(parts), "first").drop("first")
    updated = table.cells.select(names).with_row_index("at").update(changed, on="at", include_nulls=True)
    return table.having(*updated.drop("at"))
