"""Child processes that never outlive their parent.

The child's standard input is a pipe from the parent. The system closes it however the parent ends, kill -9 included.
"""

import os
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import IO

GRACE_SECONDS = 10  # for a child that is told to stop, so that it can store the replies that were paid for


@contextmanager
def child_process(command: Sequence[str], output: IO[bytes] | int) -> Iterator["subprocess.Popen[bytes]"]:
    """Run a program that calls `watch_parent`. On leaving, it is told to stop, and is killed if it does not.

    It has a session of its own, so that Ctrl-C reaches it once, through the pipe, and not from the terminal too.
    """
    child = subprocess.Popen(command, 0, stdin=subprocess.PIPE, stdout=output, stderr=output, start_new_session=True)
    try:
        yield child
    finally:
        try:
            with suppress(subprocess.TimeoutExpired):
                child.communicate(timeout=GRACE_SECONDS)
        finally:
            child.kill()
            child.wait()


def watch_parent(stop: Callable[[bytes], object]) -> None:
    """In the child: call `stop` with the parent's one message, or with b"" if the pipe is closed without one.

    Once the pipe is closed, this process has GRACE_SECONDS left.
    """

    def watch() -> None:
        stop(os.read(0, 64))
        os.read(0, 1)
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()
