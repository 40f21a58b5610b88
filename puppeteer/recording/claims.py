"""Claims on calls, so that processes which share a recording do not pay for the same call at the same time.

A claim is a lock on one byte of an empty file, at an offset taken from the call's key. That needs no disk space and
one descriptor for any number of calls, and the system lifts a process's locks however it ends.
"""

import asyncio
import logging
import os
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from puppeteer.router.errors import PuppeteerError

if sys.platform != "win32":
    import fcntl

log = logging.getLogger(__name__)

SUPPORTED = sys.platform != "win32"
POLL_SECONDS = 0.05
_POLLS_BEFORE_NOTICE = 1200
_USERS = 0  # the byte that every process with the file open holds a shared lock on


class Claims:
    """The locks belong to the process, so two callers in one process do not exclude each other."""

    def __init__(self, recording: Path) -> None:
        self._path = recording.with_suffix(".calls.lock")
        while True:
            try:
                self._file = os.open(self._path, os.O_RDWR | os.O_CREAT, 0o666)
                fcntl.lockf(self._file, fcntl.LOCK_SH, 1, _USERS)
            except OSError as error:
                raise PuppeteerError(f"cannot lock {self._path}: {error}; use a local disk with room") from error
            if os.fstat(self._file).st_nlink:
                return
            os.close(self._file)  # the last user removed it meanwhile

    @asynccontextmanager
    async def claim(self, key: bytes) -> AsyncIterator[None]:
        """Wait until no other process is making this call, and keep others from making it."""
        offset, polls = 1 + int.from_bytes(key[:7]), 0
        while not self._try_lock(offset):
            if (polls := polls + 1) == _POLLS_BEFORE_NOTICE:
                log.info("Waiting for a call that another process is making in %s", self._path.parent)
            await asyncio.sleep(POLL_SECONDS)
        try:
            yield
        finally:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, offset)

    def _try_lock(self, offset: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
        except (BlockingIOError, PermissionError):
            return False
        return True

    def close(self) -> None:
        """The last process to leave removes the file."""
        if self._try_lock(_USERS) and os.fstat(self._file).st_nlink:
            with suppress(OSError):
                self._path.unlink()
        os.close(self._file)
