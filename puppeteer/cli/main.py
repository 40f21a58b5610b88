"""`puppeteer VERB key=value ...`. A verb is a module of this package with `Settings` and `run(settings)`.

Nothing heavy is imported until a verb runs, so help is immediate.
"""

import logging
import os
import sys
from collections.abc import Sequence
from importlib import import_module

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


def usage() -> str:
    verbs = "\n".join(f"  {verb:<8}{purpose}" for verb, (_, purpose) in VERBS.items())
    return f"usage: puppeteer VERB [key=value ...]\n\n{verbs}\n\n`puppeteer VERB --help` lists a verb's settings."


def main(arguments: Sequence[str] | None = None) -> int:
    verb, *overrides = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if verb in ("-h", "--help"):
        print(usage())
        return 0
    logging.basicConfig(format="%(message)s")
    logging.getLogger("puppeteer").setLevel(logging.INFO)
    try:
        if verb not in VERBS:
            raise PuppeteerError(f'unknown verb "{verb}"; choose from {", ".join(VERBS)}')
        from puppeteer.cli.settings import describe, parse

        command = import_module(f"puppeteer.cli.{VERBS[verb][0]}")
        if {"-h", "--help"} & set(overrides):
            print(f"puppeteer {verb}: {VERBS[verb][1]}\n\n" + "\n".join(describe(command.Settings)))
        else:
            command.run(parse(verb, command.Settings, overrides))
    except (PuppeteerError, OSError) as error:
        if os.environ.get("PUPPETEER_TRACEBACK"):
            raise
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("interrupted; run the same command again to go on", file=sys.stderr)
        return 130
    return 0
