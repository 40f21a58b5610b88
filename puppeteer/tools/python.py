"""The `python` tool: model-written programs, run by real CPython in the sandbox."""

import asyncio
import os
import re
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

from puppeteer.models.failures import Rejected
from puppeteer.models.types import Reply, Request
from puppeteer.tools.interpreter import find_interpreter
from puppeteer.tools.sandbox import FAILED, Sandbox
from puppeteer.tools.spec import PythonSpec

_MISSING = re.compile(f"(?:{re.escape(FAILED)})?ModuleNotFoundError: No module named '(\\w+)'")


def program_in(reply: str) -> str:
    """The last fenced block, or else the whole reply."""
    pieces = reply.split("```")
    if len(pieces) == 1:
        return reply.strip()
    return re.sub(r"\A(?:python3?|py)\s", "", pieces[1::2][-1]).strip()


def missing_module(result: Reply) -> str | None:
    found = _MISSING.match(result.text) if result.finish == "error" else None
    return found[1] if found else None


class PythonTool:
    """Replies with what a program prints, then the value of its last expression.

    A request's `sampling` overrides `spec`, and may hold two more keys. `quiet` leaves out what is printed. `needs`
    lists modules whose absence is not the program's fault, so that it is an error rather than a result to store.
    """

    def __init__(self, spec: PythonSpec | None = None, folder: Path = Path(), label: str = "tools.python") -> None:
        self.spec, self.label = spec or PythonSpec(), label
        self._interpreter = cache(lambda name: find_interpreter(name, folder, label))
        self._sandbox = Sandbox(label)
        self._threads = ThreadPoolExecutor(os.cpu_count())  # each waits for one program

    async def complete(self, request: Request) -> Reply:
        return await asyncio.wrap_future(self._threads.submit(self._run, request))

    def _run(self, request: Request) -> Reply:
        settings = dict(request.sampling)
        quiet, needs = settings.pop("quiet", False), settings.pop("needs", ())
        spec = PythonSpec.model_validate(self.spec.model_dump() | settings)
        interpreter = self._interpreter(spec.interpreter)
        result = self._sandbox.run(request.messages[-1]["content"], interpreter, spec, quiet)
        if (module := missing_module(result)) in needs:
            raise Rejected(
                f"a task imports {module}, which {interpreter.executable} lacks; install it there (not as an editable "
                f"package), or name another Python in {self.label}.interpreter"
            )
        return result

    async def aclose(self) -> None:
        self._sandbox.close()
        await asyncio.to_thread(self._threads.shutdown, cancel_futures=True)
