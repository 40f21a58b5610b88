"""The store of paid calls: one SQLite file, one row per call, committed as each reply arrives.

A row is never changed or removed. Prompts are not stored, only their keys.
"""

import sqlite3
from contextlib import suppress
from dataclasses import fields
from operator import attrgetter
from pathlib import Path
from typing import Self

from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_random

from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError

FORMAT_VERSION = 1
_columns = attrgetter(*(field.name for field in fields(Reply)))

# Rows lie in the order of arrival. Sorted by key (WITHOUT ROWID, which reads the same), a reply of 1 kB takes 5.
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS calls (
    key BLOB PRIMARY KEY, text TEXT NOT NULL, prompt_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL, finish TEXT NOT NULL, estimated INTEGER NOT NULL
);
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Store:
    """With no path, it lives in memory and is gone when closed."""

    def __init__(self, path: Path | None = None, writable: bool = False) -> None:
        self.path, self.writable = path, writable or path is None
        address = f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}" if path else "file::memory:"
        try:
            self._db = sqlite3.connect(address, uri=True, timeout=60, isolation_level=None)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise PuppeteerError(f"{path} has format {version}, newer than this release reads; upgrade Puppeteer")
            if self.writable:
                self._prepare()
        except sqlite3.Error as error:
            raise PuppeteerError(f"cannot open the recording {path}: {error}") from error
        self._has_table = self.writable or version > 0  # a recorder may have been killed before it made one

    # SQLite does not wait for its turn to change the journal, so writers that start together must try again.
    @retry(
        retry=retry_if_exception_message("database is locked"),
        wait=wait_random(0, 0.1),
        stop=stop_after_delay(60),
        reraise=True,
    )
    def _prepare(self) -> None:
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + _SCHEMA)

    def get(self, request: Request) -> Reply | None:
        if not self._has_table:
            return None
        try:
            row = self._db.execute("SELECT * FROM calls WHERE key = ?", (request.key,)).fetchone()
        except sqlite3.Error as error:
            raise PuppeteerError(f"cannot read the recording {self.path}: {error}; restore it from a copy") from error
        return row and Reply(*row[1:-1], estimated=bool(row[-1]))  # type: ignore[misc]

    def put(self, request: Request, reply: Reply) -> Reply:
        """Return the reply that the store holds now: the first one written wins."""
        # JSON can carry half of a surrogate pair, as when a reply is cut inside an emoji; UTF-8 cannot.
        text, *counts = _columns(reply)
        row = (request.key, text.encode(errors="replace").decode(), *counts)
        try:
            self._db.execute("INSERT OR IGNORE INTO calls VALUES (?,?,?,?,?,?,?,?)", row)
        except sqlite3.Error as error:
            raise PuppeteerError(
                f"cannot write to {self.path}: {error}. The calls stored so far are safe; make room and run again"
            ) from error
        return self.get(request) or reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.writable:
            # Back to a single file, which opens from a read-only folder. It stays as it is while others have it open.
            with suppress(sqlite3.OperationalError):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
        self._db.close()
