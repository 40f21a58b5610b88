"""Checking the rows of a table of calls: which task and sample each row is, and what it cost."""

import json
from dataclasses import replace

import polars as pl

from puppeteer.models.tokens import likely_tokens
from puppeteer.recording.outcomes import rows_read
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import FIELDS
from puppeteer.tasks.headers import mapping, meant_for
from puppeteer.tasks.numbers import numbers
from puppeteer.tasks.readers import text_of
from puppeteer.tasks.splits import with_splits
from puppeteer.tasks.tables import Table, as_text, listed, quoted
from puppeteer.tasks.task import id_of

TOKENS = ("prompt_tokens", "completion_tokens")
REQUIRED = ("question",)
OPTIONAL = (
    *("agent", "response", "gold", "score", "cost", *TOKENS, "task_id", "answer", "split", "sample", "group"),
    *("reads", "verdict", "seconds", "call_id", *FIELDS, "tool_calls", "routed"),
)
OF_TOOLS = ("tool", "cut_off")  # what the readers of other tools' logs add: the tool's name, and "true" or "false"
MAX_AGENTS = 256
_JSON_TEXT = r'^"([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{4})*"$'


def check_columns(table: Table) -> None:
    """Name every column that the table lacks."""
    has = set(table.cells.columns)
    # Rows may have no label, but one under another name would be lost.
    label_elsewhere = any(meant_for(name, table.unread) for name in ("gold", "score"))
    needs = {
        '"question"': has & {"question", "messages"},
        '"agent", unless agent=NAME names the one that made all the calls': "agent" in has,
        '"response", or "answer" if that is already extracted': has & {"response", "answer", "tool_calls"},
        '"gold" (the right answer) or "score" (0 to 1)': has & {"gold", "score"} or not label_elsewhere,
        '"cost", or "prompt_tokens" and "completion_tokens"': has & {"cost", "response", "tool_calls"}
        or has >= set(TOKENS),
    }
    if lacking := [names for names, met in needs.items() if not met]:
        likely = [name for name in OPTIONAL if f'"{name}"' in " ".join(lacking) and meant_for(name, table.unread)]
        example = mapping(likely or [next(iter(lacking)).split('"')[1]], table.unread)
        others = f" Its other columns are {listed(table.unread)}." if table.unread else ""
        raise PuppeteerError(
            f"{table.place} needs a column {'; and '.join(lacking)}.{others} Add it, or map the file's own name for "
            f'it, as in "columns={example}"'
        )
    if table.cells.is_empty():
        raise PuppeteerError(f"{table.place} has no rows of data")


def with_agent(table: Table, name: str) -> Table:
    """For the log of one agent, which does not name it."""
    if "agent" in table.cells.columns:
        raise PuppeteerError(f"{table.place} has a column that names each call's agent; leave out agent={name}")
    if not name.strip():
        raise PuppeteerError("agent is empty; give the name of the model that made the calls, as in agent=small")
    return table.having(agent=pl.lit(name))


def without_json_quotes(table: Table) -> Table:
    """Tracing tools export each text as JSON, quotes and \\n included. A column that is so throughout is decoded."""
    for name in {"question", "response", "gold"} & set(table.cells.columns):
        cells = table.cells[name]
        if cells.head(100).str.contains(_JSON_TEXT).all() and cells.str.contains(_JSON_TEXT).all():
            texts = [cell and text_of(json.loads(cell)) for cell in cells]
            table = table.having(*as_text(table.cells.select("row", pl.Series(name, texts, pl.String))))
    return table


def check_answers(table: Table) -> None:
    """Many logs call the right answer `answer`. As the calls' own, it would have all agents agree on every task."""
    tasks = table.cells.group_by("task_id").agg(
        answers=pl.col("answer").n_unique(), spread=pl.col("score").max() - pl.col("score").min()
    )
    always_equal = tasks["answers"].max() == 1
    if always_equal and tasks.filter(spread=1).height:
        table.having(best=pl.col("score").max().over("task_id")).refuse(
            pl.col("best") - pl.col("score") == 1,
            lambda row: (
                f"answer is {quoted(row['answer'])} in all calls of the task, right or wrong; if that column holds the "
                'right answer, say so with "columns={gold: answer}"'
            ),
        )


def with_costs(table: Table, decimal_commas: bool, has_responses: bool) -> Table:
    """Read costs and tokens as numbers. For an agent that has no cost at all, missing tokens are estimated."""
    fix = "give a number, or token counts and a price"
    table = numbers(table, "cost", decimal_commas, fix)
    table = numbers(table, "seconds", decimal_commas, "give the call's latency as a number of seconds")
    for name in TOKENS:
        table = numbers(table, name, decimal_commas, "give a count")
    unknown = pl.col("cost").is_null() & pl.any_horizontal(pl.col(*TOKENS).is_null())
    may_estimate = pl.col("cost").is_null().all().over("agent") | pl.col("tool").is_not_null()
    table = table.having(estimated_tokens=unknown & may_estimate & has_responses)
    table.refuse(unknown & ~pl.col("estimated_tokens"), lambda _: f"cost is empty; {fix}")
    if table.cells["estimated_tokens"].any():
        texts = table.cells.select(
            asked=pl.concat_str(pl.coalesce("messages", "question"), *FIELDS[1:], ignore_nulls=True),
            written=pl.concat_str("response", "tool_calls", ignore_nulls=True),
        )
        asked, written = (pl.Series([likely_tokens(cell or "") for cell in column]) for column in texts)
        read = pl.Series([sum(written[row] for row in rows) for rows in rows_read(table.cells).to_list()])
        for name, estimate in zip(TOKENS, (asked + read, written), strict=True):
            table = table.having(pl.col(name).fill_null(pl.when("estimated_tokens").then(estimate)))
    return table


def with_tasks(table: Table, stored: pl.DataFrame | None) -> tuple[Table, pl.DataFrame, list[str]]:
    """Fill in `task_id` and `split`, and give all rows of a task one spelling of its question.

    The tasks of the `stored` calls take part as row 0, so that new calls join them. Their splits are returned too.
    """
    table.refuse_empty("question", "agent")
    table = table.having(pl.col("question", "agent", "task_id").str.strip_chars())
    table = table.having(pl.col("agent").str.normalize("NFC"), pl.col("row").cast(pl.Int64))
    if stored is not None:
        _check_agents(_after(table, stored.select("agent").unique(maintain_order=True)))
        table = _after(table, stored.select("task_id", "question", "split", "group", *FIELDS).unique("task_id"))
    else:
        _check_agents(table)
    table, moved = with_splits(table)
    # The same words with other tools or another history are another task.
    request = pl.concat_str(*FIELDS, separator="\n", ignore_nulls=True)
    table = table.having(wording=pl.struct("wording", request).hash())
    firsts = table.cells.select("wording", "question", *FIELDS).unique("wording", keep="first")
    texts = (batch.select(pl.col("question") + request).to_series() for batch in firsts.iter_slices(10_000))
    names = pl.concat([pl.Series([id_of(text) for text in batch], dtype=pl.String) for batch in texts])
    made_up = pl.col("wording").replace_strict(firsts["wording"], names)
    # A row without a task_id joins the task that other rows name for its question.
    table = table.having(task_id=pl.coalesce("task_id", pl.col("task_id").min().over("wording"), made_up))
    table.having(first=pl.col("row").first().over("task_id")).refuse(
        pl.col("wording") != pl.col("wording").first().over("task_id"),
        lambda row: (
            f"task_id {quoted(row['task_id'])} has another question in "
            f"{f'row {first}' if (first := row['first']) else 'the environment'}; give each question its own "
            "task_id, and leave the agent's prompt out of question"
        ),
    )
    notes = [f"{moved:,} questions or groups had two splits; each is now in the more held-out one."] if moved else []
    cells = table.cells.drop("wording")
    cells = cells.with_columns(pl.col("question").first().over("task_id"), pl.col("group").min().over("task_id"))
    earlier = cells.select("row", "task_id", "split").filter(row=0).drop("row")
    return replace(table, cells=cells.slice(earlier.height)), earlier, notes


def _after(table: Table, earlier: pl.DataFrame) -> Table:
    return replace(table, cells=pl.concat([earlier.with_columns(row=pl.lit(0, pl.Int64)), table.cells], how="diagonal"))


def _check_agents(table: Table) -> None:
    names = table.cells.select("row", "agent").unique("agent", keep="first", maintain_order=True)
    if names.height > MAX_AGENTS:
        raise PuppeteerError(
            f"{table.place} names {names.height:,} agents, over the limit of {MAX_AGENTS}; the column agent should "
            "hold a model and role, not a call's id"
        )
    # A slip of the keyboard would make one agent two, each with holes in its record.
    key = pl.col("agent").str.normalize("NFKC").str.to_lowercase().str.strip_chars_end(".")
    Table(table.place, names.with_columns(other=pl.col("agent").first().over(key))).refuse(
        pl.col("agent") != pl.col("other"),
        lambda row: f"the agent {quoted(row['agent'])} is {quoted(row['other'])} in an earlier row; spell it one way",
    )


def with_samples(table: Table) -> tuple[Table, list[str]]:
    """Number the calls of each task and agent from 0, in the order of `sample` and then of the rows."""
    table = numbers(table, "sample", False, "give a whole number, or leave it empty")
    # Without a sample number, equal rows may be two calls that gave one reply.
    texts = pl.col("response", "answer", "reads", "tool_calls").hash()  # comparing them whole would copy them
    call = pl.struct("task_id", "agent", "sample", "score", "verdict", texts)
    cells = table.cells.with_columns(logged_sample="sample")
    if cells["call_id"].count():
        cells = cells.filter(pl.col("call_id").is_null() | pl.struct("task_id", "agent", "call_id").is_first_distinct())
    if cells["sample"].is_not_null().any():
        cells = cells.filter(pl.col("sample").is_null() | call.is_first_distinct())
    dropped = table.cells.height - cells.height
    cells = cells.with_row_index("order")
    keys = cells.select("task_id", "agent", "sample", "order").sort("sample", "order", nulls_last=True)
    keys = keys.with_columns(sample=pl.int_range(pl.len(), dtype=pl.Int32).over("task_id", "agent")).sort("order")
    cells = cells.with_columns(keys["sample"])
    notes = [f"{dropped:,} rows repeat a call, with its id or sample number, and were left out."] if dropped else []
    return replace(table, cells=cells), notes
