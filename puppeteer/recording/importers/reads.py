"""Calls that read other calls: which ones they read, and the verdicts of checkers."""

import json
from typing import Any

import polars as pl

from puppeteer.recording.outcomes import READS, levels, rows_read
from puppeteer.tasks.numbers import numbers
from puppeteer.tasks.tables import Table, quoted


def with_reads(table: Table) -> Table:
    """Turn the text of `reads` into calls, under the sample numbers that `with_samples` gave them."""
    written = table.cells["reads"].drop_nulls().unique()
    parsed = pl.Series([_calls_in(text) for text in written], dtype=READS)
    named = table.cells.select("reads").join(
        pl.DataFrame({"reads": written, "named": parsed}), "reads", "left", maintain_order="left"
    )
    table.having(named["named"]).refuse(
        pl.col("reads").is_not_null() & pl.col("named").is_null(),
        lambda row: f'reads is {quoted(row["reads"])}; give [agent, sample] pairs as JSON, such as [["draft", 0]]',
    )
    table = table.having(reads=named["named"].fill_null([]))
    if not parsed.list.len().sum():
        return table
    cells = table.cells.select("order").join(_renumbered(table), "order", "left", maintain_order="left")
    table = table.having(reads=cells["renumbered"].fill_null([]))
    table.having(level=levels(rows_read(table.cells))).refuse(
        pl.col("level").is_null(),
        lambda row: (
            f"by reads, this call of {quoted(row['agent'])} waits for itself or for a circle of calls; "
            "a call can read only calls that ended before it"
        ),
    )
    return table


def _calls_in(text: str) -> list[dict[str, Any]] | None:
    try:
        items = json.loads(text)
        pairs = [[item["agent"], item["sample"]] if isinstance(item, dict) else item for item in items]
        if not isinstance(items, list) or not all(isinstance(pair, list) for pair in pairs):
            return None
        calls = [(str(agent).strip(), float(sample)) for agent, sample in pairs]
    except (ValueError, TypeError, KeyError, OverflowError, RecursionError):
        return None
    whole = all(sample.is_integer() and 0 <= sample < 2**31 for _, sample in calls)
    return [{"agent": agent, "sample": int(sample)} for agent, sample in dict.fromkeys(calls)] if whole else None


def _renumbered(table: Table) -> pl.DataFrame:
    """For each row that reads: the same calls by their new numbers. One record of a log may give several rows."""
    logged = pl.coalesce("logged_sample", "sample").cast(pl.Float64)
    calls = table.cells.group_by("task_id", "agent", logged=logged).agg(new=pl.col("sample").first(), found=pl.len())
    links = table.cells.filter(pl.col("reads").list.len() > 0).select("row", "order", "task_id", "reads")
    links = links.explode("reads").unnest("reads")
    links = links.with_columns(pl.col("agent").str.normalize("NFC"), logged=pl.col("sample").cast(pl.Float64))
    links = links.join(calls, ["task_id", "agent", "logged"], "left", maintain_order="left")
    Table(table.place, links).refuse(
        pl.col("found").fill_null(0) != 1,
        lambda row: (
            f"reads names sample {row['sample']} of {quoted(row['agent'])}, but this task has "
            + (
                f"{row['found']} such calls; give each of an agent's calls on a task its own sample number"
                if row["found"]
                else "no such call; add its row, or correct reads (without a sample column, samples count from 0)"
            )
        ),
    )
    return links.group_by("order").agg(renumbered=pl.struct("agent", sample=pl.col("new").cast(pl.Int32)))


def with_verdicts(table: Table, decimal_commas: bool) -> Table:
    """Read `verdict` as a number. An agent that gives one is a checker, and must give nothing else."""
    table = numbers(table, "verdict", decimal_commas, "give a number from 0 to 1, or true or false", most=1)
    judges = pl.col("verdict").is_not_null()
    if table.cells["verdict"].is_null().all():
        return table
    table.refuse(
        judges & (pl.col("reads").list.len() != 1),
        lambda row: f"a verdict is about one call, but reads names {len(row['reads']) or 'none'}; name that one call",
    )
    table.refuse(
        judges & (pl.col("answer").is_not_null() | pl.col("score").is_not_null()),
        lambda _: "a row with a verdict has no answer and no score of its own; leave those empty",
    )
    table.having(first=pl.col("row").filter(judges).first().over("agent")).refuse(
        ~judges & pl.col("first").is_not_null(),
        lambda row: (
            f"verdict is empty, but {quoted(row['agent'])} gives one in row {row['first']}; an agent gives verdicts or "
            "answers, so fill it in, or give the two roles different names"
        ),
    )
    checkers = table.cells.filter(judges)["agent"].unique().to_list()
    table.refuse(
        judges & pl.col("reads").list.first().struct["agent"].is_in(checkers),
        lambda _: "this verdict is about another verdict; in reads, name the call whose answer was checked",
    )
    return table


def helper_agents(cells: pl.DataFrame) -> list[str]:
    """The agents that mostly write for another to answer from, as a planner or a critic does. They need no answer."""
    answering = cells.filter(pl.col("verdict").is_null() & (pl.col("reads").list.len() > 0))
    read = answering.select("task_id", "reads").explode("reads").unnest("reads").unique().group_by("agent").len("read")
    shares = cells.group_by("agent", maintain_order=True).len().join(read, "agent", maintain_order="left")
    return shares.filter(pl.col("read") > pl.col("len") / 2)["agent"].to_list()
