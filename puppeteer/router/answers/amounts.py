"""Which of a reply's numbers is its answer. No pattern backtracks far, so time is linear in the reply's length."""

import re
from itertools import islice

from .markers import MAX_LINE, fields, read
from .numerals import CURRENCIES, NUMBER, in_digits, plain, value_of
from .vocabulary import JOINED, lazily, said

_MAX_CANDIDATES = 16  # numbers of a stated sentence
_CALCULATED, _TOTALLED, _PLAIN, _CONDITIONAL, _CIRCUMSTANTIAL = range(5)

_DIGIT = lazily(r"[\d¼-¾⅐-⅞]")
_UNIT = (
    rf"%|(?: (?!{said('or', 'and', 'to')})(?:[a-z]{{2,20}}|[{JOINED}]{{1,2}}?(?={said('or', 'to', 'endings')}|\W|$)))?"
)
_OR = lazily(rf"(?:{_UNIT})[\s)*$,，、]{{0,4}}{said('or')}、?\s")
_LISTED = lazily(r"(?:, \$?-?[\d.]{1,30}){1,9},? or \$?-?\d")  # "18, 19 or 20"
_RANGE = lazily(r"(?:somewhere |anywhere )?between \W{0,2}$")
_SPAN = lazily(rf"(?:[-–~〜]| {said('to')} )(?=\$?\d)(?!\d ?(?:dec|sig|d\.?p|s\.?f))")  # not "to 2 decimal places"
_UNIT_POWER = lazily(r"(?<=[a-z])(?:\^\{?[23]\}?|[²³])")
_WORKING = lazily(
    rf"(?:(?:\)| [a-z]{{2,20}}(?= ))? {{0,2}}[-+*/x×÷^]"
    rf"(?:[-+*/x×÷^\d {CURRENCIES}.,()]|(?<=\d )[a-z]{{2,20}}+(?= [-+*/×÷=])){{1,200}}+= {{0,2}}){{1,9}}"
)
_NAME = lazily(r"\b[A-Za-z]_\{?\d{1,2}\}?|\b(?:CO2|H2O|O2)\b")  # whose digits are no amount
_FORMULA = lazily(r"\^\{?-?\d| ?(?:\\sqrt|\\pi\b|[√π])")  # 2√3 is not 2
_BOLD = lazily(rf"\*\*(-?\\?[{CURRENCIES}]?\d[\d,.]{{0,30}}+(?<!\.)[^\d*:\n]{{0,30}})\*\*")
# The usual last number, which no neighbour changes.
_ALONE = lazily(r" (?<=[a-z=#:] )(\$?\d{1,15})(?:\.?$|\.\s)")
_SENTENCE_END = lazily(r"[.!?] (?=[A-Z])|[。;]")
_CLAUSE_END = lazily(r"[，、(]|, ")
_CIRCUMSTANCE = lazily(rf"(?:{said('circumstance')} |第 ?|[a-z] \()\W{{0,2}}$")
_LATER = lazily(rf"(?:st|nd|rd|th)\b|-[a-z]| (?:[a-z]{{2,9}} |[{JOINED}]{{1,3}}?){said('later')}(?!\W*$)")
_CONDITION = lazily(rf"(?:^\W{{0,3}}|\d\D{{0,60}}){said('conditions')}[^,]*$")
_TOTAL = lazily(rf"{said('total')}[\s*$]{{0,3}}$")
_MEASURE = lazily(r"\b(?:an? \w+|total) of \W{0,2}$")  # "a profit of $60", unlike "the cost of 4 books"
_LEADS_ON = lazily(rf"(?: (?!{said('or', 'to', 'conditions')})[a-z'-]{{1,20}}){{2,12}} [*\\$]{{0,3}}")
_CALCULATION = lazily(r"\d[^,，]{0,30}[-+*/x×÷^][^=,，]{0,30}\d[^=，]{0,30}= {0,2}(?:\W?<<[^>]{0,60}>>)?\W{0,2}$")
_DENIAL = lazily(said("not"))


def number(reply: str) -> str | None:
    """The stated answer's number, or else the bold or last one. A hedge ("18 or 19") matches no number."""
    text, passages = read(reply)
    for passage in passages:
        clause = _CLAUSE_END.split(passage[:MAX_LINE], 1)[0]
        if not _DIGIT.search(clause) and NUMBER.match(spelled := in_digits(clause).lstrip("*$")):
            passage = spelled
        if passage.isdecimal() or NUMBER.search(passage := plain(_NAME.sub("", passage))):
            return _stated_number(passage)
    formatted = fields(text)  # if so, the place for the answer holds no digit
    last = None if formatted else _last_number(text)
    if not last and not _DENIAL.search(words := (formatted or passages or [text])[0][-200:]):
        last = _last_number(in_digits(words))  # but "I cannot tell the two apart" gives no number
    return value_of(last) if last else None


def _last_number(text: str) -> re.Match[str] | None:
    text = text if text.isascii() and "^" not in text else _UNIT_POWER.sub("", text)
    digit = _DIGIT.search(text[::-1])
    if not digit:
        return None
    end = len(text) - digit.start()
    line = text.rfind("\n", 0, end) + 1
    bold = list(_BOLD.finditer(text, line))  # "She has **42** left after 3 days."
    if (
        len(bold) == 1
        and "=" not in text[bold[0].start() :]
        and (first := NUMBER.search(plain(text[bold[0].start(1) :])))
    ):
        return first
    # Only the words around the last digit have to be read.
    if (alone := _ALONE.search(text, max(0, end - 24))) and alone.end() >= end:
        return NUMBER.match(text, alone.start(1))
    start = max(line, text.rfind(" ", 0, max(0, end - 40)) + 1)
    return next(reversed(list(NUMBER.finditer(plain(text[start : end + 30])))), None)


def _result(passage: str) -> re.Match[str]:
    """The number that a stated passage gives as its result: in "after 3 days she has 42", the second."""
    first, *others = islice(NUMBER.finditer(passage), _MAX_CANDIDATES)
    if not others:
        return first
    opens = not any(map(str.isalpha, passage[: first.start()]))
    end = _SENTENCE_END.search(passage, first.end())
    numbers = [first, *(other for other in others if not end or other.start() < end.start())]
    if opens and not _LATER.match(passage, first.end()):  # what follows the clause only explains the number
        end = _CLAUSE_END.search(passage, first.end())
        numbers = [each for each in numbers if not end or each.start() < end.start()]
    bold = {found.start(1) for found in islice(_BOLD.finditer(passage), _MAX_CANDIDATES)}
    if not (opens and "**" in passage[: min(bold, default=2) - 2]):  # else the opening number was bold too
        numbers = [each for each in numbers if each.start() in bold] or numbers
    ranks = [_rank(passage, each) for each in numbers]
    result, *later = (each for each, rank in zip(numbers, ranks, strict=True) if rank == min(ranks))
    if min(ranks) == _CALCULATED:
        return [result, *later][-1]
    for each in later if min(ranks) == _PLAIN and not opens else ():  # "3 boxes hold 36 eggs" leads up to its result
        if not _LEADS_ON.fullmatch(passage, result.end(), each.start()):
            break
        result = each
    return result


def _rank(passage: str, found: re.Match[str]) -> int:
    """How likely a number is to be its sentence's result, by the words around it. The lowest is the most likely."""
    clause = passage[max(0, found.start() - 120) : found.start()]
    before = clause[-20:]
    if _LATER.match(passage, found.end()) or (_CIRCUMSTANCE.search(before) and not _MEASURE.search(before)):
        return _CIRCUMSTANTIAL
    if _CONDITION.search(clause):
        return _CONDITIONAL
    if "=" in clause and _CALCULATION.search(clause) and clause.count("(") <= clause.count(")"):
        return _CALCULATED
    return _TOTALLED if _TOTAL.search(before) else _PLAIN


def _stated_number(passage: str) -> str | None:
    first = _result(passage)
    if not first.start() and first.end() >= len(passage.removesuffix(".")):  # the usual case: the number alone
        return value_of(first)
    if working := _WORKING.match(passage, first.end()):  # "3 + 4 = 7" states 7
        first = NUMBER.match(passage, working.end()) or first
    value = value_of(first)
    if value is None or _FORMULA.match(passage, first.end()):
        return None
    if (
        _LISTED.match(passage, first.end())
        or _SPAN.match(passage, first.end())
        or _RANGE.match(passage[: first.start()])
    ):
        other = NUMBER.search(passage, first.end() + 1)  # past a dash, which is no minus sign
        return f"{value} or {value_of(other)}" if other and value_of(other) else None
    hedge = _OR.match(passage, first.end())
    second = NUMBER.match(passage, hedge.end()) if hedge else None
    if hedge and second and value_of(second) not in (value, None):
        # "2 hours or 120 minutes" and "0.5 or 50%" say one thing twice: a hedge keeps its unit.
        unit = re.compile(_UNIT)
        units = [found[0] if (found := unit.match(passage, match.end())) else "" for match in (first, second)]
        if units[0] == units[1] or (not units[0] and units[1] != "%"):
            return f"{value} or {value_of(second)}"
    return value
