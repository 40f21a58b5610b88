"""From logs of calls to an environment. Nothing is written until every row has passed, and no call is overwritten."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import polars as pl
from filelock import FileLock

from puppeteer.pool.environment import load_environment
from puppeteer.pool.spec import EnvSpec
from puppeteer.recording.importers import rows, summary
from puppeteer.recording.importers.files import LogFiles
from puppeteer.recording.importers.merging import merged
from puppeteer.recording.importers.prices import list_prices
from puppeteer.recording.importers.reads import with_reads, with_verdicts
from puppeteer.recording.importers.requests import with_requests
from puppeteer.recording.importers.scoring import Scored, read_answers, score_calls, score_waiting
from puppeteer.recording.importers.settings_file import OUTCOMES_FILE, Prices, first_text, settings_for, updated_text
from puppeteer.recording.importers.summary import Imported
from puppeteer.recording.outcomes import SCHEMA, read_outcomes, write_outcomes
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import write_text
from puppeteer.tasks.numbers import has_decimal_commas, numbers, numeric_replies
from puppeteer.tasks.tables import Table, as_text, listed

__all__ = ["OUTCOMES_FILE", "Imported", "import_calls", "import_table"]


def import_table(
    path: Path,
    out: Path,
    grader: str | None = None,
    prices: Prices | None = None,
    columns: Mapping[str, str] | None = None,
    agent: str | None = None,
) -> Imported:
    """Make the environment `out` from logs, or add them to it. `path` is a file, a folder or a pattern.

    `columns` maps our names to a table's. `agent` names the agent of every call, for the logs of one model.
    """
    files = LogFiles.at(path)
    with files.naming_rows():
        imported = _import(files.read(columns, agent), Path(out), grader or files.grader, prices or {})
    return replace(imported, notes=tuple(filter(None, (files.note(), *imported.notes))))


def import_calls(calls: pl.DataFrame, out: Path, grader: str | None = None, prices: Prices | None = None) -> Imported:
    """As `import_table`, from a data frame with the outcome table's columns."""
    known = [name for name in (*rows.REQUIRED, *rows.OPTIONAL) if name in calls.columns]
    table = Table("calls", as_text(calls.select(known).with_row_index("row", 1)))
    rows.check_columns(table)
    return _import(table, Path(out), grader, prices or {})


def _import(table: Table, out: Path, grader: str | None, prices: Prices) -> Imported:
    if out.exists() and not out.is_dir():
        raise PuppeteerError(f"out={out} is a file; name a folder")
    exists = (out / "env.yaml").exists()
    spec = load_environment(out).spec if exists else None
    if spec and not spec.outcomes:
        raise PuppeteerError(f"{out} already holds a different environment, which was not imported; choose another out")
    path = out / (spec.outcomes.path if spec and spec.outcomes else OUTCOMES_FILE)
    # Without the lock, the later of two imports would drop the calls of the earlier.
    with FileLock(path.with_suffix(".lock")) if exists else nullcontext():
        stored = read_outcomes(path) if spec else None
        calls, scored = _calls(table, grader, spec, stored)
        if not spec and path.exists() and not _holds(path, calls):
            raise PuppeteerError(f"{out} already holds a different environment; choose another out, or delete that one")
        return _save(out, path, calls, scored, prices, stored)


def _calls(
    table: Table, grader: str | None, spec: EnvSpec | None, stored: pl.DataFrame | None
) -> tuple[pl.DataFrame, Scored]:
    """All the calls that the environment is to hold."""
    absent = [name for name in (*rows.REQUIRED, *rows.OPTIONAL, *rows.OF_TOOLS) if name not in table.cells.columns]
    table = table.having(**dict.fromkeys(absent, pl.lit(None, pl.String)))
    decimal_commas = has_decimal_commas(table, ["cost", "score", "verdict", "seconds"])
    table, splits, task_notes = rows.with_tasks(with_requests(table), stored)
    table, sample_notes = rows.with_samples(table)
    table = with_verdicts(with_reads(table), decimal_commas)
    table = rows.with_costs(table, decimal_commas, not {"response", "tool_calls"} <= set(absent))
    table = numbers(table, "routed", decimal_commas, "write true or false", most=1)
    table = table.having(routed=pl.col("routed").fill_null(0) > 0)
    if grader in (None, "number"):
        table = numeric_replies(table, decimal_commas)
    # Once answers have been scored, all later ones must be read in the same way.
    outcomes = spec.outcomes if spec else None
    settled = outcomes if stored is not None and stored["score"].count() else None
    scored = score_calls(table, grader, "answer" not in absent, decimal_commas, settled)
    scored = replace(scored, notes=[*task_notes, *sample_notes, *scored.notes])
    calls = scored.table.cells.select(SCHEMA.names()).cast(SCHEMA)
    if stored is None or outcomes is None:
        return calls, scored
    if not settled and not (grader or calls["score"].count()):
        scored = replace(scored, extractor=outcomes.extractor) if outcomes.extractor else scored
        calls = read_answers(calls, scored.extractor) if "answer" in absent else calls
    elif outcomes.extractor and scored.extractor != outcomes.extractor:
        stored = read_answers(stored, scored.extractor)
    calls = merged(stored, calls)
    roles = calls.group_by("agent").agg(both=pl.col("verdict").is_null().n_unique() > 1).filter("both")["agent"]
    if len(roles):
        raise PuppeteerError(f'{table.place}: "{roles[0]}" would give both verdicts and answers; give it another name')
    if calls.height > stored.height:
        calls = calls.update(splits, on="task_id")
    return score_waiting(calls, grader, scored.extractor, table.place), scored


def _save(
    out: Path, path: Path, calls: pl.DataFrame, scored: Scored, prices: Prices, stored: pl.DataFrame | None
) -> Imported:
    file, agents = out / "env.yaml", summary.agent_figures(calls)
    names = agents["agent"].to_list()
    if unknown := [name for name in prices if name not in names]:
        raise PuppeteerError(f'prices: no agent is called "{unknown[0]}"; there are {", ".join(names)}')
    known = set() if stored is None else set(stored["agent"].unique())
    found = list_prices(calls, [name for name in names if name not in {*prices, *known}])
    unpriced = calls["agent"].filter(calls["cost"].is_null()).unique(maintain_order=True).to_list()
    settings = settings_for(agents, {**found, **prices}, unpriced, scored.extractor, scored.given_by)
    EnvSpec.checked(settings, "prices")
    remarks = [summary.estimated_note(calls), _list_price_note(list(found))]
    tasks, covered = summary.coverage(calls, agents)
    notes = [*scored.notes, *summary.advice(calls, agents, tasks, covered), *remarks]
    if stored is None:
        write_outcomes(path, calls)  # first, so that a folder with env.yaml is complete
        write_text(file, first_text(settings, remarks))
    else:
        text = updated_text(file, load_environment(out).spec, settings, summary.agent_figures(stored), prices)
        notes.append(_add(file, text, path, stored, calls))
    spec = load_environment(out).spec
    if scored.given_by:
        notes.append(f"In use, pass the answers of {', '.join(scored.given_by)}: they cannot be read from the replies.")
    if unpriced := [name for name in unpriced if name in spec.models and spec.models[name].price is None]:
        notes.append(f"Before training, give a price in {file} to {', '.join(unpriced)}.")
    if scored.table.unread:
        notes.append(f"Columns that were not used: {listed(scored.table.unread)}.")
    return Imported(out, scored.grader, scored.extractor, agents, tasks, covered, tuple(filter(None, notes)))


def _add(file: Path, text: str, path: Path, stored: pl.DataFrame, calls: pl.DataFrame) -> str:
    """env.yaml goes first: an agent that only the stored calls had would count as one that the user removed."""
    if edited := text != file.read_text("utf-8-sig"):
        write_text(file, text)
    if calls.equals(stored):
        return f"These calls were already imported there; {'only env.yaml' if edited else 'nothing'} was changed."
    write_outcomes(path, calls)
    rescored = calls["score"].head(stored.height).ne_missing(stored["score"]).sum()
    changed = f", and {rescored:,} of those have a new score" if rescored else ""
    return f"{calls.height - stored.height:,} calls were added to the {stored.height:,} that were there{changed}."


def _list_price_note(agents: Sequence[str]) -> str:
    return f"The prices of {listed(agents)} are list prices in dollars, from genai-prices." if agents else ""


def _holds(stored: Path, calls: pl.DataFrame) -> bool:
    try:
        return read_outcomes(stored).equals(calls)
    except PuppeteerError:
        return False
