"""`puppeteer VERB key=value ...`. A verb is a module of this package with `Settings` and `run(settings)`.

One that can be swept also has `run_many(arguments)`. Nothing heavy is imported until a verb runs, so help is immediate.
"""

import difflib
import logging
import os
import sys
import textwrap
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version
from types import ModuleType

from puppeteer.router.errors import PuppeteerError

VERBS = {
    "init": ("init", "write a commented environment to edit"),
    "import": ("import_", "make an environment from logs of calls"),
    "check": ("check", "validate an environment; show what recording it will cost, and how its agents do"),
    "record": ("record", "pay for the calls that an environment's recording lacks"),
    "train": ("train", "train a router, then compare it with the baselines on the test split"),
    "eval": ("evaluate", "compare a frozen router with the baselines"),
    "ask": ("ask", "answer a question live and show the steps"),
    "export": ("export", "write a router, or a tuned baseline, as a folder that runs on its own"),
    "serve": ("serve", "offer a router and its agents as an OpenAI-compatible server"),
}
FLAGS = {
    ("help", "-h", "--help"): "with a verb, list its settings",
    ("-m", "--multirun"): "with train, make a run for each combination of values, as in seed=0,1,2",
    ("--traceback",): "show where an error arose; so does PUPPETEER_TRACEBACK=1",
    ("--version",): "print the version",
}


def usage() -> str:
    verbs = "\n".join(f"  {verb:<8}{purpose}" for verb, (_, purpose) in VERBS.items())
    flags = "\n".join(f"  {', '.join(names):<18}{purpose}" for names, purpose in FLAGS.items())
    return f"usage: puppeteer VERB [key=value ...]\n\n{verbs}\n\n{flags}"


def command_of(verb: str) -> ModuleType:
    if verb not in VERBS:
        close = difflib.get_close_matches(verb, VERBS, 1)
        hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(VERBS)}"
        raise PuppeteerError(f'unknown verb "{verb}"; {hint}')
    return import_module(f"puppeteer.cli.{VERBS[verb][0]}")


def main(arguments: Sequence[str] | None = None) -> int:
    given = sys.argv[1:] if arguments is None else arguments
    long_name = {name: names[-1] for names in FLAGS for name in names}
    flags = {long_name[word] for word in given if word in long_name}
    start_logging()
    try:
        _obey([word for word in given if word not in long_name], flags)
    except Exception as error:
        if "--traceback" in flags or os.environ.get("PUPPETEER_TRACEBACK"):
            raise
        hint = "" if is_expected(error) else "\nThis may be a fault in Puppeteer; add --traceback to see where."
        print(f"error: {message(error)}{hint}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; run the same command again to go on", file=sys.stderr)
        return 130
    return 0


def start_logging() -> None:
    logging.basicConfig(format="%(message)s")
    logging.getLogger("puppeteer").setLevel(logging.INFO)


def is_expected(error: BaseException) -> bool:
    return isinstance(_first(error), PuppeteerError | OSError | MemoryError)


def message(error: BaseException) -> str:
    error = _first(error)
    if isinstance(error, MemoryError):
        return "out of memory; free some, or use fewer tasks or smaller batches"
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    if is_expected(error):
        return str(error)
    return textwrap.shorten(f"unexpected {type(error).__name__}: {error}".removesuffix(": "), 300)


def _first(error: BaseException) -> BaseException:
    """Concurrent tasks fail as a group, whose own message says only how many did."""
    return _first(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _obey(words: list[str], flags: set[str]) -> None:
    if "--version" in flags:
        return print(f"puppeteer {version('puppeteer-rl')}")
    if not words:
        return print(usage())
    from puppeteer.cli.settings import describe, parse

    verb, *overrides = words
    command = command_of(verb)
    if "--help" in flags:
        print(f"puppeteer {verb}: {VERBS[verb][1]}\n\n" + "\n".join(describe(verb, command.Settings)))
    elif "--multirun" not in flags:
        command.run(parse(verb, command.Settings, overrides))
    elif hasattr(command, "run_many"):
        command.run_many(overrides)
    else:
        raise PuppeteerError(f"only train can be swept; leave out -m, and run {verb} once for each value")
