"""A weak and a strong model on GSM8K, with RouteLLM's own scores."""

from collections.abc import Iterator

import polars as pl

from scripts.sources.source import Call, Read, Source, call, json_lines

FOLDER = "routellm/evals/gsm8k"
# By agent: its name in the source's file, and its price.
MODELS = {
    "Mixtral-8x7B": ("mistralai/Mixtral-8x7B-Instruct-v0.1", (0.6, 0.6)),
    "gpt-4-turbo": ("gpt-4-1106-preview", (10.0, 30.0)),
}


def _calls(read: Read, reference: bool) -> Iterator[Call]:
    contaminated = {row["eval_prompt"] for row in json_lines(read(f"{FOLDER}/contaminated_prompts.jsonl"))}
    for row in pl.read_csv(read(f"{FOLDER}/gsm8k_responses.csv")).iter_rows(named=True):
        if row["prompt"] not in contaminated:
            for agent, (column, _) in MODELS.items():
                yield call(row["prompt"], agent, row["prompt"], row[f"{column}_response"] or "", score=row[column])


SOURCE = Source(
    "lm-sys/RouteLLM",
    "0b64fdafe049e596a3f5657c219329f24af24198",
    "number",
    {agent: price for agent, (_, price) in MODELS.items()},
    _calls,
)
