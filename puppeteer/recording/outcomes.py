"""The stored form of imported logs: one Parquet file with a row per call, checked and graded."""

from pathlib import Path

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import replacing

FORMAT_VERSION = 1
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
    }
)


def write_outcomes(path: Path, calls: pl.DataFrame) -> None:
    with replacing(path) as file:
        calls.select(SCHEMA.names()).cast(SCHEMA).write_parquet(file, metadata={_VERSION_KEY: str(FORMAT_VERSION)})


def read_outcomes(path: Path) -> pl.DataFrame:
    try:
        with path.open("rb") as file:
            version = pl.read_parquet_metadata(file).get(_VERSION_KEY)
        if version is None:
            raise PuppeteerError(f"{path} was not written by `puppeteer import`; import it first")
        if int(version) > FORMAT_VERSION:
            raise PuppeteerError(f"{path} has format {version}, newer than this release reads; upgrade Puppeteer")
        return pl.read_parquet(path, glob=False)
    except (OSError, pl.exceptions.PolarsError) as error:
        raise PuppeteerError(f"cannot read the imported calls {path}: {error}") from error
