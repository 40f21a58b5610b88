"""What the readers of other tools' logs share: JSON records in, and rows of the outcome table out."""

import gzip
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import FIELDS, Question
from puppeteer.tasks.readers import MAX_AT_ONCE

Row = dict[str, Any]
Record = dict[str, Any]


@dataclass(frozen=True)
class Skipped:
    """A record that is no reply to a task, and so neither right nor wrong."""

    reason: str  # it follows a count, as in "3 failed"


FAILED = Skipped("failed")


def json_records(path: Path) -> Iterator[tuple[int, Any]]:
    """The numbered lines of JSON Lines, the items of a JSON list, or the one object of a JSON file."""
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            if number == 1 and not line.rstrip().endswith(("}", "]")):
                line += file.read(MAX_AT_ONCE)
                if file.read(1):
                    raise PuppeteerError(f"{path} is over {MAX_AT_ONCE:,} characters; use JSON Lines or .eval")
            try:
                value = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise PuppeteerError(f"{path} line {number} is not valid JSON; mend or remove it") from error
            yield from enumerate(value, number) if isinstance(value, list) else [(number, value)]


def request_columns(question: Question) -> Row:
    """A request in the one spelling by which its calls are found to be of one task."""
    if question.is_plain:
        return {"question": str(question)}
    fields = {"messages": question.messages, **question.settings}
    return {"question": question.user_text} | {name: json.dumps(fields[name], ensure_ascii=False) for name in fields}


def chat_rows(request: Mapping[str, Any], completion: Mapping[str, Any], **others: Any) -> Iterator[Row | Skipped]:
    """A row for each choice of a chat completion in OpenAI's shape. The choices share its tokens and cost."""
    try:
        asked = request_columns(Question(*(request.get(name) for name in FIELDS)))  # type: ignore[arg-type]
    except PuppeteerError as error:
        yield Skipped(f"have a request that a router cannot take ({error})")
        return
    choices, usage = completion["choices"], completion.get("usage") or {}
    billed = {name: usage.get(name) for name in ("prompt_tokens", "completion_tokens")} | {"cost": others.get("cost")}
    if not choices:
        yield FAILED
    for index, choice in enumerate(choices):
        message = choice["message"]
        calls = message.get("tool_calls") or ([] if "tools" in asked else None)
        reply = {
            "response": message.get("content"),
            "tool_calls": calls,
            "cut_off": choice["finish_reason"] == "length",
        }
        shares = {name: amount / len(choices) if amount else None for name, amount in billed.items()}
        yield asked | others | reply | shares | {"call_id": f"{others['call_id']}/{index}"}


def agent_named(model: str) -> str:
    """Without its provider, which each tool spells in its own way."""
    return model.rpartition("/")[2]
