"""The store of paid calls: one SQLite file, one row per call, committed as each reply arrives.

A row is never changed or removed. Prompts are not stored, only their keys.
"""

import sqlite3
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Self

from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError

FORMAT_VERSION = 1

_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS calls (
    key BLOB PRIMARY KEY, text TEXT NOT NULL, prompt_tokens INTEGER NOT NULL, completion_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL, finish TEXT NOT NULL, estimated INTEGER NOT NULL
) WITHOUT ROWID;
PRAGMA user_version = {FORMAT_VERSION};
COMMIT;
"""


class Store:
    def __init__(self, path: Path, writable: bool = False) -> None:
        self.path, self.writable = path, writable
        address = f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}"
        try:
            self._db = sqlite3.connect(address, uri=True, timeout=60, isolation_level=None)
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise PuppeteerError(f"{path} has format {version}, newer than this release reads; upgrade Puppeteer")
            if writable:
                self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + _SCHEMA)
        except sqlite3.Error as error:
            raise PuppeteerError(f"cannot open the recording {path}: {error}") from error

    def get(self, request: Request) -> Reply | None:
        row = self._db.execute("SELECT * FROM calls WHERE key = ?", (request.key,)).fetchone()
        return row and Reply(*row[1:-1], estimated=bool(row[-1]))  # type: ignore[misc]

    def put(self, request: Request, reply: Reply) -> Reply:
        """Return the reply that the store holds now: the first one written wins."""
        try:
            self._db.execute("INSERT OR IGNORE INTO calls VALUES (?,?,?,?,?,?,?,?)", (request.key, *astuple(reply)))
        except sqlite3.Error as error:
            raise PuppeteerError(f"cannot write to {self.path}: {error}. The calls stored so far are safe") from error
        return self.get(request) or reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.writable:
            # Back to a single file, which opens from a read-only folder. It stays as it is while others have it open.
            with suppress(sqlite3.OperationalError):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
        self._db.close()
