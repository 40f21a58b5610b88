"""One run of a program under sandlock, which has Linux confine it with Landlock and seccomp.

The program reads its interpreter's files and writes a scratch folder. It has no network and none of our variables.
Nothing here runs a program in any other way.
"""

import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from puppeteer.models.failures import Transient
from puppeteer.models.types import Reply
from puppeteer.router.errors import PuppeteerError
from puppeteer.tools.interpreter import Interpreter
from puppeteer.tools.spec import PythonSpec

FAILED = "The program failed. "  # how every failure begins, which tells it from one that release 0.1 stored
MOST_PROCESSES = 8

_OLDEST_LANDLOCK = 4  # Linux 6.7
_SIGNALS_CONFINED = 6  # Linux 6.12
# Landlock does not guard a file's mode, owner, times or attributes.
_DENIED = (
    *("setxattrat", "removexattrat", "file_setattr"),
    *("chmod", "fchmod", "fchmodat", "fchmodat2", "chown", "fchown", "lchown", "fchownat"),
    *("utime", "utimes", "futimesat", "utimensat"),
    *("setxattr", "lsetxattr", "fsetxattr", "removexattr", "lremovexattr", "fremovexattr"),
)
_SIGNALLING = ("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_send_signal")


class Sandbox:
    """Many threads may `run` at once."""

    def __init__(self, label: str) -> None:
        self.label = label
        self._running: set[Any] = set()
        self._closed = False

    def run(self, program: str, interpreter: Interpreter, spec: PythonSpec, quiet: bool = False) -> Reply:
        """What the program prints, unless `quiet`, and then its last value."""
        sandlock = self._library()
        from puppeteer.tools import runner  # it imports modules that Windows lacks

        arguments = (spec.seconds, spec.megabytes * 2**20, quiet)
        command = [interpreter.executable, "-c", Path(runner.__file__).read_text("utf-8"), *map(str, arguments)]
        most_bytes = 4 * spec.max_characters + 4  # a character takes at most four
        patience = 5 * spec.seconds + 5  # for a program that waits, and so uses no CPU time
        with TemporaryDirectory(prefix="puppeteer-", ignore_cleanup_errors=True) as scratch:
            Path(scratch, "main.py").write_text(program, "utf-8", errors="replace")
            modes = sandlock.StdioMode
            try:
                process = _policy(sandlock, interpreter, spec, scratch).popen(
                    command, stdin=modes.NULL, stdout=modes.PIPED, stderr=modes.PIPED
                )
            except (RuntimeError, sandlock.SandlockError) as error:
                raise self._refusal(str(error)) from error
            with ThreadPoolExecutor(1) as reader, process:
                self._running.add(process)
                try:
                    if self._closed:
                        process.kill()
                    reading = reader.submit(_read_at_most, process, most_bytes)
                    result = process.wait(patience)
                    output, report = reading.result(), process.stderr.read(2**16)
                finally:
                    self._running.discard(process)

        before, started, cause = report.partition(runner.STARTED)
        if self._closed or result.signal in (signal.SIGINT, signal.SIGTERM):
            raise Transient("the sandbox was stopped from outside")  # which says nothing about the program
        if not started and result.reason == sandlock.ExitReason.EXITED:
            raise self._refusal(before.decode(errors="replace").strip()[-300:] or f"exit status {result.exit_code}")
        if not started:
            raise Transient(f"Python did not start within {spec.megabytes} MB and {patience:g} s")
        text = output.decode(errors="replace")
        if len(text) > spec.max_characters:
            return Reply(text[: spec.max_characters], finish="length")
        if result.success:
            return Reply(text)
        why = cause.decode(errors="replace") or _ending(result, spec)
        return Reply((FAILED + why)[: spec.max_characters], finish="error")

    def close(self) -> None:
        """Kill the programs that are running."""
        self._closed = True
        for process in list(self._running):
            process.kill()

    def _library(self) -> Any:
        try:
            import sandlock
        except (ImportError, OSError) as error:
            raise self._refusal("the sandlock package, which exists only for Linux, is not installed") from error
        if sandlock.landlock_abi_version() < _OLDEST_LANDLOCK:
            raise self._refusal("this kernel's Landlock is missing or too old")
        return sandlock

    def _refusal(self, cause: str) -> PuppeteerError:
        return PuppeteerError(
            f"{self.label}: the sandbox cannot start ({cause}), and model-written code never runs without it. "
            "Run this on Linux 6.7 or later, with landlock among the kernel's `lsm=` modules and `pip install "
            "sandlock` done; on macOS or Windows, use a Linux virtual machine. A finished recording trains anywhere"
        )


def _policy(sandlock: Any, interpreter: Interpreter, spec: PythonSpec, scratch: str) -> Any:
    guards = sandlock.Protection
    confines_signals = sandlock.landlock_abi_version() >= _SIGNALS_CONFINED
    return sandlock.Sandbox(
        fs_readable=interpreter.readable,
        fs_writable=[scratch, "/dev/null"],
        cwd=scratch,
        clean_env=True,
        env={
            **dict.fromkeys(("HOME", "TMPDIR"), scratch),
            **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
            "PATH": str(Path(interpreter.executable).parent),
            "USER": "sandbox",
            "PYTHONUSERBASE": interpreter.user_base,
            "PYTHONHASHSEED": "0",  # so that a set prints in the same order each time
            "PYTHONIOENCODING": "utf-8:replace",
            "PYTHONUTF8": "1",
        },
        max_memory=spec.megabytes * 2**20,
        max_processes=MOST_PROCESSES,
        max_open_files=256,
        extra_deny_syscalls=_DENIED if confines_signals else _DENIED + _SIGNALLING,
        # Kernels before 6.12 lack these three. The denied calls, and having no device to open, stand in for them.
        allow_degraded=[guards.SIGNAL_SCOPE, guards.ABSTRACT_UNIX_SOCKET_SCOPE, guards.FS_IOCTL_DEV],
    )


def _read_at_most(process: Any, most_bytes: int) -> bytes:
    output = b""
    while len(output) < most_bytes and (more := process.stdout.read(most_bytes - len(output))):
        output += more
    if len(output) == most_bytes:
        process.kill()
    return output


def _ending(result: Any, spec: PythonSpec) -> str:
    """Why a program ended that raised nothing."""
    if result.signal == signal.SIGPROF or result.reason.name == "TIMEOUT":
        return f"It passed the time limit of {spec.seconds:g} s."
    if result.reason.name == "KILLED":
        return f"It passed the limit of {spec.megabytes} MB, or of {spec.seconds:g} s."
    if result.signal > 0:
        return f"It was ended by signal {result.signal}."
    return f"Its exit status was {result.exit_code}."
