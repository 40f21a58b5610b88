"""A user's own grader: a function in the environment's folder. It is the user's code, so it is not sandboxed."""

import importlib.util
import inspect
import sys
from collections.abc import Callable
from numbers import Real
from pathlib import Path

import numpy as np

from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.tables import quoted
from puppeteer.tasks.task import Task, id_of


def load_function(named: str, folder: Path) -> Callable[[Task, str], float]:
    """`named` is FILE.py:NAME, where NAME(question, answer, gold) returns a score from 0 to 1."""
    file, _, name = named.rpartition(":")
    path = (folder / file).resolve()
    if not path.is_relative_to(folder.resolve()) or not path.is_file():
        raise PuppeteerError(f"tasks.function: there is no {file} inside {folder}; put the file there")
    spec = importlib.util.spec_from_file_location(f"puppeteer_grader_{id_of(str(path))}", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        function = getattr(module, name)
        inspect.signature(function).bind(question="", answer="", gold="")
    except Exception as error:
        raise PuppeteerError(
            f"{path}: {type(error).__name__}: {error}; the file must define {name}(question, answer, gold)"
        ) from error

    def checked(task: Task, answer: str) -> float:
        place = f"{named}, on the task {quoted(task.task_id)} and the answer {quoted(answer)},"
        return checked_score(function, place, question=task.question, answer=answer, gold=task.gold)

    return checked


def checked_score(function: Callable[..., object], place: str, **arguments: object) -> float:
    """Call a user's function for a number from 0 to 1. `place` names the function and its input in an error."""
    try:
        score = function(**arguments)
    except Exception as error:
        raise PuppeteerError(f"{place} raised {error!r}; have it return 0 for an answer it cannot use") from error
    if not isinstance(score, Real | np.bool_) or not 0 <= float(score) <= 1:
        raise PuppeteerError(f"{place} returned {quoted(repr(score))}; return a number from 0 to 1, or a bool")
    return float(score)
