"""The part of a reply that is read, without its thoughts and special tokens. Time is linear in the reply's length."""

import re

from .vocabulary import JOINED, TAGS, beyond_ascii, is_joined, lazily

_COLOUR = lazily(r"\x1b\[[\d;]{0,20}m")  # a terminal's codes hold digits
_FINE_SPACE = lazily("[\u00a0\u2009\u202f]")
_THOUSANDS_SPACE = lazily(rf"{_FINE_SPACE.pattern}(?<=\d.)(?=\d{{3}}(?!\d))")

# By their first character, which most replies do not hold.
_THOUGHTS = {tag[0]: [pair for pair in TAGS["thoughts"] if pair[0][0] == tag[0]] for tag, _ in TAGS["thoughts"]}
_END = lazily("|".join(map(re.escape, TAGS["ends"])))
_ANSWER_TAGS = {tag for pair in TAGS["answers"] for tag in pair}
_TOKEN = lazily(
    r"<\|(?:im_start|start_header_id|start)\|>assistant|<[|｜][\w▁]{1,40}[|｜]>|"
    + "|".join(map(re.escape, TAGS["dropped"]))
)
_LAST_TOKENS = lazily(rf"(?:(?:{_END.pattern}|<\|\w{{1,40}}\|>)\s*)+\Z")

# The full-width comma stays: it parts clauses, and an ASCII one between digits would join two numbers.
_NARROW = {code: code - 0xFEE0 for code in range(0xFF01, 0xFF5F) if chr(code) != "，"} | {0x3000: " ", 0xFFE5: "¥"}
_WIDE = lazily("[\u3000\uff01-\uff5e\uffe5]+")
_WIDE_THOUSANDS = lazily(r"，(?:(?<=[０-９]，)(?=[０-９]{3}(?!\d))|(?<=\d，)(?=0\d\d(?!\d)))")
_BEFORE_JOINED = lazily(rf"(?<=[A-Za-z\d])(?=[{JOINED}])")
_AFTER_JOINED = lazily(rf"(?<=[{JOINED}])(?=[-–A-Za-z\d])")


def without_thoughts(reply: str) -> str:
    """The reply without its reasoning. An unfinished thought holds no answer; some servers omit the opening tag."""
    for first in filter(reply.__contains__, _THOUGHTS):
        for opening, closing in _THOUGHTS[first]:
            reply = reply.rpartition(closing)[2].partition(opening)[0]
    return reply


def visible(reply: str) -> str:
    """The reply without its reasoning, and with plain minus signs and spaces.

    Tools are sent this text, so a change here changes the keys of recorded calls.
    """
    text = without_thoughts(reply)
    if "\x1b" in text:
        text = _COLOUR.sub("", text)
    if not text.isascii():
        if _FINE_SPACE.search(beyond_ascii(text)):
            text = _FINE_SPACE.sub(" ", _THOUSANDS_SPACE.sub(",", text))
        text = text.replace("−", "-").replace("\u2011", "-")
    return text.strip()


def verbatim(reply: str) -> str:
    """What prose and programs are read from. They may quote a special token, so only those at the end are dropped."""
    text = without_thoughts(reply)
    if "<" in text and (tokens := _LAST_TOKENS.search(text, max(0, len(text) - 200))):
        text = text[: tokens.start()]
    return text.rpartition("<answer>")[2].partition("</answer>")[0] if "<answer>" in text else text


def readable(reply: str) -> str:
    """What a short answer is read from: the model's own turn, without its working or any special token."""
    text = visible(reply)
    if "<" in text:
        text = _TOKEN.sub(lambda token: token[0] if token[0] in _ANSWER_TAGS else "", _first_turn(text))
        for opening, closing in TAGS["working"]:
            if opening in text:
                rest = text.partition(opening)[0] + (text.rpartition(closing)[2] if closing in text else "")
                text = rest if rest.strip() or closing not in text else text
    return narrowed(text).strip()


def narrowed(text: str) -> str:
    """The text with ASCII for full-width forms, and with a space where a value touches Chinese, Japanese or Korean.

    After this, the patterns that find a value between English words find it in these languages too.
    """
    if not (rare := beyond_ascii(text)):
        return text
    if _WIDE.search(rare):
        text = _WIDE.sub(lambda run: run[0].translate(_NARROW), _WIDE_THOUSANDS.sub(",", text))
    return _AFTER_JOINED.sub(" ", _BEFORE_JOINED.sub(" ", text)) if is_joined(rare) else text


def _first_turn(text: str) -> str:
    return next((turn for turn in _END.split(text, 8) if turn.strip()), "")
