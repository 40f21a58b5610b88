"""Gold answers. They are read more strictly than replies, since a misread one silently marks right answers wrong."""

import re
from functools import lru_cache

from puppeteer.router.amounts import NUMBER
from puppeteer.router.answers import canonical, extract
from puppeteer.router.passages import stated
from puppeteer.tasks.spec import ANSWER_KINDS
from puppeteer.tasks.tables import quoted

_EXPECTED = {"number": "one number", "choice": "an option's letter", "yes_no": "yes, no, true or false"}


@lru_cache(maxsize=2**16)
def read_gold(grader: str, gold: str) -> str | None:
    """The canonical form of a gold answer, or None if this grader cannot use it."""
    kind = ANSWER_KINDS[grader]
    if kind in ("text", "code"):
        return gold if gold.strip() else None
    if kind not in _EXPECTED:
        return canonical(kind, gold)
    # "12,5" and "3 to 4" hold two numbers, and the last is not the answer.
    if kind == "number" and not stated(gold) and len(NUMBER.findall(re.sub(r"\}\{|\{,\}", "", gold))) != 1:
        return None
    answer = extract(kind, {"1": "yes", "0": "no"}.get(gold.strip(), gold) if kind == "yes_no" else gold)
    return None if answer is None or " or " in answer else answer


def unreadable(grader: str, gold: str | None) -> str:
    """The message for a gold answer that `read_gold` refuses."""
    fix = f"write {_EXPECTED[grader]}, or choose another grader" if grader in _EXPECTED else "fill it in"
    return f"gold is {quoted(gold or None)}, which the {grader} grader cannot use; {fix}"
