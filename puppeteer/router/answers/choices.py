"""Answers that are the letter of an option, or the letters of several. Time is linear in the reply's length."""

import re

from .markers import read
from .vocabulary import JOINED, entries, lazily, said

_BRACKETS = r"""(?:[\s*_$(\[{<"'`“‘「『【]|\\(?:text(?:bf)?|math(?:rm|bf))\{|\\\(){0,9}"""
_LETTER = rf"{_BRACKETS}(?:{said('option', 'articles')} ?[(*]{{0,3}})?"
# "A" and "I" are words too. They name an option only before a word that cannot follow the article or the pronoun.
_AFTER_LETTER = (
    f"(?:because|since|as|but|which|given|based|due|with|for|in|by|is|so|here|only|the|according|{said('or', 'and')})"
)
_CHOICE = lazily(
    rf"(?:{said('adverbs')} ?)?{_LETTER}"
    rf"(?:([A-Z])(?![\w'’]|(?<=N)/A|(?<=[AI]) (?!{_AFTER_LETTER}\b)[a-z]{{2}})"
    r"|([a-z])(?=[)*。]|\.(?!\w)|\s{0,9}$| or [a-z]\b|(?:, ?[a-z]){1,9}$))"
)
_BARE_CHOICE = lazily(
    rf"{_LETTER}(?:([A-Z])(?:[.):\]*]{{1,3}}\s|\)? is (?:the )?(?:correct|right)|\n| [-–—] [^\W\d]{{2}}|, because"
    rf"|[.)](?=[{JOINED}])|[。，]|、(?! ?[A-Z]\b)|[)」]? ?{said('endings')}| {said('option')}。?$)"
    r"|([A-Za-z])(?:\) |[\s.):\]*}$」』】。]{0,9}$))"
)
_CLOSERS = r"""[)*}"'」』】]{0,3}"""
_OR = lazily(rf"[\s)*,，、」]{{0,4}}(?:{said('or')}\s?|/)")
_AND = lazily(rf"{_CLOSERS}(?: ?[,，、;&] ?(?:{said('and')} ?)?| ?{said('and')} ?|(?<=[A-Z]) (?=[A-Z](?:[ .]|$)))")
# "B and C." names two options, but "B, C is wrong" names one.
_LIST_END = lazily(rf"{_CLOSERS}(?:[.,。\]]| ?$| ?{said('endings', 'option')}| (?:because|since|are correct)\b)")
_RUN = lazily(rf"{_BRACKETS}(?=[A-J]{{2}})(A?B?C?D?E?F?G?H?I?J?)(?={_LIST_END.pattern})")  # "ACD"

_CHOOSE = entries("choose", "best")
_CORRECT = entries("correct")
_CHOSEN = lazily(rf"(?<![不能]){said('choose')}[* ]{{0,3}}:?|{said('best')}[* ]{{0,3}}(?:{said('gives')}:?|:)")
_NEXT_OPTION = lazily(
    r"(?:\n|[。;，] ?)[(*]{0,3}B[.):、]|\A(?:Option )?\(A\) (?:is|does) (?!(?:the )?(?:correct|right))"
)
_NAMED = lazily(r"(?<!not )\((?:[Oo]ption )?([A-Z])\)")  # "Paris (B)"
_ENDORSED = lazily(
    rf"(?:\b(?:[Oo]ption|[Cc]hoice) [(*]{{0,3}}|\(|(?<![A-Za-z])(?=.[)*」]{{0,3}} ?[{JOINED}]))([A-Z])[)*」]{{0,3}} ?"
    rf"{said('option')}?{said('correct')}"
)
_SO = said("so")
_LAST_LETTER = lazily(
    rf"(?:\n\n[\s*]{{0,4}}(?:{_SO},? )?|(?![a-z]){_SO}[,，、 ]{{1,2}})[(*]{{0,3}}([A-Z])[.)*。]{{0,4}}$"
)
_SENTENCES = lazily(r"(?<![ (*\n][A-Z])[.!?]\*{0,2}\s+|。\s*|(?<![:\s*])[* ]{0,4}\n\s*")
_OPTION = (
    rf"(?:(?<![A-Za-z\d}}])\(([A-Z])\)|{said('option')} ?[(*]{{0,3}}([A-Z])\b"
    r"|(?<= is )([A-Z])\.?$|(?<=[\s*])([A-Z])\)|\*\*([A-Z])(?:\*\*|[.:] )"
    rf"|(?<=\n)([A-Z])\. |(?<=[{JOINED}] )([A-Z])(?= ?(?:{said('option', 'endings')}|$|\.)))"
)
_CONCLUDED = lazily(
    rf"(?:{said('gives')}|:|{_SO})[\s*,，、:\"]{{0,6}}?{_OPTION}|{_OPTION}[*.]{{0,4}}$|^\W{{0,2}}?{_OPTION}"
)
_DENIAL = lazily(said("not"))
_REFUTED = lazily(rf"(?:\b(?:is|are|be) |[{JOINED}]){said('not')}| [{JOINED}]{{0,2}}{said('not')}(?<![a-z])")
_CONTRAST = lazily(r",? (?:and )?(?<=[,d] )not |,? rather than ")  # "(C) whale, not (A) shark"
_CONCLUDES = lazily(said("so", "answer"))
_MAX_CONCLUSION = 500  # characters


def choice(reply: str) -> str | None:
    """An option's letter: the stated one, or the one that the reply starts or ends with, or alone calls correct.

    Several letters that are given together become a sorted list, such as `A,C`.
    """
    text, passages = read(reply)
    for passage in passages:
        if letters := _letters(passage)[0]:
            return letters
    lowered = text.lower()
    if any(map(lowered.__contains__, _CHOOSE)):
        for marker in reversed(list(_CHOSEN.finditer(text))[-8:]):
            if letters := _letters(text[marker.end() : marker.end() + 200].strip().partition("\n")[0])[0]:
                return letters
    letters, end = _letters(text[:200].partition("\n")[0])
    if letters and len(letters) > 1 and not text[end:].partition("\n")[0].strip("\"'*)]}.。 "):
        return letters
    bare = _BARE_CHOICE.match(text)
    first = (bare[1] or bare[2]).upper() if bare else None
    if first and not (first == "A" and _NEXT_OPTION.search(text)):  # else it may go through the options
        return first
    endorsed = _ENDORSED.findall(text) if any(map(text.__contains__, _CORRECT)) else []
    for named in (*map(_NAMED.findall, passages[:1]), _LAST_LETTER.findall(text[-40:]), endorsed):
        if len(set(named)) == 1:
            return str(named[0])
    return _concluded(text) or first


def _letters(passage: str) -> tuple[str | None, int]:
    """The letter, the list or the hedge that a passage opens with, and where it ends."""
    first = _CHOICE.match(passage)
    if not first:
        run = _RUN.match(passage)
        return (",".join(run[1]), run.end()) if run else (None, 0)
    letters, end = [(first[1] or first[2]).upper()], first.end()
    while len(letters) < 26 and (link := _AND.match(passage, end)) and (more := _CHOICE.match(passage, link.end())):
        letters.append((more[1] or more[2]).upper())
        end = more.end()
    if (hedge := _OR.match(passage, end)) and (other := _CHOICE.match(passage, hedge.end())):
        return " or ".join([*letters, (other[1] or other[2]).upper()][:2]), other.end()
    if len(letters) > 1 and _LIST_END.match(passage, end):
        return ",".join(sorted(set(letters))), end
    return letters[0], first.end()


def _concluded(text: str) -> str | None:
    """The one option that the reply's last sentence arrives at, or an earlier sentence that draws a conclusion."""
    sentences = list(filter(None, _SENTENCES.split(text[-_MAX_CONCLUSION:])))
    for age, sentence in enumerate(reversed(sentences[-3:])):
        sentence = _CONTRAST.split(sentence)[0]
        named = set(map("".join, re.findall(_OPTION, sentence)))
        if not named:
            continue
        concludes = _CONCLUDES.search(sentence)
        found = _CONCLUDED.search(sentence) or (re.search(_OPTION, sentence) if concludes and not age else None)
        if len(named) > 1 or not found:
            return None
        clause = max(sentence.rfind(comma, 0, found.start()) for comma in ",，、") + 1
        if _DENIAL.search(sentence, clause, found.end()) or _REFUTED.search(sentence, clause):
            return None
        # A last line that opens with an option may be the end of a list of them, unless it names the only one.
        is_only = set(map("".join, re.findall(_OPTION, text))) == named
        return named.pop() if concludes or (not age and (found.start() > 2 or is_only)) else None
    return None
