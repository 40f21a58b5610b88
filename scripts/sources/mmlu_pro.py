"""Eight models on MMLU-Pro, from its authors' published outputs."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any
from zipfile import ZipFile

from puppeteer.tasks.formats import with_options
from scripts.sources.source import Call, Read, Source, call

# By agent: its name in the source's files, and its price.
MODELS = {
    "Phi-3-mini": ("Phi-3-mini-4k-instruct", (0.1, 0.1)),
    "mathstral-7B": ("mathstral-7B", (0.2, 0.2)),
    "Llama-3.1-8B": ("Meta-Llama-3_1-8B-Instruct", (0.18, 0.18)),
    "Mixtral-8x7B": ("Mixtral-8x7B-Instruct-v0.1", (0.6, 0.6)),
    "Llama-3.1-70B": ("Meta-Llama-3_1-70B-Instruct", (0.88, 0.88)),
    "Qwen1.5-110B": ("Qwen1.5-110B", (1.8, 1.8)),
    "gemini-1.5-flash": ("gemini-1.5-flash-002", (0.075, 0.3)),
    "gemini-1.5-pro": ("gemini-1.5-pro-002", (3.5, 10.5)),
}


def _rows(read: Read, name: str) -> Iterator[tuple[str, dict[str, Any]]]:
    with ZipFile(io.BytesIO(read(f"eval_results/model_outputs_{name}_5shots.zip"))) as archive:
        for row in json.loads(archive.read(f"model_outputs_{name}_5shots.json")):
            if isinstance(row, dict):
                yield with_options(row["question"].strip(), row["options"]), row


def _calls(read: Read, reference: bool) -> Iterator[Call]:
    # The files disagree on a few gold answers. The newest has the corrected ones.
    gold: dict[str, str] = {}
    for question, row in _rows(read, MODELS["gemini-1.5-pro"][0]):
        gold.setdefault(question, row["answer"])
    for agent, (name, _) in MODELS.items():
        for question, row in _rows(read, name):
            reply = row.get("generated_text") or row.get("model_outputs") or ""
            # Base models run on into a question of their own.
            response = reply.partition("\nQuestion:")[0]
            marks: Call = {"gold": gold.get(question, row["answer"])}
            if reference:
                first = re.search(r"answer is \(?([A-J])\b", response)
                marks = {"answer": first and first[1], "score": float(bool(first and first[1] == row["answer"]))}
            yield call(question, agent, question, reply, response=response, **marks)


SOURCE = Source(
    "TIGER-AI-Lab/MMLU-Pro",
    "f418b116db00b065c2aea046518d8fcf74d39872",
    "choice",
    {agent: price for agent, (_, price) in MODELS.items()},
    _calls,
)
