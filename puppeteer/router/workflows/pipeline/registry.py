"""Finding the class of a pipeline: a built-in one by its kind, or a user's in the text of its file.

A router holds a copy of a user's file. Routers are passed around, so that copy runs only where it is trusted.
"""

import builtins
import hashlib
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from types import ModuleType, SimpleNamespace
from typing import Any

from ...errors import PuppeteerError
from .definition import Pipeline

BUILT_IN = {"vmao": "Vmao", "maven": "Maven"}
BUNDLED = Path(__file__).with_name("bundled.py")  # where an export keeps the user's file, as a part of its own code

_PUBLIC = "puppeteer.router"
_ROOT = __name__.rsplit(".", 3)[0]  # the name of this package, which is another in an export


def pipeline_class(kind: str, source: str = "", trusted: bool = False, place: str = "") -> type[Pipeline]:
    """`kind` is a built-in one, or the name of a class in `source`. `place` names the file in a traceback."""
    if not source:
        if kind not in BUILT_IN:
            raise PuppeteerError(f'this is a router for "{kind}", which this release lacks; upgrade')
        return getattr(import_module(f"{_ROOT}.workflows.{kind}.pipeline"), BUILT_IN[kind])
    name = f"{_ROOT}.workflows.user_{hashlib.sha256(source.encode()).hexdigest()}"
    if name not in sys.modules:
        if not trusted and not (BUNDLED.is_file() and BUNDLED.read_bytes() == source.encode()):
            raise PuppeteerError(
                f"this router holds the code of its workflow, {kind}, and loading it would run that code. Give env= "
                "with the file that it was trained with; or, if you trust it, use Router.load(..., trust_code=True)"
            )
        _run(name, source, place or f"<workflow {kind}>")
    found = getattr(sys.modules[name], kind, None)
    if not (isinstance(found, type) and issubclass(found, Pipeline)):
        raise PuppeteerError(f"{place or 'the workflow'} has no class {kind} that inherits from {_PUBLIC}.Pipeline")
    return found


def _run(name: str, source: str, place: str) -> None:
    def import_here(
        module: str, scope: Any = None, local: Any = None, names: Sequence[str] | None = (), level: int = 0
    ) -> Any:
        """In an export, `puppeteer.router` is this package, however the file spells its import."""
        if _ROOT == _PUBLIC or module.partition(".")[0] != "puppeteer":
            return builtins.__import__(module, scope, local, names, level)
        if module != "puppeteer":
            found = builtins.__import__(_ROOT + module.removeprefix(_PUBLIC), scope, local, names, level)
            if names:
                return found
        return SimpleNamespace(router=sys.modules[_ROOT])

    module = sys.modules[name] = ModuleType(name)
    vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_here}
    try:
        exec(compile(source, place, "exec"), vars(module))
    except Exception as error:
        del sys.modules[name]
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == place]
        where = f"{place}, line {lines[-1]}," if lines else place
        raise PuppeteerError(f"{where} cannot be loaded: {type(error).__name__}: {error}") from error
