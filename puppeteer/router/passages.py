"""Where in a reply its answer stands, whatever kind of answer it is. Time is linear in the reply's length."""

import json
import re

_MARKER = re.compile(
    r"\banswer\b(?: to (?:the|this|your) (?:question|problem))?[*_ ]{0,4}"
    r"(?:(?:is|(?:appears|seems) to be|(?:would|will|must|should) be)\b[*_]{0,2}:?|[:=])"
    r"|(?:(?<=final )|(?<=\*\*)|(?<=# ))answer[*_ ]{0,4}(?=\n)"  # a heading
    r"|####(?!#)(?! {0,3}(?:step\b|\d{1,2}\. {1,3}[*a-z]))",  # GSM8K's mark, but not a numbered Markdown heading
    re.I,
)
_JSON_ANSWER = re.compile(r'"(?:[Ff]inal[_ ]?)?[Aa]nswer"\s{0,9}:\s{0,9}')
_JSON_END = re.compile(r"\s{0,99}(?:[,}]|$)")
_DECODER = json.JSONDecoder(strict=False)


def without_thoughts(reply: str) -> str:
    """An unfinished thought holds no answer. Some servers leave out the opening tag."""
    for tag in ("think", "thinking") if "think" in reply else ():
        reply = reply.rpartition(f"</{tag}>")[2].partition(f"<{tag}>")[0]
    return reply


def visible(reply: str) -> str:
    """The reply without its reasoning."""
    return without_thoughts(reply).replace("−", "-").strip()


def stated(text: str) -> list[str]:
    """The passages that the text marks as its answer, the most binding first."""
    found = []
    if "<answer>" in text:
        found.append(text.rpartition("<answer>")[2].partition("</answer>")[0])
    if 'nswer"' in text and (fields := list(_JSON_ANSWER.finditer(text))):
        found.append(_json_value(text[fields[-1].end() :]))
    if "\\boxed{" in text:
        found.append(_braced(text.rpartition("\\boxed{")[2]))
    for start in reversed(_marked(text)[-8:]):
        found.append(text[start : start + 2000].lstrip(" \r\n*").partition("\n")[0])
    return [passage.strip() for passage in found]


def _marked(text: str) -> list[int]:
    # A plain search finds where a marker can first be; the pattern is far slower over a long reply.
    lowered = text.replace("İ", "I").lower()  # the one letter whose lower case is longer
    first = min((at for word in ("answer", "####") if (at := lowered.find(word)) >= 0), default=len(text))
    return [marker.end() for marker in _MARKER.finditer(text, first)]


def _json_value(text: str) -> str:
    """The value that `text` starts with. Models often write broken JSON, and then the rest of the line is taken."""
    try:
        value, end = _DECODER.raw_decode(text)
        if _JSON_END.match(text, end):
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
