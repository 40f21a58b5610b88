"""From a file, a folder or a pattern to one table of calls. Each file's first record says which tool wrote it."""

import glob
import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import polars as pl

from puppeteer.recording.importers import rows
from puppeteer.recording.importers.chat_logs import Batches, litellm_rows
from puppeteer.recording.importers.eval_logs import LmEval, inspect_rows, inspect_samples
from puppeteer.recording.importers.records import Record, Row, Skipped, json_records
from puppeteer.recording.importers.served import Served, is_beside_episodes, whole_lines
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.cell_checks import refuse_misleading_cells
from puppeteer.tasks.readers import MAX_ROWS, text_of
from puppeteer.tasks.spec import ANSWER_KINDS
from puppeteer.tasks.tables import Table, as_text, read_table

_LOG_FILE = re.compile(r"[^.].*\.((csv|tsv|jsonl|ndjson|json)(\.gz)?|parquet|xlsx|eval)", re.I)
_NO_CALLS = re.compile(r"results_.*\.json|(logs|listing|eval-set)\.json|outcomes\.parquet")  # beside the tools' logs
# By tool: keys that each of its records has.
_KEYS = {
    "Inspect": {"version", "eval", "status"},
    "lm-eval": {"doc_id", "doc", "resps", "arguments"},
    "LiteLLM": {"call_type", "status", "messages", "response", "startTime"},
    "batch input": {"custom_id", "url", "body"},
    "OpenAI Batch": {"custom_id", "id", "response"},
    "Puppeteer's server": {"time", "conditions", "question", "events"},
}
_ROWS_APART = 10**8  # among several files, row n of file f has the number f times this, plus n


@dataclass
class LogFiles:
    place: str
    paths: Sequence[Path]
    skipped: Counter[str] = field(default_factory=Counter)  # by reason
    grader: str | None = None  # whose kind of answer the logs are known to hold, once they have been read

    @classmethod
    def at(cls, given: Path) -> "LogFiles":
        given = Path(given).expanduser()
        if given.is_file():
            return cls(str(given), [given])
        named = [given] if given.is_dir() else list(map(Path, glob.glob(str(given), recursive=True)))  # noqa: PTH207
        paths = {path for one in named for path in (one.rglob("*") if one.is_dir() else [one])}
        logs = [path for path in paths if _LOG_FILE.fullmatch(path.name) and not _NO_CALLS.fullmatch(path.name)]
        if not (logs := [path for path in logs if not is_beside_episodes(path)]):
            raise PuppeteerError(
                f"{given} is not a file, nor a folder or a pattern with logs; give the path of a table"
            )
        return cls(str(given), sorted(filter(Path.is_file, logs)))

    @contextmanager
    def naming_rows(self) -> Iterator[None]:
        """Errors then give each row by its file, and its number there."""

        def named(found: re.Match[str]) -> str:
            file, row = divmod(int(found[1]), _ROWS_APART)
            return f"row {row} of {self.paths[file - 1]}" if file <= len(self.paths) else found[0]

        try:
            yield
        except PuppeteerError as error:
            if len(self.paths) == 1:
                raise
            message = re.sub(rf"^{re.escape(self.place)} (?=row)", "", str(error))
            raise PuppeteerError(re.sub(r"\brow (\d{9,})", named, message)) from error

    def read(self, columns: Mapping[str, str] | None, agent: str | None) -> Table:
        """A file whose columns the user maps is read as a table, whichever tool wrote it."""
        tools = {path: None if columns else _tool_of(path) for path in self.paths}
        batches = Batches([path for path, tool in tools.items() if tool == "batch input"])
        tables = []
        for index, (path, tool) in enumerate(tools.items(), len(tools) > 1):
            if tool != "batch input":
                table = self._by_tool(path, tool, batches) if tool else _as_table(path, columns, agent)
                tables.append(table.having(pl.col("row").cast(pl.Int64) + index * _ROWS_APART))
        if not sum(table.cells.height for table in tables):
            hint = "a batch needs its output file too, and Inspect its samples"
            raise PuppeteerError(f"{self.place} holds no call to import. {self.note() or hint}")
        if len({"answer" in table.cells.columns for table in tables}) > 1:
            raise PuppeteerError(f"{self.place}: only some files have a column answer; import those by themselves")
        cells = pl.concat([table.cells for table in tables], how="diagonal")
        unread = list(dict.fromkeys(name for table in tables for name in table.unread))
        table = Table(self.place, cells, any(table.semicolons for table in tables), unread)
        if agent is None or not any(tools.values()):
            return table
        if len(models := set(cells["agent"]) - {agent}) > 1:
            raise PuppeteerError(f"{self.place} has calls of {len(models)} models; leave out agent={agent}")
        return rows.with_agent(Table(self.place, cells.drop("agent")), agent)

    def note(self) -> str:
        counts = "; ".join(f"{count:,} {reason}" for reason, count in self.skipped.most_common(8))
        return counts and f"Calls that are left out, as neither right nor wrong: {counts}."

    def _by_tool(self, path: Path, tool: str, batches: Batches) -> Table:
        made, parts = self._rows(path, tool, batches), [pl.DataFrame(schema={"row": pl.Int64})]
        while batch := list(islice(made, 10_000)):
            names = {name: None for _, row in batch for name in row}
            texts = {name: pl.Series([text_of(row.get(name)) for _, row in batch], dtype=pl.String) for name in names}
            parts.append(as_text(pl.DataFrame({"row": [number for number, _ in batch], **texts})))
        return Table(str(path), pl.concat(parts, how="diagonal").with_columns(tool=pl.lit(tool)))

    def _rows(self, path: Path, tool: str, batches: Batches) -> Iterator[tuple[int, Row]]:
        number = 1
        readers: dict[str, Callable[[Record], Iterator[Row | Skipped]]] = {
            "Inspect": inspect_rows,
            "LiteLLM": litellm_rows,
            "OpenAI Batch": partial(batches.rows, path),
        }
        try:
            served = Served(path) if tool == "Puppeteer's server" else None
            read = served.rows if served else readers.get(tool) or LmEval(path).rows
            for number, record in (whole_lines if served else inspect_samples if tool == "Inspect" else json_records)(
                path
            ):
                if number > MAX_ROWS:
                    raise PuppeteerError(f"{path} is over the limit of {MAX_ROWS:,} rows; keep a random sample")
                yield from ((number, row) for row in self._kept(read, record, f"{path} row {number}"))
            if served:
                self.grader = next((name for name, kind in ANSWER_KINDS.items() if kind == served.extractor), None)
        except (LookupError, TypeError, AttributeError, ValueError, EOFError, OSError) as error:
            raise PuppeteerError(
                f"{path} row {number} is not as {tool} writes it ({type(error).__name__}: {str(error)[:100]}); mend or "
                "remove it, or map the file's fields with the setting columns"
            ) from error

    def _kept(self, read: Callable[[Record], Iterator[Row | Skipped]], record: Record, place: str) -> Iterator[Row]:
        try:
            for row in read(record):
                if not isinstance(row, Skipped) and row["question"].strip():
                    yield row
                else:
                    self.skipped[row.reason if isinstance(row, Skipped) else "have no question"] += 1
        except PuppeteerError as error:
            raise PuppeteerError(f"{place}: {error}") from error


def _tool_of(path: Path) -> str | None:
    if path.suffix == ".eval":
        return "Inspect"
    first: Any = None
    if "json" in Path(path.name.lower().removesuffix(".gz")).suffix:
        with suppress(PuppeteerError, ValueError, EOFError, OSError):  # the reader of tables says what is wrong
            _, first = next(json_records(path), (0, None))
    return next((tool for tool, keys in _KEYS.items() if isinstance(first, dict) and keys <= first.keys()), None)


def _as_table(path: Path, columns: Mapping[str, str] | None, agent: str | None) -> Table:
    try:
        table = read_table(path, rows.REQUIRED, rows.OPTIONAL, columns)
    except PuppeteerError as without_question:
        try:
            table = read_table(path, ("messages",), (*rows.REQUIRED, *rows.OPTIONAL), columns)
        except PuppeteerError:
            raise without_question from without_question.__cause__
    if "question" not in table.cells.columns:
        table = table.having(question=pl.lit(None, pl.String))
    table = rows.without_json_quotes(table)
    refuse_misleading_cells(table)
    table = table if agent is None else rows.with_agent(table, agent)
    rows.check_columns(table)
    return table
