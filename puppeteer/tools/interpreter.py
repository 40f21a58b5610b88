"""The Python that runs model-written programs, and the few files that it needs to read."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from puppeteer.router.errors import PuppeteerError

# Not sys.path, nor the whole prefix: an editable install puts a user's project on the first, and it may be the second.
_DESCRIBE = """
import json, site, sys, sysconfig
assert sys.version_info >= (3, 9), "it is older than Python 3.9"
paths = [sysconfig.get_path("stdlib"), *site.getsitepackages(), sys.prefix + "/pyvenv.cfg", sys.base_prefix + "/lib"]
paths += [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
print(json.dumps([sys.executable, site.getuserbase(), paths]))
"""
_SYSTEM = (
    *("/lib", "/lib64", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/usr/share/zoneinfo"),
    *("/etc/ld.so.cache", "/dev/urandom"),
)


@dataclass(frozen=True)
class Interpreter:
    executable: str
    user_base: str  # where `pip install --user` puts its packages
    readable: tuple[str, ...]


def find_interpreter(name: str | None, folder: Path, label: str) -> Interpreter:
    """`name` is a command, or a path from `folder`. None is the interpreter that runs Puppeteer."""
    command = str(folder.absolute() / Path(name).expanduser()) if name and "/" in name else name or sys.executable
    try:
        described = subprocess.run(
            [command, "-E", "-c", _DESCRIBE], capture_output=True, text=True, cwd="/", timeout=60
        )
        if described.returncode:
            raise ValueError(described.stderr.strip().rpartition("\n")[2] or f"exit status {described.returncode}")
        executable, user_base, paths = json.loads(described.stdout.strip().rpartition("\n")[2])
    except (OSError, ValueError, subprocess.TimeoutExpired) as error:
        raise PuppeteerError(
            f"{label}.interpreter: cannot use {command} ({getattr(error, 'strerror', error)}); "
            "give a Python of version 3.9 or later, such as .venv/bin/python"
        ) from error
    found = {str(path.resolve()) for path in map(Path, (executable, *paths, *_SYSTEM)) if path.exists()}
    return Interpreter(executable, user_base, tuple(sorted(found)))
