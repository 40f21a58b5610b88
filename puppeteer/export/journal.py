"""The folder of `record=`: a recording of the replies, and episodes.jsonl.

A full disk must not stop the answers. What cannot be written waits in memory, and is written once there is room.
"""

import json
import logging
import os
from collections import deque
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from puppeteer.models.types import Reply, Request
from puppeteer.recording.store import Store
from puppeteer.router.errors import PuppeteerError

log = logging.getLogger(__name__)

MOST_WAITING = 10_000  # replies, and as many episodes; later ones are not kept
_BLOCK = 2**16


class Journal(Store):
    def __init__(self, folder: Path) -> None:
        self._episodes_path = folder / "episodes.jsonl"
        try:
            folder.mkdir(0o700, parents=True, exist_ok=True)
            _drop_unfinished_line(self._episodes_path)
        except OSError as error:
            raise PuppeteerError(f"cannot write to record={folder}: {error}; make room, or give another") from error
        super().__init__(folder / "recording.sqlite", writable=True)
        self._replies: dict[bytes, tuple[Request, Reply]] = {}
        self._lines: deque[bytes] = deque()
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

    def add_episode(self, episode: Mapping[str, Any]) -> None:
        if len(self._lines) < MOST_WAITING:
            self._lines.append(json.dumps(episode).encode() + b"\n")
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
                _append_whole(self._episodes_path, self._lines[0])
                self._lines.popleft()
        except (PuppeteerError, OSError) as error:
            if not self._failing:
                folder, cause = self._episodes_path.parent, error.__cause__ or error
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
            log.error("%d replies and episodes were never written to %s", lost, self._episodes_path.parent)
        super().__exit__(*details)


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
