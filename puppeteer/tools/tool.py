"""A tool as its agent sees it: the request that a text becomes. Its key holds all that decides the result."""

from collections.abc import Generator
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import yaml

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
    description: str | None = field(default=None, repr=False)  # a live run's fingerprint holds the repr

    @property
    def argument(self) -> str:
        """The one argument that a model calls it with."""
        return self.settings.get("argument") or _descriptions()[self.kind]["argument"]

    def definition(self, name: str) -> dict[str, Any]:
        """As a model is offered it, in OpenAI's shape."""
        usual = Template(_descriptions()[self.kind]["description"]).substitute(self.settings)
        schema = {"type": "object", "properties": {self.argument: {"type": "string"}}, "required": [self.argument]}
        function = {"name": name, "description": self.description or usual, "parameters": schema}
        return {"type": "function", "function": function}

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


@cache
def _descriptions() -> dict[str, dict[str, str]]:
    return yaml.safe_load(files(__package__).joinpath("descriptions.yaml").read_bytes())


def load_tool(name: str, spec: ToolSpec, folder: Path, tasks_path: str) -> Tool:
    """`folder` is the environment's."""
    backend = f"tool:{name}"
    if isinstance(spec, McpSpec):
        # Like a model, a server is known by its name and version, so that its address may change.
        settings = spec.model_dump(include=_MCP_IDENTITY, exclude_defaults=True) | {"server": name}
        return Tool(backend, spec.kind, settings, spec.answers, spec.price, spec.description)
    settings = spec.model_dump(exclude={"kind", "description"}, exclude_defaults=True)
    if isinstance(spec, PythonSpec):
        # Recordings know a run by whether its memory was set to anything but 64 MB, which was once the default.
        settings.pop("megabytes", None)
        if "megabytes" in spec.model_fields_set and spec.megabytes != 64:
            settings["megabytes"] = spec.megabytes
        return Tool(backend, spec.kind, settings, answers=True, description=spec.description)
    root = (folder / spec.folder).resolve()
    if any(path.resolve().is_relative_to(root) for path in (folder, folder / Path(tasks_path).expanduser())):
        raise PuppeteerError(
            f"tools.{name}: {root} holds the environment or its tasks, so agents could read the gold answers; "
            "give the documents a folder of their own"
        )
    digest = list_folder(root, f"tools.{name}").digest
    return Tool(backend, spec.kind, settings | {"folder": digest}, answers=False, description=spec.description)
