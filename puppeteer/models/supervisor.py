"""Runs a server until standard input closes, then stops the server's whole process group.

The system closes that pipe however its owner ends, kill -9 included. This file runs as a script, on the standard
library alone, and exits with the server's status. After `--stdio`, the server itself reads that input, as an MCP
server does, and has a moment to end of its own accord.
"""

import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress

GRACE_SECONDS = 10
STDIO_GRACE_SECONDS = 1.5  # twice this is less than an MCP client waits before it kills the supervisor


def supervise(command: list[str], stdio: bool) -> int:
    over = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: over.set())
    try:
        server = subprocess.Popen(command, stdin=None if stdio else subprocess.DEVNULL, process_group=0)
    except OSError as error:
        sys.exit(f"cannot start {command[0]}: {error.strerror}; install it, or give its full path in `command`")

    def end_after(wait: Callable[[], object]) -> None:
        wait()
        over.set()

    def input_closed() -> None:
        watched = select.poll()
        watched.register(0, select.POLLHUP)  # which takes nothing from the pipe
        watched.poll()
        time.sleep(STDIO_GRACE_SECONDS)

    for wait in (input_closed if stdio else lambda: os.read(0, 1), server.wait):
        threading.Thread(target=end_after, args=[wait], daemon=True).start()
    over.wait()
    with suppress(ProcessLookupError, subprocess.TimeoutExpired):
        os.killpg(server.pid, signal.SIGTERM)
        server.wait(STDIO_GRACE_SECONDS if stdio else GRACE_SECONDS)
    with suppress(ProcessLookupError):  # workers that outlive their server would keep the GPU's memory
        os.killpg(server.pid, signal.SIGKILL)
    return server.wait()


if __name__ == "__main__":
    # Ray kills the children of a worker that ends, though not their children, so the work is done one level down.
    if child := os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    stdio = sys.argv[1] == "--stdio"
    sys.exit(supervise(sys.argv[1 + stdio :], stdio))
