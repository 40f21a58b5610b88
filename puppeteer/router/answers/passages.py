"""Where in a reply its answer stands, whatever kind of answer it is. Time is linear in the reply's length."""

import json
import re

_MARKER = re.compile(
    r"(?<![^\W_])answer(?![^\W_])"
    r"(?: to (?:the|this|your) (?:question|problem)| choice| here|, (?:therefore|then),)?[*_ ]{0,4}"
    r"(?:(?:is|(?:appears|seems) to be|(?:would|will|must|should) be)\b(?! not\b)[*_]{0,2}:?|[:=\uff1a])"
    r"|(?:(?<=final )|(?<=\*\*)|(?<=# ))answer[*_ ]{0,4}(?=\n)"  # a heading
    # GSM8K's mark, but not a Markdown heading: one with a number, or words with more text below them.
    r"|####(?!#)(?![ *]{0,5}(?:step\b|\d{1,2}[.):] {1,3}[*a-z]|(?!yes\b|true\b|false\b)[a-z]{3}[^\n]{0,200}\n))",
    re.I,
)
# What stands before and after a marker that speaks of an answer, and need not give the reply's own.
_ANOTHERS = re.compile(
    r"(?:draft(?:'s|’s)?|previous|original|your|(?:check|verify)(?:ing)? (?:the|our|my|this)) $", re.I
)
_REMARK = re.compile(r"(?:(?:in)?correct|based|supported|found|stated|given|derived|in the (?:text|passage|context))\b")
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{")
_JSON_ANSWER = re.compile(r"""["'](?:[Ff]inal[_ ]?)?[Aa]nswer["']\s{0,9}:\s{0,9}""")
_JSON_END = re.compile(r"\s{0,99}(?:[,}]|$)")
_OPENING = re.compile(r"[\s*]{0,99}(?:(?:\\\[|\$\$|```\w{0,9}) {0,9}\r?\n\s{0,99}|(?<=\n)[-•>] )?")
_VALUE = re.compile(r"[$(]{0,2}(?:-?\d|[A-HJ-Z](?![\w ]))")
_COLOUR = re.compile(r"\x1b\[[\d;]{0,20}m")  # a terminal's codes hold digits
_FINE_SPACE = re.compile("[\u00a0\u2009\u202f]")
_THOUSANDS_SPACE = re.compile(rf"{_FINE_SPACE.pattern}(?<=\d.)(?=\d{{3}}(?!\d))")
_DECODER = json.JSONDecoder(strict=False)


def without_thoughts(reply: str) -> str:
    """An unfinished thought holds no answer. Some servers leave out the opening tag."""
    for tag in ("think", "thinking") if "think" in reply else ():
        reply = reply.rpartition(f"</{tag}>")[2].partition(f"<{tag}>")[0]
    return reply


def visible(reply: str) -> str:
    """The reply without its reasoning, and with plain minus signs and spaces."""
    text = without_thoughts(reply)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if not text.isascii():
        text = _FINE_SPACE.sub(" ", _THOUSANDS_SPACE.sub(",", text)).replace("−", "-").replace("\u2011", "-")
    return text.strip()


def stated(text: str) -> list[str]:
    """The passages that the text marks as its answer, the most binding first."""
    found, own, asides = fields(text), {}, []
    for marker in _markers(text)[:-9:-1]:
        start, line = marker.start(), _line_at(text, marker.end())
        if _ANOTHERS.search(text, max(0, start - 20), start) or _REMARK.match(line):
            asides.append(line)
        else:
            own[start] = line
    for box in list(_BOX.finditer(text))[-1:]:
        # A value stated after the box corrects it; "I hope the answer is right" does not.
        found += [line for start, line in own.items() if box.start() < start and _VALUE.match(line)]
        found.append(_braced(text[box.end() :]))
    return list(map(str.strip, (*found, *own.values(), *asides)))


def fields(text: str) -> list[str]:
    """What a reply with a fixed format has in the place for its answer: a tag, or a JSON field."""
    found = [text.rpartition("<answer>")[2].partition("</answer>")[0]] if "<answer>" in text else []
    if ('nswer"' in text or "nswer'" in text) and (keys := list(_JSON_ANSWER.finditer(text))):
        found.append(_json_value(text[keys[-1].end() :]))
    return found


def _line_at(text: str, start: int) -> str:
    return _OPENING.sub("", text[start : start + 2000], 1).partition("\n")[0]


def _markers(text: str) -> list[re.Match[str]]:
    # A plain search finds where a marker can first be; the pattern is far slower over a long reply.
    lowered = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    word, mark = lowered.find("answer"), lowered.find("####")
    if word == mark == -1:
        return []
    first = word if mark < 0 or 0 <= word < mark else mark
    return list(_MARKER.finditer(text, first))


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
