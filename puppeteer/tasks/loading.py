"""Task files. A question is kept as written, apart from the white space around it: it is part of each call's key."""

import hashlib
import logging
from pathlib import Path

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.cells import numeric_answers
from puppeteer.tasks.formats import LAYOUTS
from puppeteer.tasks.gold import read_gold, unreadable
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.splits import with_splits
from puppeteer.tasks.tables import Table, quoted, read_table
from puppeteer.tasks.task import Task, id_of

logger = logging.getLogger(__name__)

_TEXTS = ("task_id", "question", "text", "gold", "setup", "split")
_SCHEMA = pl.Schema({"row": pl.UInt32} | dict.fromkeys(_TEXTS, pl.String) | {"aliases": pl.List(pl.String)})


def load_tasks(spec: TasksSpec, folder: Path) -> list[Task]:
    table = _read(spec, folder / Path(spec.path).expanduser())
    if spec.grader == "number":
        table = numeric_answers(table, ["gold"], decimal_commas=False)
    if not (spec.judge or spec.function):
        for row, gold, aliases in table.cells.select("row", "gold", "aliases").rows():
            for answer in (gold, *aliases):
                if read_gold(spec.grader, answer) is None:
                    raise PuppeteerError(f"{table.place} row {row}: {unreadable(spec.grader, answer)}")
    # The bare question decides the split, so a task stays in it with and without its context.
    table, moved = with_splits(table)
    if moved:
        logger.warning("%s: %d questions were given two splits; each is now in the more held-out", table.place, moved)
    table = Table(table.place, table.cells.unique(["task_id", "text", "gold"], keep="first", maintain_order=True))
    table.having(first=pl.col("row").first().over("task_id")).refuse(
        pl.col("row") != pl.col("first"),
        lambda row: (
            f"row {row['first']} has the same question or task_id ({quoted(row['task_id'])}) but is another task; "
            "correct one, or give each its own task_id"
        ),
    )
    tasks = [
        Task(row["task_id"], row["text"], row["gold"], row["split"], tuple(row["aliases"]), row["setup"])
        for row in table.cells.iter_rows(named=True)
    ]
    if spec.limit:
        # Not the first rows, because benchmarks are often sorted by subject.
        kept = set(sorted(tasks, key=lambda task: hashlib.sha256(task.task_id.encode()).digest())[: spec.limit])
        tasks = [task for task in tasks if task in kept]
    return tasks


def _read(spec: TasksSpec, path: Path) -> Table:
    layout = LAYOUTS[spec.format]
    needs_gold = spec.format == "table" and not (spec.judge or spec.function)
    required = (*layout.required, "gold") if needs_gold else layout.required
    optional = [name for name in (*layout.optional, "split") if name not in required]
    table = read_table(path, required, optional, spec.columns)
    table.refuse_empty(*required)
    rows = []
    for cells in table.cells.iter_rows(named=True):
        try:
            parts = layout.read(dict.fromkeys(optional) | cells)
        except (ValueError, KeyError, TypeError) as error:
            raise PuppeteerError(f"{path} row {cells['row']} is not in the {spec.format} format: {error}") from error
        question, gold = parts.question.strip(), (parts.gold or "").strip()
        text = f"{parts.context.strip()}\n\n{question}" if parts.context and spec.context else question
        task_id = (parts.task_id or id_of(text)).strip()
        rows.append((cells["row"], task_id, question, text, gold, parts.setup, cells.get("split"), [*parts.aliases]))
    return Table(table.place, pl.DataFrame(rows, _SCHEMA, orient="row"), table.semicolons)
