"""The folder of `record=`: a recording of the replies, and logs of the episodes, the exploring and the feedback.

A full disk must not stop the answers. What cannot be written waits in memory, and is written once there is room.
"""

import asyncio
import json
import logging
import os
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import Agent
from puppeteer.recording.served import EPISODES, EXPLORED, FEEDBACK, LOG_VERSION
from puppeteer.recording.store import Store
from puppeteer.router import Episode, Question, Step
from puppeteer.router.episode import share
from puppeteer.router.errors import PuppeteerError

log = logging.getLogger(__name__)

MOST_WAITING = 10_000  # replies, and as many episodes; later ones are not kept
_BLOCK = 2**16


class Made(NamedTuple):
    """A step, and the call that gave it."""

    step: Step
    agent: Agent
    sample: int
    reads: list[int]  # the places of the steps that it read


class UnknownResponse(PuppeteerError):
    """Feedback names a response that is not in the folder."""


class Journal(Store):
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            (folder / EPISODES).touch()
            for path in filter(Path.exists, (folder / name for name in (EPISODES, EXPLORED, FEEDBACK))):
                _drop_unfinished_line(path)
        except OSError as error:
            raise PuppeteerError(f"cannot write to record={folder}: {error}; make room, or give another") from error
        super().__init__(folder / "recording.sqlite", writable=True)
        self._write("CREATE TABLE IF NOT EXISTS responses (id TEXT PRIMARY KEY) WITHOUT ROWID", ())
        self._replies: dict[bytes, tuple[Request, Reply]] = {}
        self._lines: deque[tuple[str, str, bytes]] = deque()  # the file, the response's id and the line
        self._failing, self._dropped = False, 0

    def get(self, request: Request) -> Reply | None:
        return self._replies[request.key][1] if request.key in self._replies else super().get(request)

    def put(self, request: Request, reply: Reply) -> Reply:
        if len(self._replies) < MOST_WAITING:
            self._replies[request.key] = request, reply
        else:
            self._dropped += 1
        self.flush()
        return self.get(request) or reply

    def add_episode(
        self, answer_id: str, version: str, episode: Episode, made: Sequence[Made], shown: Step | None
    ) -> None:
        place = None if shown not in episode.steps else episode.steps.index(shown)
        outcome = {"version": version, "answer": episode.answer, "cost": episode.cost, "shown": place}
        self._add(EPISODES, answer_id, outcome | _calls(made) | episode.state())

    def add_explored(self, answer_id: str, question: Question, made: Sequence[Made]) -> None:
        events = [{"agent": one.step.agent, "step": asdict(one.step)} for one in made]
        self._add(EXPLORED, answer_id, _calls(made) | {"question": question.stored(), "events": events})

    async def add_feedback(self, answer_id: str, score: float) -> None:
        """Once this returns, the score and its episode are on the disk. Raises OSError if they cannot be written."""
        line = _line(answer_id, {"score": share("the score", score)})
        if not self.flush():
            raise OSError(f"cannot write to {self.folder}")
        if not self._read("SELECT id FROM responses WHERE id = ?", answer_id):
            raise UnknownResponse("there is no recorded response with that id")
        _append_whole(self.folder / FEEDBACK, line)
        await asyncio.to_thread(_sync, self.folder / EPISODES, self.folder / FEEDBACK)

    def _add(self, file: str, answer_id: str, fields: Mapping[str, Any]) -> None:
        if len(self._lines) < MOST_WAITING:
            self._lines.append((file, answer_id, _line(answer_id, fields)))
        else:
            self._dropped += 1
        self.flush()

    def flush(self) -> bool:
        """Write what waits, and tell whether all of it was written."""
        try:
            while self._replies:
                key = next(iter(self._replies))
                super().put(*self._replies[key])
                del self._replies[key]
            while self._lines:
                file, answer_id, line = self._lines[0]
                self._write("INSERT OR IGNORE INTO responses VALUES (?)", (answer_id,))
                _append_whole(self.folder / file, line)
                self._lines.popleft()
        except (PuppeteerError, OSError) as error:
            if not self._failing:
                folder, cause = self.folder, error.__cause__ or error
                log.error("Cannot write to %s (%s). Make room; until then, new records wait in memory", folder, cause)
            self._failing = True
            return False
        if self._failing:
            log.warning("Recording again; %d replies and episodes did not fit in memory meanwhile", self._dropped)
        self._failing, self._dropped = False, 0
        return True

    def __exit__(self, *details: object) -> None:
        if not self.flush():
            lost = len(self._replies) + len(self._lines) + self._dropped
            log.error("%d replies and episodes were never written to %s", lost, self.folder)
        super().__exit__(*details)


def _calls(made: Sequence[Made]) -> dict[str, Any]:
    calls = [
        {
            "agent": one.agent.name,
            "model": one.agent.spec.model,
            "sample": one.sample,
            "reads": one.reads,
            "checks": one.agent.checks,
        }
        for one in made
    ]
    return {"extractor": made[0].agent.extractor if made else None, "calls": calls}


def _line(answer_id: str, fields: Mapping[str, Any]) -> bytes:
    return json.dumps({"log": LOG_VERSION, "id": answer_id, "time": time.time(), **fields}).encode() + b"\n"


def _sync(*paths: Path) -> None:
    for path in paths:
        with path.open("ab") as file:
            os.fsync(file.fileno())


def _append_whole(path: Path, line: bytes) -> None:
    try:
        with path.open("ab") as file:
            file.write(line)
    except OSError:
        _drop_unfinished_line(path)
        raise


def _drop_unfinished_line(path: Path) -> None:
    """A full disk or a kill can leave half a line, which would spoil the next one."""
    with path.open("ab+") as file:
        size = end = file.seek(0, os.SEEK_END)
        while end:
            start = file.seek(max(end - _BLOCK, 0))
            end = start + file.read(end - start).rfind(b"\n") + 1
            if end > start:
                break
        if end < size:
            file.truncate(end)
