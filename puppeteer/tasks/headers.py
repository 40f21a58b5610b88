"""Which of a file's columns is which of ours, and which row names them."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest
from pathlib import Path

from puppeteer.router.errors import PuppeteerError

HEADER_ROWS = 50  # how far down the header is looked for
_LONGEST_NAME = 200

# These are only suggested: `answer` is the right answer in one file and a model's in the next.
_OTHER_NAMES = {
    "question": "prompt input problem query instruction text",
    "gold": "answer target reference expected groundtruth correctanswer label solution",
    "agent": "model modelname system",
    "response": "output completion reply prediction",
    "score": "correct iscorrect reward grade",
    "cost": "costusd usd price totalcost",
    "prompt_tokens": "inputtokens",
    "completion_tokens": "outputtokens",
    "options": "choices",
    "context": "passage",
}


@lru_cache(maxsize=4096)
def header_key(name: str) -> str:
    """What `Task ID`, `task_id` and `taskId` share. A BOM can stand before any header of files that were joined."""
    return re.sub(r"[\s_\-\ufeff\u200b\"]", "", unicodedata.normalize("NFKC", name[:_LONGEST_NAME]).casefold())


@dataclass(frozen=True)
class Wanted:
    """The keys of the columns to read from a file, and of those among them that make a row its header."""

    path: Path
    keys: Set[str]
    needed: Set[str]

    def positions(self, header: Sequence[str]) -> dict[str, int]:
        keys = [header_key(name) for name in header]
        for key in sorted(self.keys):
            # pandas saves the second of two equal names with .1 after it.
            if key in keys and len(same := [n for n in header if header_key(n) in (key, f"{key}.1")]) > 1:
                raise PuppeteerError(f'{self.path} has two columns, "{same[0]}" and "{same[1]}"; rename or remove one')
        return {key: at for at, key in enumerate(keys) if key in self.keys}

    def is_header(self, cells: Iterable[str]) -> bool:
        keys = set(map(header_key, cells))
        return self.needed <= keys and not keys.isdisjoint(self.keys)

    def likeness(self, cells: Iterable[str]) -> tuple[int, int, int]:
        keys = set(map(header_key, cells)) - {""}
        return len(keys & self.needed), len(keys & self.keys), min(len(keys), 2)

    def header_among(self, rows: Iterable[list[str]]) -> tuple[int, list[str]]:
        """The header's index and cells: the first row that names the needed columns, or else the likeliest."""
        top = list(rows) or [[]]
        filled = {at: keys for at, cells in enumerate(top) if (keys := set(map(header_key, cells)) - {""})}
        for at, below in zip_longest(filled, list(filled.values())[1:]):
            if self.is_header(top[at]) and not filled[at] < (below or set()):  # a title may name some columns too
                return at, top[at]
        return max(enumerate(top), key=lambda row: self.likeness(row[1]))


def meant_for(name: str, header: Iterable[str]) -> str | None:
    """The file's column that may be our column `name`."""
    found = {re.sub(r"\W", "", header_key(theirs)): theirs for theirs in header}
    keys = [key for key in _OTHER_NAMES.get(name, "").split() if key in found]
    keys = difflib.get_close_matches(header_key(name), found, 1, 0.8) or keys
    return found[keys[0]] if keys else None


def mapping(names: Iterable[str], header: Sequence[str]) -> str:
    """The setting `columns` that may find these columns, as both YAML and the command line take it."""
    theirs = {name: (meant_for(name, header) or "YOUR_COLUMN").strip() for name in names}
    return "{" + ", ".join(f"{ours}: {n if n.isidentifier() else repr(n)}" for ours, n in theirs.items()) + "}"
