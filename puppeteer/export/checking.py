"""The check that an export decides as its source does. The export runs in a process of its own, from its own files."""

import json
import subprocess
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from puppeteer.export.cases import Case
from puppeteer.router.errors import PuppeteerError

EPISODES_PER_TIE = 500


@dataclass(frozen=True)
class Agreement:
    episodes: int
    ties: int  # episodes that went another way where two actions were equal but for rounding
    different: int  # and those that did so with no such excuse

    @property
    def holds(self) -> bool:
        return not self.different and self.ties * EPISODES_PER_TIE <= self.episodes


def agreement(folder: Path, cases: Iterable[Case]) -> Agreement:
    program = Path(__file__).with_name("repeat_cases.py")
    done = subprocess.run(
        [sys.executable, "-P", "-B", program, folder],
        input="".join(json.dumps(case) + "\n" for case in cases),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise PuppeteerError(f"the exported router does not run on its own: {done.stderr.strip()[-1000:]}")
    words = done.stdout.split()
    return Agreement(len(words), words.count("tie"), words.count("different"))
