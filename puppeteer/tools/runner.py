"""What the sandbox's interpreter starts with: it sets the limits, runs main.py and prints its last value.

It is passed as text to the interpreter that the user names, so it needs only the standard library of Python 3.9.
Its standard error carries STARTED and then the cause of a failure. The program's own standard error is discarded.
"""

import _ast  # `ast`, `signal` and `pathlib` would double the time that a short program takes
import _signal
import os
import resource
import sys

STARTED = b"\0started\0"


def execute(source: str) -> object:
    """Run `source` as the main module, and return the value of its last statement if that is an expression."""
    tree = compile(source, "main.py", "exec", _ast.PyCF_ONLY_AST)
    assert isinstance(tree, _ast.Module)
    last = tree.body[-1] if tree.body else None
    if isinstance(last, _ast.Expr):
        tree.body.pop()
    module = sys.modules["__main__"] = type(sys)("__main__")
    module.__file__ = "main.py"
    exec(compile(tree, "main.py", "exec"), vars(module))
    if isinstance(last, _ast.Expr):
        return eval(compile(_ast.Expression(last.value), "main.py", "eval"), vars(module))
    return None


def drop_capabilities() -> None:
    """Take away root's powers, such as lifting a limit. It may still read an interpreter in another user's home."""
    import ctypes

    version, read_files = 0x20080522, 1 << 1  # _LINUX_CAPABILITY_VERSION_3 and CAP_DAC_OVERRIDE
    if ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(version, 0), (ctypes.c_uint32 * 6)(read_files, read_files)):
        raise OSError("cannot drop root's capabilities")


def main(seconds: float, file_bytes: int, quiet: bool) -> None:
    if os.geteuid() == 0:
        drop_capabilities()
    report, output, nowhere = os.dup(2), os.dup(1), os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    if quiet:
        os.dup2(nowhere, 1)
    # Time is counted on the CPU's clock, so a busy machine does not turn results into timeouts.
    # The timer is exact, and the limit a second later also holds for a program that stops the timer, or forks.
    resource.setrlimit(resource.RLIMIT_CPU, (int(seconds) + 2, int(seconds) + 2))
    resource.setrlimit(resource.RLIMIT_FSIZE, (file_bytes, file_bytes))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with open("main.py", encoding="utf-8") as file:  # noqa: PTH123
        source = file.read()
    sys.argv[:] = ["main.py"]
    printed = sys.stdout
    os.write(report, STARTED)
    _signal.setitimer(_signal.ITIMER_PROF, seconds)
    try:
        value = execute(source)
        if value is not None:
            if not printed.closed:
                printed.flush()
            with os.fdopen(output, "w", encoding="utf-8", errors="replace") as file:
                file.write(str(value))
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:
            return
        cause = f"{type(error).__name__}: {error}".removesuffix(": ")
        os.write(report, cause[:4000].encode(errors="replace"))  # short enough never to fill the pipe
        os._exit(1)


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]), sys.argv[3] == "True")
