"""Runs a server until standard input closes, then stops the server's whole process group.

The system closes that pipe however its owner ends, kill -9 included. This file runs as a script, on the standard
library alone, and exits with the server's status.
"""

import os
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress

GRACE_SECONDS = 10


def supervise(command: list[str]) -> int:
    over = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: over.set())
    try:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}; install it, or give its full path in `command`")

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    for wait in (lambda: os.read(0, 1), server.wait):
        threading.Thread(target=end_after, args=[wait], daemon=True).start()
    over.wait()
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(GRACE_SECONDS)
    with suppress(ProcessLookupError):  # workers that outlive their server would keep the GPU's memory
        os.killpg(server.pid, signal.SIGKILL)
    return server.wait()


if __name__ == "__main__":
    # Ray kills the children of a worker that ends, though not their children, so the work is done one level down.
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    sys.exit(supervise(sys.argv[1:]))
