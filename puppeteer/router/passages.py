"""Where in a reply its answer stands, whatever kind of answer it is. Time is linear in the reply's length."""

import json
import re

_MARKER = re.compile(
    r"\banswer\b(?: to (?:the|this|your) (?:question|problem))?[*_ ]{0,4}"
    r"(?:(?:is|(?:appears|seems) to be|(?:would|will|must|should) be)\b(?! not\b)[*_]{0,2}:?|[:=])"
    r"|(?:(?<=final )|(?<=\*\*)|(?<=# ))answer[*_ ]{0,4}(?=\n)"  # a heading
    r"|####(?!#)(?! {0,3}(?:step\b|\d{1,2}\. {1,3}[*a-z]))",  # GSM8K's mark, but not a numbered Markdown heading
    re.I,
)
_JSON_ANSWER = re.compile(r"""["'](?:[Ff]inal[_ ]?)?[Aa]nswer["']\s{0,9}:\s{0,9}""")
_JSON_END = re.compile(r"\s{0,99}(?:[,}]|$)")
_OPENING = re.compile(r"[\s*]{0,99}(?:(?:\\\[|\$\$|```\w{0,9}) {0,9}\r?\n\s{0,99})?")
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
        text = _FINE_SPACE.sub(" ", _THOUSANDS_SPACE.sub(",", text)).replace("−", "-")
    return text.strip()


def stated(text: str) -> list[str]:
    """The passages that the text marks as its answer, the most binding first."""
    found, lines = fields(text), {start: _line_at(text, start) for start in _marked(text)[:-9:-1]}
    if (box := text.rfind("\\boxed{")) >= 0:
        # A value stated after the box corrects it; "I hope the answer is right" does not.
        found += [line for start, line in lines.items() if box < start and _VALUE.match(line)]
        found.append(_braced(text[box + len("\\boxed{") :]))
    return list(map(str.strip, (*found, *lines.values())))


def fields(text: str) -> list[str]:
    """What a reply with a fixed format has in the place for its answer: a tag, or a JSON field."""
    found = [text.rpartition("<answer>")[2].partition("</answer>")[0]] if "<answer>" in text else []
    if ('nswer"' in text or "nswer'" in text) and (keys := list(_JSON_ANSWER.finditer(text))):
        found.append(_json_value(text[keys[-1].end() :]))
    return found


def _line_at(text: str, start: int) -> str:
    return _OPENING.sub("", text[start : start + 2000], 1).partition("\n")[0]


def _marked(text: str) -> list[int]:
    # A plain search finds where a marker can first be; the pattern is far slower over a long reply.
    lowered = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    word, mark = lowered.find("answer"), lowered.find("####")
    if word == mark == -1:
        return []
    first = word if mark < 0 or 0 <= word < mark else mark
    return [marker.end() for marker in _MARKER.finditer(text, first)]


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
