"""Ten models on GSM8K, CRUXEval and MATH level 5, from ZeroEval."""

import json
from collections.abc import Iterator

from scripts.sources.source import Call, Read, Source, call

SETS = ("gsm", "crux", "math-l5")
# By agent: its name in the source's files, and its price.
MODELS = {
    "gemini-1.5-flash": ("gemini-1.5-flash", (0.075, 0.3)),
    "gemma-2-9b": ("gemma-2-9b-it", (0.2, 0.2)),
    "Llama-3.1-8B": ("Meta-Llama-3.1-8B-Instruct", (0.18, 0.18)),
    "deepseek-v2.5": ("deepseek-v2.5-0908", (0.14, 0.28)),
    "gpt-4o-mini": ("gpt-4o-mini-2024-07-18", (0.15, 0.6)),
    "claude-3-haiku": ("claude-3-haiku-20240307", (0.25, 1.25)),
    "Llama-3.1-70B": ("Meta-Llama-3.1-70B-Instruct", (0.88, 0.88)),
    "Mistral-Large-2": ("Mistral-Large-2", (3.0, 9.0)),
    "gpt-4o": ("gpt-4o-2024-08-06", (2.5, 10.0)),
    "claude-3.5-sonnet": ("claude-3-5-sonnet-20241022", (3.0, 15.0)),
}


def _calls(read: Read, reference: bool) -> Iterator[Call]:
    for name in SETS:
        for agent, (file, _) in MODELS.items():
            for row in json.loads(read(f"result_dirs/{name}/{file}.json")):
                reply, gold = row["output"][0], row["answer"].removeprefix("# ") if name == "gsm" else row["answer"]
                yield call(row.get("question") or row["problem"], agent, row["chat_history"][0], reply, gold=gold)


SOURCE = Source(
    "WildEval/ZeroEval",
    "8c1485edf12c6efb5f69135a562927c5ad484059",
    "literal",
    {agent: price for agent, (_, price) in MODELS.items()},
    _calls,
)
