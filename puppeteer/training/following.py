"""Reading a run folder while another process trains into it."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def stamp(file: Path) -> list[int] | None:
    """It differs after the file has been replaced, even with the same contents."""
    try:
        status = file.stat()
    except OSError:
        return None
    return [status.st_ino, status.st_mtime_ns]


class NewRounds:
    """Gives each round of metrics.jsonl once, though a resumed run cuts the file back and plays some rounds again."""

    def __init__(self, file: Path, after: int = 0) -> None:
        self.file, self.after = file, after
        self._line, self._start = b"", 0  # the last line that was read, and where

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if not self.file.exists():
            return
        with self.file.open("rb") as lines:
            lines.seek(self._start)
            if lines.read(len(self._line)) != self._line:
                self._line, self._start = b"", lines.seek(0)
            for line in lines:
                if not line.endswith(b"\n"):  # it is being written
                    return
                self._line, self._start = line, self._start + len(self._line)
                if (metrics := json.loads(line))["round"] > self.after:
                    self.after = metrics["round"]
                    yield metrics
