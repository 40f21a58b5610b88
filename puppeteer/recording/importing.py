"""From logs of calls to an environment. Nothing is written until every row has passed, and nothing is overwritten."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from puppeteer.pool.environment import load_environment
from puppeteer.pool.spec import EnvSpec
from puppeteer.recording.importers import rows
from puppeteer.recording.importers.reads import with_reads, with_verdicts
from puppeteer.recording.importers.scoring import Scored, score_calls
from puppeteer.recording.logged_steps import covered_tasks, replayable, usual_calls
from puppeteer.recording.outcomes import SCHEMA, read_outcomes, write_outcomes
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import write_text
from puppeteer.tasks.cell_checks import refuse_misleading_cells
from puppeteer.tasks.numbers import has_decimal_commas, numeric_replies
from puppeteer.tasks.tables import Table, as_text, listed, read_table
from puppeteer.tasks.task import SPLITS

Prices = Mapping[str, Mapping[str, float]]  # by agent, as `price` in env.yaml

OUTCOMES_FILE = "outcomes.parquet"
MAX_CALLS = 32
_HEADING = """\
# Made by `puppeteer import`. Edit prices and `calls`, or remove agents, as you like.
# A price is per million tokens, as in {input: 0.1, output: 0.4}; it applies to calls that were logged without a cost.
"""


@dataclass(frozen=True)
class Imported:
    """What an import made. Printed, it is the summary for the user."""

    folder: Path
    grader: str | None  # None if the logs' own scores were enough
    extractor: str | None
    agents: pl.DataFrame  # agent, tasks, calls (per episode), accuracy, unanswered, approved, reads
    tasks: dict[str, int]  # by split
    covered: dict[str, int]  # by split: the tasks that hold every call that a policy could make
    notes: tuple[str, ...]

    def __str__(self) -> str:
        total, covered = sum(self.tasks.values()), sum(self.covered.values())
        width = max(map(len, ["agent", *self.agents["agent"]]))
        scores = f"the {self.grader} grader" if self.grader else "the table"
        answers = f"read as {self.extractor}" if self.extractor else "as given"
        return "\n".join(
            [
                f"{self.folder}: {total:,} tasks ({_by_split(self.tasks)}); scores from {scores}, answers {answers}.",
                f"{'agent':<{width}}  coverage  calls  accuracy  no answer",
                *(
                    f"{agent:<{width}}  {tasks / total:>8.1%}  {calls:>5}  "
                    + (f"{accuracy:>8.1%}  {unanswered:>9.1%}" if approved is None else f"approves {approved:.1%}")
                    for agent, tasks, calls, accuracy, unanswered, approved, _ in self.agents.rows()
                ),
                f"Fully covered: {covered:,} of {total:,} tasks ({_by_split(self.covered)}).",
                *self.notes,
            ]
        )


def import_table(
    path: Path,
    out: Path,
    grader: str | None = None,
    prices: Prices | None = None,
    columns: Mapping[str, str] | None = None,
    agent: str | None = None,
) -> Imported:
    """Make the environment `out` from a file with a row per call.

    `columns` maps our names to the file's. `agent` names the agent of every call, for a file that has no such column.
    """
    table = rows.without_json_quotes(read_table(path, rows.REQUIRED, rows.OPTIONAL, columns))
    refuse_misleading_cells(table)
    return _import(table if agent is None else rows.with_agent(table, agent), out, grader, prices or {})


def import_calls(calls: pl.DataFrame, out: Path, grader: str | None = None, prices: Prices | None = None) -> Imported:
    """As `import_table`, from a data frame with the outcome table's columns."""
    known = [name for name in (*rows.REQUIRED, *rows.OPTIONAL) if name in calls.columns]
    return _import(Table("calls", as_text(calls.select(known).with_row_index("row", 1))), out, grader, prices or {})


def _import(table: Table, out: Path, grader: str | None, prices: Prices) -> Imported:
    out = Path(out)
    rows.check_columns(table)
    absent = [name for name in rows.OPTIONAL if name not in table.cells.columns]
    table = table.having(**dict.fromkeys(absent, pl.lit(None, pl.String)))
    decimal_commas = has_decimal_commas(table, ["cost", "score", "verdict", "seconds"])
    table, task_notes = rows.with_tasks(table)
    table, sample_notes = rows.with_samples(table)
    table = with_verdicts(with_reads(table), decimal_commas)
    table = rows.with_costs(table, decimal_commas, "response" not in absent)
    if grader in (None, "number"):
        table = numeric_replies(table, decimal_commas)
    scored = score_calls(table, grader, "answer" not in absent, decimal_commas)
    calls = scored.table.cells.select(SCHEMA.names()).cast(SCHEMA)
    agents = _agents(calls)
    if unknown := [name for name in prices if name not in agents["agent"]]:
        raise PuppeteerError(f'prices: no agent is called "{unknown[0]}"; there are {", ".join(agents["agent"])}')
    unpriced = calls.filter(pl.col("cost").is_null())["agent"].unique(maintain_order=True).to_list()
    spec, written = _write(out, calls, _settings(scored, agents, prices, unpriced), prices)
    tasks, covered = _coverage(calls, agents)
    notes = [*task_notes, *sample_notes, *scored.notes, *_advice(calls, agents, tasks, covered)]
    if scored.given_by:
        notes.append(f"In use, pass the answers of {', '.join(scored.given_by)}: they cannot be read from the replies.")
    if unpriced := [name for name in unpriced if name in spec.models and spec.models[name].price is None]:
        notes.append(f"Before training, give a price in {out / 'env.yaml'} to {', '.join(unpriced)}.")
    if estimated := _estimated(calls):
        notes.append(estimated)
    if table.unread:
        notes.append(f"Columns that were not used: {listed(table.unread)}.")
    if not written:
        notes.append("These calls were already imported there; nothing was changed.")
    return Imported(out, scored.grader, scored.extractor, agents, tasks, covered, tuple(notes))


def _agents(calls: pl.DataFrame) -> pl.DataFrame:
    """An agent that reads others keeps all its calls, since each may be the only one that read its draft."""
    reads = (pl.col("reads").list.len() > 0).any()
    usual = pl.col("agent").replace_strict(usual_calls(calls)).clip(upper_bound=MAX_CALLS)
    most = pl.when(reads.over("agent")).then(pl.col("sample").max().over("agent") + 1).otherwise(usual)
    return (
        calls.with_columns(calls=most)
        .filter(pl.col("sample") < pl.col("calls"))
        .group_by("agent", maintain_order=True)
        .agg(
            tasks=(pl.col("sample") == 0).sum(),
            calls=pl.col("calls").first(),
            accuracy=pl.col("score").mean(),
            unanswered=pl.col("answer").is_null().mean(),
            approved=pl.col("verdict").mean(),
            reads=reads,
        )
    )


def _coverage(calls: pl.DataFrame, agents: pl.DataFrame) -> tuple[dict[str, int], dict[str, int]]:
    """By split, the tasks, and those of them that are fully covered."""
    most = dict(agents.select("agent", "calls").rows())
    tasks = calls.select("task_id", "split").unique()
    held = replayable(calls.select("task_id", "agent", "sample", "reads"), most)
    covered = tasks.filter(pl.col("task_id").is_in(covered_tasks(held, most).implode()))
    every, full = ({split: int((part["split"] == split).sum()) for split in SPLITS} for part in (tasks, covered))
    return every, full


def _advice(calls: pl.DataFrame, agents: pl.DataFrame, tasks: dict[str, int], covered: dict[str, int]) -> list[str]:
    notes = []
    if (
        spare := calls.select("agent", "sample")
        .join(agents, on="agent")
        .filter(pl.col("sample") >= pl.col("calls"))
        .height
    ):
        notes.append(
            f"{spare:,} repeats that few tasks have are stored but unused; raise `calls` in env.yaml to use them."
        )
    if empty := [split for split in SPLITS if not tasks[split]]:
        notes.append(f"No task is in {' or '.join(empty)}; log more tasks, or change the split column.")
    if tasks["test"] and not covered["test"]:
        notes.append(
            "Policies are compared on fully covered test tasks, and there are none; log every agent on some tasks, or "
            "remove the rarest agents from env.yaml."
        )
    return notes


def _estimated(calls: pl.DataFrame) -> str:
    """What the summary and env.yaml say of estimated tokens; empty if there are none."""
    names = calls.select("agent", "estimated_tokens").filter("estimated_tokens")["agent"]
    if names.is_empty():
        return ""
    return (
        f"The tokens of {len(names):,} calls by {listed(names.unique(maintain_order=True).to_list())} are estimated "
        "from the question and the reply, so they leave out prompts and hidden reasoning."
    )


def _by_split(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())


def _settings(scored: Scored, agents: pl.DataFrame, prices: Prices, unpriced: list[str]) -> dict[str, Any]:
    priced = {name: {"price": None} for name in unpriced} | {name: {"price": dict(prices[name])} for name in prices}
    return {
        "outcomes": {"path": OUTCOMES_FILE, "extractor": scored.extractor, "given_by": scored.given_by},
        "models": {name: {"kind": "log", **priced.get(name, {})} for name in agents["agent"]},
        "agents": {
            row["agent"]: {"model": row["agent"], "calls": row["calls"]}
            | ({"reads": "logged"} if row["reads"] else {})
            | ({} if row["approved"] is None else {"gives": "verdict"})
            for row in agents.rows(named=True)
        },
    }


def _write(out: Path, calls: pl.DataFrame, settings: dict[str, Any], prices: Prices) -> tuple[EnvSpec, bool]:
    """The environment that `out` then holds, and whether it is new. The same import again keeps the user's edits."""
    spec, file, stored = EnvSpec.checked(settings, "prices"), out / "env.yaml", out / OUTCOMES_FILE
    if out.exists() and not out.is_dir():
        raise PuppeteerError(f"out={out} is a file; name a folder")
    if not file.exists() and (not stored.exists() or _holds(stored, calls)):
        write_outcomes(stored, calls)  # first, so that a folder with env.yaml is complete
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True, default_flow_style=None, width=120)
        estimated = _estimated(calls)
        write_text(file, _HEADING + (estimated and f"# {estimated}\n") + text)
        return spec, True
    if _holds(stored, calls):
        found = load_environment(out).spec
        if found.outcomes == spec.outcomes and all(found.models.get(name) == spec.models[name] for name in prices):
            return found, False
    raise PuppeteerError(f"{out} already holds a different environment; choose another out, or delete that one")


def _holds(stored: Path, calls: pl.DataFrame) -> bool:
    try:
        return read_outcomes(stored).equals(calls)
    except PuppeteerError:
        return False
