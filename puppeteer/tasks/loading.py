"""Task files. A question is kept as written, apart from the white space around it: it is part of each call's key."""

import hashlib
import heapq
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import FIELDS, Question
from puppeteer.tasks.cell_checks import refuse_listed_gold, refuse_misleading_cells, refuse_unread_options
from puppeteer.tasks.formats import LAYOUTS, Parts, check_letter
from puppeteer.tasks.gold import read_gold, unreadable
from puppeteer.tasks.numbers import numeric_answers
from puppeteer.tasks.requests import read_requests
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.splits import with_splits
from puppeteer.tasks.tables import Table, quoted, read_table
from puppeteer.tasks.task import Task, id_of

logger = logging.getLogger(__name__)

_PARTS = pl.Schema(dict.fromkeys(Parts._fields, pl.String()) | {"aliases": pl.List(pl.String)})
_SPACES = "".join(filter(str.isspace, map(chr, range(0x3001))))  # as `str.strip` has them


def load_tasks(spec: TasksSpec, folder: Path) -> list[Task]:
    table, requests = _read(spec, folder / Path(spec.path).expanduser())
    if spec.grader == "number":
        table = numeric_answers(table, ["gold"], decimal_commas=False)
    if not (spec.judge or spec.function):
        _check_gold(table, spec.grader)
    elif spec.judge and spec.judge.times == "coverage":
        _check_gold(table, "coverage")
    # The bare question decides the split, so a task stays in it with and without its context.
    table, moved = with_splits(table)
    if moved:
        logger.warning("%s: %d questions or groups have two splits; each is in the more held-out", table.place, moved)
    cells = _distinct(table).select("task_id", "text", "gold", "split", "aliases", "setup", "group", "row")
    if spec.limit:
        # Not the first rows, because benchmarks are often sorted by subject. This order differs from that of
        # `pilot_of`, and both must stay: recordings hold paid calls for exactly the tasks that each one picks.
        places = [hashlib.sha256(name.encode()).digest() for name in cells["task_id"]]
        cells = cells[sorted(heapq.nsmallest(spec.limit, range(len(places)), key=places.__getitem__))]
    return [
        Task(name, requests.get(row, text), gold, split, tuple(aliases or ()), setup, group)
        for name, text, gold, split, aliases, setup, group, row in cells.iter_rows()
    ]


def _read(spec: TasksSpec, path: Path) -> tuple[Table, dict[int, Question]]:
    """The table, and by row number each request that is more than a text."""
    layout = LAYOUTS[spec.format]
    needs_gold = spec.format == "table" and not (spec.judge or spec.function)
    required = (*layout.required, "gold") if needs_gold else layout.required
    optional = [name for name in (*layout.optional, "split", "group") if name not in required]
    table = read_table(path, required, [*optional, *FIELDS * (spec.format == "table")], spec.columns)
    if spec.format == "table":
        refuse_misleading_cells(table)
        if spec.grader in ("exact", "f1"):
            refuse_listed_gold(table)
        if spec.grader == "choice":
            refuse_unread_options(table)
    conversations = read_requests(table) if "messages" in table.cells.columns else {}
    if conversations:
        table = table.having(question=_by_row({row: one.user_text for row, one in conversations.items()}, "question"))
    table.refuse_empty(*required)
    as_they_are = spec.format == "table" and not {"options", "aliases"} & set(table.cells.columns)
    table = table.having(**{name: pl.lit(None, pl.String) for name in optional if name not in table.cells.columns})
    table = table.having(aliases=pl.lit(None, _PARTS["aliases"])) if as_they_are else _parts(table, spec)
    table = table.having(pl.col("gold", "setup").fill_null(""))
    table = table.having(pl.col("question", "gold", "context", "task_id").str.strip_chars(_SPACES))
    whole = pl.concat_str("context", "question", separator="\n\n", ignore_nulls=True)
    table = table.having(text=whole if spec.context and table.cells["context"].count() else pl.col("question"))
    requests = read_requests(table, "text")
    table = table.having(text=_by_row(requests, "text"))
    names = [name or id_of(text) for name, text in table.cells.select("task_id", "text").iter_rows()]
    return table.having(task_id=pl.Series(names, dtype=pl.String)), requests


def _by_row(texts: Mapping[int, str], otherwise: str) -> pl.Expr:
    return pl.col("row").replace_strict(texts, default=pl.col(otherwise)) if texts else pl.col(otherwise)


def _parts(table: Table, spec: TasksSpec) -> Table:
    rows, layout = [], spec.format
    for cells in table.cells.iter_rows(named=True):
        try:
            parts = LAYOUTS[layout].read(cells)
            if layout == "table" and cells["options"]:
                check_letter(cells, spec.grader)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            unlike = "" if layout == "table" else f" is not in the {layout} format"
            raise PuppeteerError(f"{table.place} row {cells['row']}{unlike}: {error}") from error
        rows.append(parts._replace(context=parts.context or None, aliases=parts.aliases or None))
    return table.having(*pl.DataFrame(list(zip(*rows, strict=True)), _PARTS, orient="col"))


def _check_gold(table: Table, grader: str) -> None:
    aliases = table.cells.select("row", gold="aliases").drop_nulls()
    golds = pl.concat([table.cells.select("row", "gold"), aliases.explode("gold")]).sort("row", maintain_order=True)
    wrong = [gold for gold in golds["gold"].unique() if read_gold(grader, gold) is None]
    replace(table, cells=golds).refuse(
        pl.col("gold").is_in(pl.Series(wrong, dtype=pl.String).implode()), lambda row: unreadable(grader, row["gold"])
    )


def _distinct(table: Table) -> pl.DataFrame:
    if table.cells["task_id"].n_unique() == table.cells.height:
        return table.cells
    cells = table.cells.unique(["task_id", "text", "gold"], keep="first", maintain_order=True)
    replace(table, cells=cells).having(first=pl.col("row").first().over("task_id")).refuse(
        pl.col("row") != pl.col("first"),
        lambda row: (
            f"row {row['first']} has the same question or task_id ({quoted(row['task_id'])}) but is another task; "
            "correct one, or give each its own task_id"
        ),
    )
    return cells
