"""The stored form of imported logs: one Parquet file with a row per call, checked and graded."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from puppeteer.pool.spec import LogModel, suggestion
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import replacing
from puppeteer.router.messages import FIELDS

FORMAT_VERSION = 2
_ROWS_AT_ONCE = 20_000  # that are encoded, which takes several times their room
_VERSION_KEY = "puppeteer_format"

READS = pl.List(pl.Struct({"agent": pl.String, "sample": pl.Int32}))
SCHEMA = pl.Schema(
    {
        "task_id": pl.String(),
        "question": pl.String(),
        "split": pl.String(),  # train, validation or test
        "agent": pl.String(),
        "sample": pl.Int32(),  # 0, 1, 2 ... within a task and agent, without gaps
        "response": pl.String(),
        "answer": pl.String(),  # canonical; null if the reply has none
        "score": pl.Float64(),  # null while the call has no label
        "cost": pl.Float64(),  # null where the tokens and the model's price give it
        "prompt_tokens": pl.Float64(),
        "completion_tokens": pl.Float64(),
        "estimated_tokens": pl.Boolean(),  # whether the tokens were estimated from the text, as the log had none
        "group": pl.String(),  # as the log gave it, or null
        "reads": READS,  # the calls of the same task that this one read, oldest first
        "verdict": pl.Float64(),  # a checker's opinion of the one call that it read; its score is 0
        "seconds": pl.Float64(),
        "gold": pl.String(),  # as the log gave it, or null
        "call_id": pl.String(),  # the log's own name for the call, or null
        "routed": pl.Boolean(),  # whether the task has only the calls that a router or a rule chose to make
        # JSON text in OpenAI's shapes. A plain question has none; otherwise `question` is what the user wrote.
        **dict.fromkeys((*FIELDS, "tool_calls"), pl.String()),
    }
)
_ADDED_IN_FORMAT_2 = {"estimated_tokens": pl.lit(False), "routed": pl.lit(False), "reads": pl.lit([], READS)} | {
    name: pl.lit(None, SCHEMA[name])
    for name in ("group", "verdict", "seconds", "gold", "call_id", *FIELDS, "tool_calls")
}


def write_outcomes(path: Path, calls: pl.DataFrame) -> None:
    with replacing(path) as file:
        calls.select(SCHEMA.names()).cast(SCHEMA).write_parquet(
            file, row_group_size=_ROWS_AT_ONCE, metadata={_VERSION_KEY: str(FORMAT_VERSION)}
        )


def read_outcomes(path: Path, columns: list[str] | None = None) -> pl.DataFrame:
    try:
        with path.open("rb") as file:
            version = pl.read_parquet_metadata(file).get(_VERSION_KEY)
        if version is None:
            raise PuppeteerError(f"{path} was not written by `puppeteer import`; import it first")
        if int(version) > FORMAT_VERSION:
            raise PuppeteerError(f"{path} has format {version}, newer than this release reads; upgrade Puppeteer")
        calls = pl.scan_parquet(path, glob=False)
        stored = calls.collect_schema()
        calls = calls.with_columns(**{name: value for name, value in _ADDED_IN_FORMAT_2.items() if name not in stored})
        return calls.select(columns or SCHEMA.names()).collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise PuppeteerError(f"cannot read the imported calls {path}: {error}") from error


def rows_read(calls: pl.DataFrame) -> pl.Series:
    """For each call, the positions in `calls` of those that it read; null stands for one that is not there."""
    places = calls.select("task_id", "agent", "sample", "reads").with_row_index("at")
    links = places.filter(pl.col("reads").list.len() > 0).select("task_id", "reads", reader="at")
    links = links.explode("reads").unnest("reads")
    links = links.join(places.drop("reads"), ["task_id", "agent", "sample"], "left", maintain_order="left")
    read = links.group_by("reader").agg(read=pl.col("at").cast(pl.Int32))
    return places.join(read, left_on="at", right_on="reader", how="left", maintain_order="left")["read"].fill_null([])


def levels(read: pl.Series) -> pl.Series:
    """The length of the longest chain of readers that ends in each call; null after a missing call or a circle."""
    level = pl.zeros(len(read), pl.Int32, eager=True)
    waiting = pl.DataFrame({"read": read}).with_row_index("at").filter(pl.col("read").list.len() > 0).explode("read")
    level.scatter(waiting["at"], None)
    while True:
        found = waiting.with_columns(before=level.gather(waiting["read"]))
        ready = found.group_by("at").agg(pl.col("before").max() + 1, whole=~pl.col("before").has_nulls())
        if (ready := ready.filter("whole")).is_empty():
            return level
        level.scatter(ready["at"], ready["before"])
        waiting = waiting.join(ready, "at", "anti")


def mistakes_in_logs(sections: Mapping[str, Any], folder: Path) -> Iterator[str]:
    """For `check`: where the sections of an env.yaml do not fit its imported calls."""
    if not sections.get("outcomes"):
        return
    try:
        calls = read_outcomes(folder / sections["outcomes"].path, ["agent", "sample", "cost"])
    except PuppeteerError as error:
        yield f"outcomes: {error}"
        return
    logged = calls["agent"].unique(maintain_order=True).to_list()
    unpriced = dict(calls.filter(pl.col("cost").is_null()).group_by("agent").agg(pl.col("sample").min()).rows())
    for name, agent in sections.get("agents", {}).items():
        model = agent and sections.get("models", {}).get(agent.model)
        if name not in logged and isinstance(model, LogModel):
            yield f"agents.{name}: the imported calls have none by this agent; {suggestion(name, logged)}"
        elif model and model.price is None and unpriced.get(name, agent.calls) < agent.calls:
            yield f"models.{agent.model}: its calls have only tokens; give a price, as {{input: 0.1, output: 0.4}}"
