"""Seven models on the Berkeley Function Calling Leaderboard of 2024-08-11, with its own scores."""

import json
from collections.abc import Iterator
from typing import Any

from puppeteer.router.messages import read_tool_calls
from scripts.sources.source import Call, Read, Source, json_lines

_KINDS = ("simple", "multiple_function", "parallel_function", "parallel_multiple_function")
SETS = (*_KINDS, *(f"executable_{kind}" for kind in _KINDS), "java", "javascript", "relevance")
# By agent: its name in the source's files, and its price.
MODELS = {
    "gpt-4o": ("gpt-4o-2024-08-06-FC", (2.5, 10.0)),
    "gpt-4o-mini": ("gpt-4o-mini-2024-07-18-FC", (0.15, 0.6)),
    "gemini-1.5-flash": ("gemini-1.5-flash-preview-0514", (0.35, 0.53)),
    "mistral-nemo": ("open-mistral-nemo-2407-FC-Auto", (0.3, 0.3)),
    "gpt-3.5-turbo": ("gpt-3.5-turbo-0125-FC", (0.5, 1.5)),
    "claude-3-haiku": ("claude-3-haiku-20240307-FC", (0.25, 1.25)),
    "claude-3.5-sonnet": ("claude-3-5-sonnet-20240620-FC", (3.0, 15.0)),
}
_TASKS = "berkeley-function-call-leaderboard"


def _reply(result: Any) -> Call:
    """The source gives a text, or a list of texts and of calls, each call as {name: arguments}."""
    parts = result if isinstance(result, list) else [result]
    calls = [{"name": name, "arguments": part[name]} for part in parts if isinstance(part, dict) for name in part]
    text = "\n".join(part for part in parts if isinstance(part, str))
    return {"response": text, "tool_calls": json.dumps(read_tool_calls(calls))}


def _calls(read: Read, reference: bool) -> Iterator[Call]:
    for name in SETS:
        file = f"gorilla_openfunctions_v1_test_{name}"
        tasks = json_lines(read(f"{_TASKS}/data/{file}.json"))
        for agent, (folder, _) in MODELS.items():
            results = json_lines(read(f"2024-08-11/result/{folder}/{file}_result.json"))
            # After its totals, a score file lists the failures, by their line among the tasks.
            failed = {row["id"] for row in json_lines(read(f"2024-08-11/score/{folder}/{name}_score.json"))[1:]}
            for line, (task, result) in enumerate(zip(tasks, results, strict=True), 1):
                functions = task["function"] if isinstance(task["function"], list) else [task["function"]]
                yield _reply(result["result"]) | {
                    "task_id": task["id"],
                    "question": task["question"],
                    "tools": json.dumps([{"type": "function", "function": function} for function in functions]),
                    "agent": agent,
                    "score": float(line not in failed),
                    "prompt_tokens": result["input_token_count"],
                    "completion_tokens": result["output_token_count"],
                    "seconds": result["latency"],
                }


SOURCE = Source(
    "HuanzhiMao/BFCL-Result",
    "b4adfc9be5e0c65e8dbb1340c689688eb92a9379",
    "tool_calls",
    {agent: price for agent, (_, price) in MODELS.items()},
    _calls,
    elsewhere={_TASKS: ("ShishirPatil/gorilla", "de8307b415d5e609be141e38f954a2850be4a4d5")},
)
