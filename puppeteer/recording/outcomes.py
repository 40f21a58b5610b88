"""The stored form of imported logs: one Parquet file with a row per call, checked and graded."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import polars as pl

from puppeteer.pool.spec import suggestion
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import replacing

FORMAT_VERSION = 2
_VERSION_KEY = "puppeteer_format"

SCHEMA = pl.Schema(
    {
        "task_id": pl.String,
        "question": pl.String,
        "split": pl.String,  # train, validation or test
        "agent": pl.String,
        "sample": pl.Int32,  # 0, 1, 2 ... within a task and agent, without gaps
        "response": pl.String,
        "answer": pl.String,  # canonical; null if the reply has none
        "score": pl.Float64,
        "cost": pl.Float64,  # null where the tokens and the model's price give it
        "prompt_tokens": pl.Float64,
        "completion_tokens": pl.Float64,
        "estimated_tokens": pl.Boolean,  # whether the tokens were estimated from the text, as the log had none
        "group": pl.String,  # as the log gave it, or null
    }
)
_ADDED_IN_FORMAT_2 = {"estimated_tokens": pl.lit(False), "group": pl.lit(None, pl.String)}


def write_outcomes(path: Path, calls: pl.DataFrame) -> None:
    with replacing(path) as file:
        calls.select(SCHEMA.names()).cast(SCHEMA).write_parquet(file, metadata={_VERSION_KEY: str(FORMAT_VERSION)})


def read_outcomes(path: Path, columns: list[str] | None = None) -> pl.DataFrame:
    try:
        with path.open("rb") as file:
            version = pl.read_parquet_metadata(file).get(_VERSION_KEY)
        if version is None:
            raise PuppeteerError(f"{path} was not written by `puppeteer import`; import it first")
        if int(version) > FORMAT_VERSION:
            raise PuppeteerError(f"{path} has format {version}, newer than this release reads; upgrade Puppeteer")
        calls = pl.scan_parquet(path, glob=False).with_columns(**_ADDED_IN_FORMAT_2 if int(version) == 1 else {})
        return calls.select(columns or SCHEMA.names()).collect()
    except (OSError, pl.exceptions.PolarsError) as error:
        raise PuppeteerError(f"cannot read the imported calls {path}: {error}") from error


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
        if name not in logged:
            yield f"agents.{name}: the imported calls have none by this agent; {suggestion(name, logged)}"
        elif model and model.price is None and unpriced.get(name, agent.calls) < agent.calls:
            yield f"models.{agent.model}: its calls have only tokens; give a price, as {{input: 0.1, output: 0.4}}"
