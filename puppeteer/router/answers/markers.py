"""Where in a reply its answer stands, whatever kind of answer it is. Time is linear in the reply's length."""

import json
import re
from functools import cache
from typing import NamedTuple

from .passages import narrowed, readable
from .vocabulary import LANGUAGES, TAGS, any_of, beyond_ascii, entries, is_joined, lazily, said

MAX_MARKERS = 8  # only the last ones are read
MAX_LINE = 2000  # characters of a stated answer

_NOUNS = entries("answer", "solution")
_ASCII_NOUNS = [noun for noun in _NOUNS if noun.isascii()]
_ENGLISH_NOUNS = LANGUAGES["english"]["answer"]
_FOREIGN_LETTER = lazily(r"[^\W\dΑ-ω²³¹⁰-₉]")  # but not the signs of a formula
_HEADS_WORKING = set(entries("solution"))
# GSM8K's mark, but not a Markdown heading: one with a number, or words with more text below them.
_HASHES = lazily(
    r"####(?!#)(?![ *]{0,5}(?:step\b|\d{1,2}[.):] {1,3}[*a-z]|(?!yes\b|true\b|false\b)[a-z]{3}[^\n]{0,200}\n"
    r"|(?:\d{1,2}[.):] {0,3})?[^\x00-\xff][^\n]{0,200}\n))",
    re.I,
)
# What stands before and after a marker that speaks of an answer, and need not give the reply's own.
_ANOTHERS = tuple(word if is_joined(word) else f"{word} " for word in entries("others"))
_REMARK = lazily(rf"(?![A-Z]){said('remarks')}")
_WITHDRAWN = lazily(rf".{{1,30}}?{said('instead')}[、, ]{{0,2}}")

_BOX = lazily(r"\\(?:boxed|fbox) ?\{")
_LATEX_TEXT = lazily(r"\\(?:text(?:bf|it|rm)?|math(?:rm|bf)|mbox)\{([^{}]{1,200})\}")
_JSON_ANSWER = lazily(rf"""["'](?:[Ff]inal[_ ]?|最终|最終)?(?i:{"|".join(entries("answer"))})["']\s{{0,9}}:\s{{0,9}}""")
_JSON_END = lazily(r"\s{0,99}(?:[,}]|$)")
_OPENING = lazily(
    r"(?:[\s*、，]|\\q?quad|\\[ ,;:]){0,99}(?:(?:\\\[|\$\$|```\w{0,9}) {0,9}\r?\n\s{0,99}|(?<=\n)[-•>] )?"
)
_VALUE = lazily(r"[$(]{0,2}(?:-?\d|[A-HJ-Z](?![\w ]))")
_BARE = lazily(r"[^\s=:，、]{1,12}(?: [^\s=:，、]{1,4})?")
_QUESTION = lazily(rf"\n[*#【\[ ]{{0,4}}+(?![a-z]){said('question')}(?: ?\d{{1,2}})?(?:\*{{0,2}} ?:|[】\]])")
# A sentence with a result, and then a question with numbers of its own.
_NEW_NUMBERS = lazily(rf"\d(?:[^\n:]{{0,80}}[.。])?\n{_QUESTION.pattern}[^\n]{{0,500}}\d")
_LONE_VALUE = lazily(rf"\(?(?:-?[\d.,]{{1,30}}|[A-Z]|{said('yes', 'no')})[).。]{{0,2}}")
_DECODER = json.JSONDecoder(strict=False)


class Reading(NamedTuple):
    """A reply, made ready for the extractors of short answers."""

    text: str
    stated: list[str]  # the passages that the text marks as its answer, the most binding first


def read(reply: str) -> Reading:
    text = readable(reply)
    # A base model may run on into a question of its own. A reply that opens with one is questioning itself.
    if question := _QUESTION.search(text):
        own = text[: question.start()].rstrip()
        passages, around = stated(own), text[max(0, len(own) - 80) : question.end() + 500]
        is_answered = any(passages) or _LONE_VALUE.fullmatch(own) or _NEW_NUMBERS.search(around)
        if is_answered and not _QUESTION.match(f"\n{own[:30]}"):
            return Reading(own, passages)
    return Reading(text, stated(text))


def stated(text: str) -> list[str]:
    """The passages that the text marks as its answer, the most binding first."""
    found, own, asides = fields(text), {}, []
    if "\\" in text and ("\\text" in text or "\\m" in text):
        text = _LATEX_TEXT.sub(_without_command, text)
    lowered = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    for start, end in _markers(text, lowered):
        line = _line_at(text, end)
        if lowered.endswith(_ANOTHERS, 0, start) or _REMARK.match(line):
            asides.append(line)
        else:
            own[start] = line
    for box in list(_BOX.finditer(text))[-1:] if "\\" in text else ():
        boxed = _braced(text[box.end() :])
        end = box.end() + len(boxed)
        # A value stated after the box corrects it; "I hope the answer is right" does not.
        found += [line for start, line in own.items() if end < start and _VALUE.match(line)]
        inside = any(box.start() < start < end for start in own) and _markers(boxed, lowered[box.end() : end])
        found.append(_line_at(boxed, inside[0][1]) if inside else re.sub(r"\A- ", "-", boxed))
    return list(map(str.strip, (*found, *own.values(), *asides)))


def fields(text: str) -> list[str]:
    """What a reply with a fixed format has in the place for its answer: a tag, or a JSON field."""
    tags = TAGS["answers"] if "<" in text else ()
    found = [text.rpartition(opening)[2].partition(closing)[0] for opening, closing in tags if opening in text]
    # A plain search finds where the key can first be; the pattern is far slower over a long reply.
    start = max(0, text.find("nswer") - 10) if '"' in text or "'" in text else len(text)
    quoted = text.find('":', start) >= 0 or text.find("':", start) >= 0 or text.find('" :', start) >= 0
    if quoted and (keys := list(_JSON_ANSWER.finditer(text, start))):
        found.append(narrowed(_json_value(text[keys[-1].end() :])))
    return found


def _markers(text: str, lowered: str) -> list[tuple[int, int]]:
    """Where the last markers start and end, the last first. A plain search is far quicker than a pattern's."""
    starts: dict[int, int] = {}
    # Each noun costs a pass over the text, so one that shows itself to be English is searched for no others.
    is_foreign = not text.isascii() and _FOREIGN_LETTER.search(beyond_ascii(text))
    nouns = _NOUNS if is_foreign else _ENGLISH_NOUNS if _ENGLISH_NOUNS[0] in lowered else _ASCII_NOUNS
    for noun in filter(lowered.__contains__, ("####", *nouns) if "#" in text else nouns):
        pattern, at, count = _marker(noun), len(text), 0
        while count < MAX_MARKERS and (at := lowered.rfind(noun, 0, at)) >= 0:
            marker = pattern.match(text, at)
            if marker and (noun not in _HEADS_WORKING or _is_conclusive(text, marker.end())):
                starts[marker.end()] = min(at, starts.get(marker.end(), at))
                count += 1
    return sorted(((start, end) for end, start in starts.items()), reverse=True)[:MAX_MARKERS]


@cache
def _marker(noun: str) -> re.Pattern[str]:
    """The pattern for a noun and what must follow it in its language."""
    if noun == "####":
        return _HASHES
    languages = [
        words for words in LANGUAGES.values() if noun in (*words.get("answer", ()), *words.get("solution", ()))
    ]
    qualifier, verb = (
        any_of(word for words in languages for word in words.get(key, ())) for key in ("qualifiers", "is")
    )
    word = noun if is_joined(noun) else rf"(?<![^\W_]){noun}(?![^\W_])"
    return re.compile(
        rf"{word}(?: ?{qualifier})?[*_ ]{{0,4}}(?:{verb}(?! not\b)[*_]{{0,2}}:?|[:=\uff1a]|】 ?:?)"
        rf"|(?:(?<=final )|(?<=\*\*)|(?<=# )|(?<=最[终終])){noun}[*_ ]{{0,4}}(?=\n)"  # a heading
        rf"|(?<=\[){noun}\]:?",
        re.I,
    )


def _is_conclusive(text: str, start: int) -> bool:
    """Whether a bare value or the reply's last sentence follows, and not the first line of the working."""
    line = _line_at(text, start).strip()
    is_last = len(text) - start < 200 and text.endswith(line) and not re.search(r"。.|\. ", line)
    return is_last or bool(_BARE.fullmatch(line))


def _without_command(command: re.Match[str]) -> str:
    r"""Turns `\text{Answer: }` into a plain marker, and leaves other text in its command."""
    return command[1] if any(map(command[1].lower().__contains__, _NOUNS)) else command[0]


def _line_at(text: str, start: int) -> str:
    line = _OPENING.sub("", text[start : start + MAX_LINE], 1).partition("\n")[0]
    for opening, closing in (("\\[", "\\]"), ("\\(", "\\)"), ("$$", "$$")) if "\\" in line or "$$" in line else ():
        before, closed, _ = line.rpartition(closing)
        if closed and opening not in before and before:  # the marker stood inside the formula
            line = before
    withdrawn = None if line.isascii() else _WITHDRAWN.match(line)
    return line[withdrawn.end() :] if withdrawn else line


def _json_value(text: str) -> str:
    """The value that `text` starts with. Models often write broken JSON, and then the rest of the line is taken."""
    try:
        value, end = _DECODER.raw_decode(text)
        if _JSON_END.match(text, end):
            if value is None:
                return ""
            # An escape can stand for half a character, which no file can store.
            return value.encode(errors="replace").decode() if isinstance(value, str) else text[:end]
    except (ValueError, RecursionError):
        pass
    return text.partition("\n")[0].rstrip(" ,").removesuffix('"}').strip('"')


def _braced(text: str) -> str:
    depth = 1
    for brace in re.finditer("[{}]", text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return text[: brace.start()]
    return text
