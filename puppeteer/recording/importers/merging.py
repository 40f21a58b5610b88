"""Adding calls to those that an environment already holds. A call that is there is not added again."""

import polars as pl

from puppeteer.recording.outcomes import READS, rows_read

_CONTENT = ("task_id", "agent", "response", "tool_calls", "verdict", "cost", "prompt_tokens", "completion_tokens")


def merged(stored: pl.DataFrame, new: pl.DataFrame) -> pl.DataFrame:
    """Stored calls keep their places and sample numbers, and take the new score or gold answer if there is one."""
    stored, new = stored.with_columns(key=_keys(stored)), new.with_columns(key=_keys(new))
    held = stored.group_by("task_id", "agent").len("held")
    numbers = new.select("key", "task_id", "agent", "sample").join(
        stored.select("key", known="sample"), "key", "left", maintain_order="left"
    )
    numbers = numbers.join(held, ["task_id", "agent"], "left", maintain_order="left")
    added = pl.when(pl.col("known").is_null()).then("sample").rank("ordinal").over("task_id", "agent") - 1
    samples = numbers.select(pl.coalesce("known", pl.col("held").fill_null(0) + added).cast(pl.Int32)).to_series()
    renumbered = pl.DataFrame({"agent": new["agent"], "sample": samples}).to_struct()
    new = new.with_columns(sample=samples, reads=_of_read(new, renumbered).cast(READS))
    stored = stored.update(new.select("key", "score", "gold", "routed"), on="key")
    return pl.concat([stored, new.filter(numbers["known"].is_null())]).drop("key")


def _keys(calls: pl.DataFrame) -> pl.Series:
    """A call is known by its id. Without one it is known by its content, by what it read, and by how often it came."""

    def counted(values: pl.Series) -> pl.Series:
        frame = values.to_frame("value")
        return frame.select(pl.struct("value", seen=pl.int_range(pl.len()).over("value")).hash()).to_series()

    content = pl.struct(*_CONTENT, answer=pl.when(pl.col("response") == "").then("answer")).hash()
    named = pl.when(pl.col("call_id").is_not_null()).then(pl.struct("task_id", "agent", "call_id").hash())
    own = calls.select(pl.coalesce(named, content)).to_series()
    read = _of_read(calls, counted(own).cast(pl.String)).list.join(" ")
    return counted(pl.DataFrame({"own": own, "read": read}).hash_rows())


def _of_read(calls: pl.DataFrame, values: pl.Series) -> pl.Series:
    """For each call, the list of the `values` of the calls that it read."""
    read = rows_read(calls).to_frame("read").with_row_index("at")
    links = read.filter(pl.col("read").list.len() > 0).explode("read")
    lists = links.with_columns(value=values.gather(links["read"])).group_by("at").agg("value")
    return read.join(lists, "at", "left", maintain_order="left")["value"].fill_null([])
