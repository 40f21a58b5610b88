"""Scores that need no call. Each takes an answer and a gold one, both in canonical form, and gives 0 to 1."""

import math
import re
import threading
from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import cache, lru_cache
from importlib import import_module
from importlib.resources import files
from types import ModuleType
from typing import Any

from puppeteer.extras import needs
from puppeteer.router.answers.vocabulary import JOINED, WORD, folded, is_joined

RELATIVE_TOLERANCE = 1e-4
ALGEBRA_SECONDS = 3
_DECIMAL = re.compile(r"-?\d+(\.\d+)?")
_SCIENTIFIC = re.compile(r"(-?\d+(?:\.\d+)?)(?:\\(?:times|cdot)10\^\{(-?\d{1,3})\})?")
_SMALL = 0.01  # below this, six decimal places are coarser than the relative tolerance
_STEMMED = re.compile(rf"[{JOINED}]|[^\W_{JOINED}]{{1,40}}")
# The last kana of a Japanese verb or adjective changes as it inflects: 走る, 走った.
_INFLECTED = re.compile(r"(.*[\u3400-\u9fff][\u3041-\u3096]{0,3}?)(?:する|[うくぐすつぬぶむるい])")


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
    values = [Decimal(f"{each[1]}e{each[2] or 0}") for each in map(_SCIENTIFIC.fullmatch, (answer, gold)) if each]
    if len(values) == 2 and values[0] == values[1]:  # as a float, 6.02 × 10^23 would equal no integer
        return 1.0
    if re.fullmatch(r"\S+ or \S+", answer):  # a hedge, which it would read as a set or as its last half
        return 0.0
    # Its time limit is an alarm signal, which only the main thread can take.
    seconds = ALGEBRA_SECONDS if threading.current_thread() is threading.main_thread() else None
    latex = [library.LatexExtractionConfig()]
    wanted, found = (library.parse(f"${text}$", latex, parsing_timeout=seconds) for text in (gold, answer))
    if not library.verify(wanted, found, timeout_seconds=seconds):
        return 0.0
    try:
        return float(library.utils.timeout(seconds)(_same_when_small)(wanted[0], found[0]))
    except library.errors.TimeoutException:
        return 0.0


def _same_when_small(wanted: Any, found: Any) -> bool:
    """The library rounds to six places, so to it all small values are equal. This compares them by their ratio."""
    ours, theirs = sorted(_values(wanted)), sorted(_values(found))
    return len(ours) != len(theirs) or all(
        max(abs(first), abs(second)) >= _SMALL or abs(first - second) <= RELATIVE_TOLERANCE * abs(first)
        for first, second in zip(ours, theirs, strict=True)
    )


def _values(formula: Any) -> list[Any]:
    """The real values in a parsed formula, tuple, set, matrix or equation, with one made-up value for all unknowns."""
    import sympy

    if isinstance(formula, sympy.MatrixBase):
        return [value for entry in formula for value in _values(entry)]
    if isinstance(formula, sympy.Eq):
        return _values(formula.rhs)
    if not isinstance(formula, sympy.Expr):
        return [value for part in getattr(formula, "args", ()) for value in _values(part)]
    try:
        value = formula.subs(dict.fromkeys(formula.free_symbols, sympy.Rational(11, 7))).doit().evalf(30)
    except (ArithmeticError, TypeError, ValueError):  # such as a derivative, whose unknown can take no value
        return []
    # A value that only cancels to nearly zero has no correct digits.
    return [value if value.is_comparable else sympy.S.Zero] if value.is_Number and value.is_finite else []


def token_f1(answer: str, gold: str) -> float:
    """SQuAD's measure: the harmonic mean of the precision and recall of words, without punctuation.

    In Chinese and Japanese each character counts as a word.
    """
    found, wanted = (Counter(WORD.findall(re.sub(r"[^\w\s]", "", text))) for text in (answer, gold))
    shared = (found & wanted).total()
    return 2 * shared / (found.total() + wanted.total()) if shared else equal(answer, gold)


def coverage(answer: str, gold: str) -> float:
    """The share of the gold concepts that the answer uses, in any English or Japanese inflection."""
    used = f" {_stems(answer)} "
    # In a JSON list the brackets and quotes fall away with all other punctuation. `_N` and `_V` are CommonGen's tags.
    concepts = {_stems(re.sub(r"_[NV]\b", "", concept)) for concept in re.split(r"[,;|\n，、；]", gold)} - {""}
    return sum(f" {concept} " in used or _is_inflected(concept, used) for concept in concepts) / max(len(concepts), 1)


def _is_inflected(concept: str, used: str) -> bool:
    verb = is_joined(concept) and _INFLECTED.fullmatch(concept.replace(" ", ""))
    return bool(verb and re.search(rf" {' '.join(map(re.escape, verb[1]))} (?![のをはにとへ])[\u3041-\u3096]", used))


def _stems(text: str) -> str:
    """The stems of the words, and the characters of scripts that do not show where a word ends, between spaces."""
    return " ".join(map(_stem, _STEMMED.findall(folded(text))))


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
    "tool_calls": equal,
    "json": equal,
}
