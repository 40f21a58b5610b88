"""Scores that need no call. Each takes an answer and a gold one, both in canonical form, and gives 0 to 1."""

import math
import re
import threading
from collections import Counter
from collections.abc import Callable
from functools import cache, lru_cache
from importlib import import_module
from importlib.resources import files
from types import ModuleType

from puppeteer.extras import needs

RELATIVE_TOLERANCE = 1e-4
ALGEBRA_SECONDS = 3
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")


def equal(answer: str, gold: str) -> float:
    return float(answer == gold)


def same_number(answer: str, gold: str) -> float:
    """Integers exactly, others within a relative tolerance."""
    if "." not in answer + gold:
        return equal(answer, gold)
    try:
        found, wanted = float(answer), float(gold)
    except ValueError:  # a hedge
        return 0.0
    # Among large amounts the tolerance alone would let 100004.5 pass for 100000.
    return float(math.isclose(found, wanted, rel_tol=RELATIVE_TOLERANCE) and abs(found - wanted) < 0.5)


def algebra() -> ModuleType:
    with needs("math", "the math grader"):
        return import_module("math_verify")


@lru_cache(maxsize=2**16)
def same_formula(answer: str, gold: str) -> float:
    library = algebra()
    if answer == gold:
        return 1.0
    if _DECIMAL.fullmatch(answer) and _DECIMAL.fullmatch(gold):  # the library rounds to six places
        return same_number(answer, gold)
    if re.fullmatch(r"\S+ or \S+", answer):  # a hedge, which it would read as a set or as its last half
        return 0.0
    # Its time limit is an alarm signal, which only the main thread can take.
    seconds = ALGEBRA_SECONDS if threading.current_thread() is threading.main_thread() else None
    latex = [library.LatexExtractionConfig()]
    wanted, found = (library.parse(f"${text}$", latex, parsing_timeout=seconds) for text in (gold, answer))
    return float(library.verify(wanted, found, timeout_seconds=seconds))


def token_f1(answer: str, gold: str) -> float:
    """SQuAD's measure: the harmonic mean of the precision and recall of words, without punctuation."""
    found, wanted = (Counter(re.sub(r"[^\w\s]", "", text).split()) for text in (answer, gold))
    shared = (found & wanted).total()
    return 2 * shared / (found.total() + wanted.total()) if shared else equal(answer, gold)


def coverage(answer: str, gold: str) -> float:
    """The share of the gold concepts that the answer uses, in any English inflection."""
    used = f" {_stems(answer)} "
    # In a JSON list the brackets and quotes fall away with all other punctuation. `_N` and `_V` are CommonGen's tags.
    concepts = {_stems(re.sub(r"_[NV]\b", "", concept)) for concept in re.split(r"[,;|\n]", gold)} - {""}
    return sum(f" {concept} " in used for concept in concepts) / max(len(concepts), 1)


def _stems(text: str) -> str:
    return " ".join(map(_stem, re.findall(r"[^\W_]{1,40}", text.casefold())))


@lru_cache(maxsize=2**16)
def _stem(word: str) -> str:
    import snowballstemmer

    return snowballstemmer.stemmer("english").stemWord(_irregular().get(word, word))


@cache
def _irregular() -> dict[str, str]:
    """The base of each form that no suffix rule finds."""
    lines = files(__package__).joinpath("irregular.txt").read_text(encoding="utf-8").splitlines()
    return {form: base for base, *forms in map(str.split, lines) for form in forms}


SCORES: dict[str, Callable[[str, str], float]] = {
    "number": same_number,
    "choice": equal,
    "yes_no": equal,
    "exact": equal,
    "literal": equal,
    "math": same_formula,
    "f1": token_f1,
    "coverage": coverage,
}
