"""A tool as its agent sees it: the request that a text becomes. Its key holds all that decides the result."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from puppeteer.models.spec import Price
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError
from puppeteer.tools.folder import list_folder
from puppeteer.tools.old_sandbox import old_sandbox_at_fault
from puppeteer.tools.python import program_in
from puppeteer.tools.spec import McpSpec, PythonSpec, ToolSpec

_MCP_IDENTITY = {"tool", "argument", "arguments", "errors", "max_characters", "version"}


@dataclass(frozen=True)
class Tool:
    backend: str
    kind: str
    settings: dict[str, Any]
    answers: bool  # whether its output is an answer, or material for a model to read
    price: Price = field(default_factory=Price)

    def request(self, text: str) -> Request:
        content = program_in(text) if self.kind == "python" else text
        return Request(f"tool:{self.kind}", ({"role": "user", "content": content},), self.settings)

    def use(self, text: str) -> Generator[tuple[str, Request], Reply, Reply]:
        """Yield the requests that `text` takes, and return the tool's result."""
        request = self.request(text)
        result = yield self.backend, request
        if self.kind == "python" and old_sandbox_at_fault(request.messages[-1]["content"], result):
            result = yield self.backend, replace(request, sample=1)
        return result


def load_tool(name: str, spec: ToolSpec, folder: Path, tasks_path: str) -> Tool:
    """`folder` is the environment's."""
    backend = f"tool:{name}"
    if isinstance(spec, McpSpec):
        # Like a model, a server is known by its name and version, so that its address may change.
        settings = spec.model_dump(include=_MCP_IDENTITY, exclude_defaults=True) | {"server": name}
        return Tool(backend, spec.kind, settings, spec.answers, spec.price)
    settings = spec.model_dump(exclude={"kind"}, exclude_defaults=True)
    if isinstance(spec, PythonSpec):
        # Recordings know a run by whether its memory was set to anything but 64 MB, which was once the default.
        settings.pop("megabytes", None)
        if "megabytes" in spec.model_fields_set and spec.megabytes != 64:
            settings["megabytes"] = spec.megabytes
        return Tool(backend, spec.kind, settings, answers=True)
    root = (folder / spec.folder).resolve()
    if any(path.resolve().is_relative_to(root) for path in (folder, folder / Path(tasks_path).expanduser())):
        raise PuppeteerError(
            f"tools.{name}: {root} holds the environment or its tasks, so agents could read the gold answers; "
            "give the documents a folder of their own"
        )
    digest = list_folder(root, f"tools.{name}").digest
    return Tool(backend, spec.kind, settings | {"folder": digest}, answers=False)
