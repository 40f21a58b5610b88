"""The folder of our own server's `record=`: a row for each step, with users' feedback as the shown step's score.

A request that was not explored holds only the calls that the router chose, so its rows are marked `routed`.
"""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import Any

from puppeteer.recording.importers.records import Record, Row, Skipped, request_columns
from puppeteer.recording.served import EPISODES, EXPLORED, FEEDBACK, LOG_VERSION
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Question


def is_beside_episodes(path: Path) -> bool:
    """Whether it is a log that is read together with its folder's episodes, and not by itself."""
    return path.name in (EXPLORED, FEEDBACK) and path.with_name(EPISODES).is_file()


def whole_lines(path: Path) -> Iterator[tuple[int, Record]]:
    """A server that is running, or was killed, may have written only a part of the last line."""
    if not path.exists():
        return
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if not line.endswith(b"\n"):
                return
            try:
                record = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise PuppeteerError(f"{path} line {number} is not valid JSON; mend or remove it") from error
            if record.get("log", 1) > LOG_VERSION:
                raise PuppeteerError(f"{path} has format {record['log']}, newer than this release reads; upgrade it")
            yield number, record


class Served:
    """A question that came again was answered from the recording, so its steps are the same calls."""

    def __init__(self, episodes: Path) -> None:
        self.extractor: str | None = None  # by which the server read the answers
        # As text, which takes a fraction of the room.
        self._explored: dict[str, str] = {}
        self._fair: set[str] = set()  # questions
        for _, line in whole_lines(episodes.with_name(EXPLORED)):
            self._explored[line["id"]] = json.dumps(line)
            self._fair.add(_digest(line["question"]))
        self._scores: dict[tuple[str, str], list[float]] = {}  # by question and call
        given = {line["id"]: line["score"] for _, line in whole_lines(episodes.with_name(FEEDBACK))}
        for _, line in whole_lines(episodes) if given else ():
            if line.get("id") in given and line["shown"] is not None:
                call = _steps(line)[line["shown"]]["name"]
                self._scores.setdefault((_digest(line["question"]), call), []).append(given[line["id"]])

    def rows(self, episode: Record) -> Iterator[Row | Skipped]:
        if "log" not in episode:
            yield Skipped("requests were logged by release 0.1.0, which did not note what each call read")
            return
        if episode["conditions"]["paths"] is None:
            yield Skipped("requests went to a pipeline")
            return
        self.extractor = episode["extractor"] or self.extractor
        explored = json.loads(self._explored.pop(episode["id"], "null"))
        steps = {step["name"]: step for line in (explored, episode) if line for step in _steps(line)}
        question, task = Question.of(episode["question"]), _digest(episode["question"])
        asked, kept = request_columns(question) | {"routed": task not in self._fair}, {}
        for name, step in steps.items():
            if step["cut_off"] and not step["text"]:
                yield Skipped("were cut off before they wrote anything that was kept")
            elif step["checks"] and step["verdict"] is None:
                yield Skipped("are a checker's, and hold no verdict")
            elif not all(read in kept for read in step["reads"]):
                yield Skipped("read a call that is left out")
            else:
                # Samples are numbered anew in this order. A reply that differs, as at another temperature, is another.
                kept[name] = step["agent"], step["sample"] * 2**20 + int(name[:5], 16)
                scores, output = step["answer"] and self._scores.get((task, name)), step["output_tokens"]
                yield asked | {
                    "agent": step["agent"],
                    "sample": kept[name][1],
                    "call_id": name,
                    "reads": [kept[read] for read in step["reads"]] or None,
                    "response": step["text"],
                    "tool_calls": step["tool_calls"] or ([] if "tools" in question.needs else None),
                    "score": fmean(scores) if scores else None,
                    "prompt_tokens": output and step["tokens"] - output,
                    "completion_tokens": output,
                    **{column: step[column] for column in ("answer", "verdict", "cost", "seconds")},
                }


def _steps(line: Record) -> list[Record]:
    """Each with its call, and a name that comes of its agent, its input and its reply. `reads` holds such names."""
    steps: list[Record] = []
    for call, step in zip(line["calls"], filter(None, (event["step"] for event in line["events"])), strict=True):
        reads = [steps[place]["name"] for place in call["reads"]]
        name = _digest([call["agent"], call["sample"], reads, step["text"], step["tool_calls"]])
        steps.append(step | call | {"name": name, "reads": reads})
    return steps


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]
