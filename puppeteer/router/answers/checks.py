"""Reading a checker's verdict from its reply. A live agent and a shipped router both read it here."""

import re

from .extraction import extract
from .passages import without_thoughts
from .vocabulary import folded

_AGAINST = (
    r"(?:not (?:\w+ )?(?:correct|right|valid)|incorrect|wrong|invalid|fail(?:s|ed)?|reject(?:ed)?|false|no)\b"
    r"|不正解|不正確|不合格|誤り|誤答|間違い|間違って|正しく(?:ない|ありません)|いいえ|不正确|不对|不對|不通过|错误|錯誤|有误|有誤|否"
)
_FOR = r"(?:correct|right|valid|pass(?:es|ed)?|approved?|true|yes)\b|正解|正しい|正確|合格|はい|正确|通过|对|對|是"
_DENIED = r"ではな|ではあり|じゃな|でない|とは[言い]"  # Japanese denies a word after it
_WORD = rf"(?:(?P<against>{_AGAINST})|{_FOR}|(?P<number>0(?:\.\d{{1,9}})?|1(?:\.0{{1,9}})?)(?!\.?\d| ?/))"
_SUBJECT = r"(?:(?:the|this) (?:draft|answer|solution) is |[该此]?(?:草稿|答案|解答|回答|下書き)[はが是]?)?"
_STATED = rf"[\W_]{{0,12}}{_SUBJECT}\**{_WORD}(?P<denied>{_DENIED})?"
_MARKED = re.compile(
    rf"(?:\bverdict|\bjudge?ment|判定|判断|判斷|評価|結論|结论|结果|結果)(?: is|は|为|為|是)?{_STATED}"
    r"(?P<both>\W{0,3}(?:or|/|または|か|或)\W{0,3}(?:verdict|in|不|错|誤|間|正|correct))?"
)
_ALONE = re.compile(rf"{_STATED}(?:です|います|的)?[\W_]{{0,12}}")


def read_verdict(reply: str) -> float | None:
    """The last stated verdict, or a last line that is only one, or else a plain yes or no. None if there is none."""
    text = without_thoughts(reply).strip()
    ending = folded(text[-2000:])
    found = [*_MARKED.finditer(ending)]
    if not (stated := found[-1] if found else _ALONE.fullmatch(ending.rpartition("\n")[2])):
        return {"yes": 1.0, "no": 0.0}.get(extract("yes_no", text) or "")
    if stated.groupdict().get("both"):  # it repeats the instruction
        return None
    return float(stated["number"] or bool(stated["against"]) == bool(stated["denied"]))
