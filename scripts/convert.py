"""Turn published model outputs into an environment: python -m scripts.convert NAME --out DIR."""

import argparse
import sys
from collections.abc import Sequence
from pathlib import Path

from puppeteer.recording.importing import Imported, import_calls
from puppeteer.router.errors import PuppeteerError
from scripts.sources import debate, math_roles, mixed, mmlu_pro, routellm_gsm8k, thinking, tool_calls, verified_math
from scripts.sources.source import GITHUB, complete, from_folder, from_web

SOURCES = {
    "math-roles": math_roles.SOURCE,
    "mmlu-pro": mmlu_pro.SOURCE,
    "mixed": mixed.SOURCE,
    "routellm-gsm8k": routellm_gsm8k.SOURCE,
    "facts": thinking.FACTS,
    "reasoning": thinking.REASONING,
    "verified-math": verified_math.SOURCE,
    "debate": debate.SOURCE,
    "tool-calls": tool_calls.SOURCE,
}


def convert(name: str, out: Path, folder: Path | None = None, reference: bool = False, host: str = GITHUB) -> Imported:
    """Without `folder`, the files are downloaded at the pinned commit."""
    source = SOURCES[name]
    read = from_folder(folder) if folder else from_web(source, host)
    calls = complete(source.calls(read, reference), len(source.prices))
    prices = {agent: {"input": paid_in, "output": paid_out} for agent, (paid_in, paid_out) in source.prices.items()}
    return import_calls(calls, out, source.grader, prices)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SOURCES)
    parser.add_argument("--out", type=Path, required=True, help="the environment's folder")
    parser.add_argument("--from", dest="folder", type=Path, help="read the source's files here; download by default")
    parser.add_argument("--reference", action="store_true", help="read answers by the plain rules of docs/data.md")
    parser.add_argument("--host", default=GITHUB, help="where to download from, such as a mirror")
    try:
        print(convert(**vars(parser.parse_args(arguments))))
    except PuppeteerError as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
