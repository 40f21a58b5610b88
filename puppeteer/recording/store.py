"""The store of paid calls: one SQLite file, one row per call, committed as each reply arrives.

A row is never changed or removed. Prompts are not stored, only their keys.
"""

import json
import sqlite3
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, Self

from tenacity import retry, retry_if_exception_message, stop_after_delay, wait_random

from puppeteer.models.types import Reply, Request
from puppeteer.pool.backends import Terms
from puppeteer.router.errors import PuppeteerError

# The statements that lead from each format to the next, starting from an empty file.
_MIGRATIONS = (
    # Rows lie in the order of arrival. Sorted by key (WITHOUT ROWID, which reads the same), a reply of 1 kB takes 5.
    (
        """CREATE TABLE calls (
            key BLOB PRIMARY KEY, text TEXT NOT NULL, prompt_tokens INTEGER NOT NULL,
            completion_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL,
            finish TEXT NOT NULL, estimated INTEGER NOT NULL
        )""",
    ),
    (
        "ALTER TABLE calls ADD COLUMN cache_write_tokens INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE calls ADD COLUMN tool_calls TEXT NOT NULL DEFAULT '[]'",
        "ALTER TABLE calls ADD COLUMN seconds REAL",
        "CREATE TABLE origins (model TEXT NOT NULL, origin TEXT NOT NULL, PRIMARY KEY (model, origin))",
    ),
    ("CREATE TABLE drawn (task_id TEXT PRIMARY KEY)",),
)
FORMAT_VERSION = len(_MIGRATIONS)
_FIELDS = [field.name for field in fields(Reply)]
_INSERT = f"INSERT OR IGNORE INTO calls (key, {', '.join(_FIELDS)}) VALUES (:key, :{', :'.join(_FIELDS)})"


def _reply(row: dict[str, Any]) -> Reply:
    """Columns that an older format lacks take their defaults."""
    del row["key"]
    row["estimated"] = bool(row["estimated"])
    row["tool_calls"] = tuple(json.loads(row["tool_calls"])) if row.get("tool_calls", "[]") != "[]" else ()
    return Reply(**row)


class Store:
    """With no path, it lives in memory and is gone when closed.

    A file of an older format is read as it is, and is migrated when it is opened for writing.
    """

    def __init__(self, path: Path | None = None, writable: bool = False) -> None:
        self.path, self.writable = path, writable or path is None
        self._new_origins: dict[str, set[str]] = {}  # by model, hashes to keep once one of its replies is used
        address = f"{path.resolve().as_uri()}?mode={'rwc' if writable else 'ro'}" if path else "file::memory:"
        try:
            self._db = sqlite3.connect(address, uri=True, timeout=60, isolation_level=None)
            self._db.row_factory = sqlite3.Row
            self._version = self._stored_version()
            if self.writable:
                self._prepare()
        except sqlite3.Error as error:
            raise PuppeteerError(f"cannot open the recording {path}: {error}") from error

    def _stored_version(self) -> int:
        (version,) = self._db.execute("PRAGMA user_version").fetchone()
        if version > FORMAT_VERSION:
            raise PuppeteerError(f"{self.path} has format {version}, newer than this release reads; upgrade Puppeteer")
        return int(version)

    # SQLite does not wait for its turn to change the journal, so writers that start together must try again.
    @retry(
        retry=retry_if_exception_message("database is locked"),
        wait=wait_random(0, 0.1),
        stop=stop_after_delay(60),
        reraise=True,
    )
    def _prepare(self) -> None:
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
        with self._db:  # one transaction, in which the version is read again: another writer may have come first
            self._db.execute("BEGIN IMMEDIATE")
            for version in range(self._stored_version(), FORMAT_VERSION):
                for statement in (*_MIGRATIONS[version], f"PRAGMA user_version = {version + 1}"):
                    self._db.execute(statement)
        self._version = FORMAT_VERSION

    def check_origins(self, backends: Iterable[Terms]) -> None:
        """Refuse a model whose stored calls came from another address, unless the user has said that it is the same.

        An address is remembered only with a reply, so one that was mistyped leaves no trace.
        """
        for origin in filter(None, (terms.origin for terms in backends)):
            model, query = origin.spec.recorded_as, "SELECT origin FROM origins WHERE model = ?"
            known = {row[0] for row in self._read(query, model)} if self._version >= 2 else set()
            origin.require_same_model(known)
            if self.writable and (new := origin.hashes - known):
                self._new_origins[model] = new

    def get(self, request: Request) -> Reply | None:
        if not self._version:  # a recorder may have been killed before it made the tables
            return None
        if not (rows := self._read("SELECT * FROM calls WHERE key = ?", request.key)):
            return None
        for origin in self._new_origins.pop(request.model, ()):
            self._write("INSERT OR IGNORE INTO origins VALUES (?, ?)", (request.model, origin))
        return _reply(dict(rows[0]))

    def put(self, request: Request, reply: Reply) -> Reply:
        """Return the reply that the store holds now: the first one written wins."""
        # JSON can carry half of a surrogate pair, as when a reply is cut inside an emoji; UTF-8 cannot.
        text = reply.text.encode(errors="replace").decode()
        row = vars(reply) | {"key": request.key, "text": text, "tool_calls": json.dumps(reply.tool_calls)}
        self._write(_INSERT, row)
        return self.get(request) or reply

    def drawn(self) -> list[str]:
        """The tasks of imported logs that `record` has drawn at random and gone through, in that order."""
        return [row[0] for row in self._read("SELECT task_id FROM drawn ORDER BY rowid")] if self._version >= 3 else []

    def add_drawn(self, ids: Iterable[str]) -> None:
        self._write("INSERT OR IGNORE INTO drawn SELECT value FROM json_each(?)", (json.dumps(list(ids)),))

    def _read(self, query: str, *values: object) -> list[sqlite3.Row]:
        try:
            return self._db.execute(query, values).fetchall()
        except sqlite3.Error as error:
            raise PuppeteerError(f"cannot read the recording {self.path}: {error}; restore it from a copy") from error

    def _write(self, statement: str, values: Any) -> None:
        try:
            self._db.execute(statement, values)
        except sqlite3.Error as error:
            raise PuppeteerError(
                f"cannot write to {self.path}: {error}. The calls stored so far are safe; make room and run again"
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.writable:
            # Back to a single file, which opens from a read-only folder. It stays as it is while others have it open.
            with suppress(sqlite3.OperationalError):
                self._db.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = DELETE;")
        self._db.close()
