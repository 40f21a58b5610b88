"""Logs of evaluations: those of Inspect, and the samples of lm-evaluation-harness.

Inspect's own reader brings some forty packages, and pins one that torch shares. So its logs are read as the JSON that
they are.
"""

import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from puppeteer.models.tokens import likely_tokens
from puppeteer.recording.importers.records import (
    FAILED,
    Record,
    Row,
    Skipped,
    agent_named,
    json_records,
    request_columns,
)
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Question
from puppeteer.tasks.formats import with_options
from puppeteer.tasks.readers import MAX_AT_ONCE

if sys.version_info >= (3, 14):
    import zipfile
else:
    from backports.zstd import zipfile  # Inspect compresses with Zstandard

_INSPECT_VALUES: dict[str, Any] = {"C": 1, "P": 0.5, "I": 0, "N": 0}
_INPUT_TOKENS = ("input_tokens", "input_tokens_cache_read", "input_tokens_cache_write")
_QUESTION_KEYS = ("question", "problem")


def inspect_samples(path: Path) -> Iterator[tuple[int, Record]]:
    """Each sample, with its evaluation's `model`."""
    if path.suffix != ".eval":
        for _, log in json_records(path):
            yield from enumerate((sample | {"model": log["eval"]["model"]} for sample in log.get("samples") or ()), 1)
        return
    try:
        with zipfile.ZipFile(path) as archive:
            if any(part.file_size > MAX_AT_ONCE for part in archive.infolist()):
                raise PuppeteerError(f"{path} has a part of over {MAX_AT_ONCE:,} bytes once unpacked")
            names = dict.fromkeys(archive.namelist())  # a sample that was run again is there twice; the last counts
            header = json.loads(archive.read("header.json" if "header.json" in names else "_journal/start.json"))
            for number, name in enumerate((name for name in names if name.startswith("samples/")), 1):
                yield number, json.loads(archive.read(name)) | {"model": header["eval"]["model"]}
    except zipfile.BadZipFile as error:
        raise PuppeteerError(f"{path} is damaged or still being written ({error})") from error


def inspect_rows(sample: Record) -> Iterator[Row | Skipped]:
    def text(content: Any) -> str:
        if isinstance(content, list):
            return "\n".join(text(part["text"]) for part in content if part["type"] == "text")
        return (sample.get("attachments") or {}).get(content.removeprefix("attachment://"), content)

    output, given = sample["output"], sample["input"]
    if sample.get("error") or output.get("error") or not output.get("choices"):
        yield FAILED
        return
    turns = [{"role": "user", "content": given}] if isinstance(given, str) else given
    parts = [part for turn in turns if isinstance(turn["content"], list) for part in turn["content"]]
    if any(part["type"] != "text" for part in parts) or any(turn["role"] == "tool" for turn in turns):
        yield Skipped("have more than text in their input")
        return
    messages = [{"role": turn["role"], "content": text(turn["content"])} for turn in turns]
    score = next((one["value"] for one in (sample.get("scores") or {}).values()), None)
    reply, target = text(output["choices"][0]["message"]["content"]), sample.get("target")
    if sample.get("choices"):
        messages[-1]["content"] = with_options(messages[-1]["content"], sample["choices"])
    # The sample's total would include a grader on the same model, so it is used only where there were several turns.
    several = sum(turn.get("source") == "generate" for turn in sample["messages"]) > 1
    usage = (sample["model_usage"].get(sample["model"]) if several else output.get("usage")) or {}
    yield request_columns(Question(messages)) | {
        "agent": agent_named(sample["model"]),
        "call_id": sample.get("uuid"),
        "response": reply,
        "cut_off": output["choices"][0].get("stop_reason") in ("max_tokens", "model_length"),
        "gold": target[0] if isinstance(target, list) and target else target or None,
        "score": _INSPECT_VALUES.get(str(score), score) if isinstance(score, str | float | int) else None,
        "prompt_tokens": sum(usage.get(name) or 0 for name in _INPUT_TOKENS) or None,
        "completion_tokens": usage.get("output_tokens") or None,
        "seconds": sample.get("working_time") if several else output.get("time"),
    }


class LmEval:
    """One samples file. It has a line for each document and filter, and only one filter's lines are taken."""

    def __init__(self, path: Path) -> None:
        filters = list(dict.fromkeys(line.get("filter") for _, line in json_records(path)))
        self._filter = "flexible-extract" if "flexible-extract" in filters else filters[0]
        self._run = re.sub(r"^samples_|\.jsonl?(\.gz)?$", "", path.name)
        # The harness names the folder after the model, and the run's results file after the same time.
        results = path.with_name(f"results_{self._run.rpartition('_')[2]}.json")
        named = next(json_records(results))[1].get("model_name") if results.is_file() else None
        self._agent = agent_named(named or path.resolve().parent.name.replace("__", "/"))

    def rows(self, line: Record) -> Iterator[Row | Skipped]:
        if line.get("filter") != self._filter:
            return
        doc, prompt, replies = line["doc"], line["arguments"]["gen_args_0"]["arg_0"], line["resps"][0]
        if isinstance(prompt, list):  # a chat, as JSON text
            prompt = "\n\n".join(turn["content"] for turn in json.loads(prompt[0]))
        if not all(isinstance(reply, str) for reply in replies):
            yield Skipped("hold likelihoods, not replies")
            return
        # The prompt differs between models, by their chat templates, so the document's own question is better.
        question = next((doc[key] for key in _QUESTION_KEYS if isinstance(doc.get(key), str)), None)
        options = doc.get("options") or doc.get("choices")
        if question and isinstance(options, list) and len(options) <= len(ascii_uppercase):
            question = with_options(question, [str(option) for option in options])
        elif options or any(key.startswith("choice") for key in doc):
            question = None
        metrics = line.get("metrics") or ["exact_match"]
        score = line.get(metrics[0]) if len(replies) == 1 else None  # that of repeats is their vote's
        for index, reply in enumerate(replies):
            yield {
                "question": question or prompt,
                "agent": self._agent,
                "call_id": f"{self._run}/{line['doc_id']}/{index}",
                "response": reply,
                "gold": line["target"],
                "score": score if isinstance(score, float | int) else None,
                "prompt_tokens": likely_tokens(prompt),
            }
