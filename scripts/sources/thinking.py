"""Reasoning models of 2026 with their real token counts, from "The Price Reversal Phenomenon"."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

from scripts.sources.source import Call, Read, Source, call

_REPOSITORY = ("lchen001/pricing-reversal", "69f5f1a0e89ee5bdd6599d46a1bf74a55b22f27d")
_ON_FACTS = {
    "gemini-3.1-pro": (2.0, 12.0),
    "gemini-3-flash": (0.5, 3.0),
    "claude-opus-4.6-thinking": (5.0, 25.0),
    "gpt-5.2-high": (1.75, 14.0),
    "gpt-5-mini": (0.25, 2.0),
}
_ON_REASONING = _ON_FACTS | {"claude-haiku-4.5": (1.0, 5.0), "kimi-k2.5": (0.6, 3.0)}
REASONING_SETS = ("aime-hybrid", "gpqa-test", "livemathbench-test")


def _records(read: Read, name: str, agents: Iterable[str]) -> Iterator[tuple[Call, dict[str, Any]]]:
    """A record's `index` differs between the files, so only the question joins them."""
    for agent in agents:
        model = agent + "-preview" * agent.startswith("gemini")
        for record in json.loads(read(f"data/consolidated/{name}-{model}.json"))["records"]:
            kept = {key: record[key] for key in ("prompt_tokens", "completion_tokens", "score")}
            yield call(record["prompt"], agent, "", record["raw_output"] or "", **kept), record


def _facts(read: Read, reference: bool) -> Iterator[Call]:
    # Here `prediction` is the judge's grade, which would give the label away.
    return (row for row, _ in _records(read, "simpleqa-test", _ON_FACTS))


def _reasoning(read: Read, reference: bool) -> Iterator[Call]:
    for name in REASONING_SETS:
        for row, record in _records(read, name, _ON_REASONING):
            yield row | {"answer": record["prediction"]}


FACTS = Source(*_REPOSITORY, "judge", _ON_FACTS, _facts)
REASONING = Source(*_REPOSITORY, "math", _ON_REASONING, _reasoning)
