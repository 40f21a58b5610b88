"""What all converters share: where the files come from, and which of their calls are kept."""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote
from urllib.request import urlopen

import polars as pl

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.task import id_of

GITHUB = "https://raw.githubusercontent.com"
CHARACTERS_PER_TOKEN = 4  # for the sources that hold no token counts

Read = Callable[[str], bytes]  # a file, by its path in the source's repository
Call = dict[str, Any]  # a row of the outcome table


@dataclass(frozen=True)
class Source:
    repository: str
    commit: str
    grader: str
    prices: dict[str, tuple[float, float]]  # by agent: dollars per million input and output tokens
    calls: Callable[[Read, bool], Iterator[Call]]  # the flag asks for the source's plainer rules, if it has any
    # The repository and commit of each top folder that comes from another.
    elsewhere: dict[str, tuple[str, str]] = field(default_factory=dict)


def from_folder(folder: Path) -> Read:
    def read(path: str) -> bytes:
        if not (folder / path).is_file():
            raise PuppeteerError(f"{folder / path} is missing; --from takes the folder that holds the source's files")
        return (folder / path).read_bytes()

    return read


def from_web(source: Source, host: str = GITHUB) -> Read:
    def read(path: str) -> bytes:
        repository, commit = source.elsewhere.get(path.partition("/")[0], (source.repository, source.commit))
        url = f"{host}/{repository}/{commit}/{quote(path)}"
        try:
            with urlopen(url, timeout=120) as response:
                return response.read()
        except OSError as error:
            raise PuppeteerError(
                f"cannot download {url} ({error}); try again, or use --from with a checkout"
            ) from error

    return read


def json_lines(data: bytes) -> list[dict[str, Any]]:
    return [json.loads(line) for line in data.splitlines() if line.strip()]


def call(question: str, agent: str, prompt: str, reply: str, **others: Any) -> Call:
    """`reply` is billed in full; `others` may give a shorter `response`."""
    return {
        "question": question.strip(),
        "agent": agent,
        "response": reply.encode(errors="replace").decode(),
        "prompt_tokens": len(prompt) / CHARACTERS_PER_TOKEN,
        "completion_tokens": len(reply) / CHARACTERS_PER_TOKEN,
    } | others


def reads(agent: str, *samples: int) -> list[dict[str, Any]]:
    return [{"agent": agent, "sample": sample} for sample in samples]


def complete(calls: Iterable[Call], agents: int) -> pl.DataFrame:
    """The first of duplicate questions, and only the questions that every agent answered."""
    table = pl.DataFrame([{"sample": 0} | row for row in calls], infer_schema_length=None)
    if "task_id" in table.columns:  # the source has its own, and may ask one question with different tools
        return table.filter(pl.col("agent").n_unique().over("task_id") == agents)
    table = table.unique(["question", "agent", "sample"], keep="first", maintain_order=True)
    table = table.filter(pl.col("agent").n_unique().over("question") == agents)
    # With its own id, a question stays a task apart from one that differs only in white space.
    return table.with_columns(task_id=pl.col("question").map_elements(id_of, pl.String))
