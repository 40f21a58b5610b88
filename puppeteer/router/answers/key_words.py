"""Agreement between short answers in free text, by the few words that carry the answer.

Two replies to a factual question share most of their words whether or not they agree, since both repeat the question.
Stored routers rely on these signatures, so a change here is a change of the router format.
"""

import hashlib
import re
import unicodedata

import numpy as np

from .vocabulary import WORD

_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_ACCENT = re.compile("[\u0300-\u036f]")
_SMALL = re.compile(
    "a[nst]?|according|and|based|by|for|he|her|his|i[nst]?|o[fn]|s|she|that|the(re|y)?|to|was|with", re.I
)
_WORDS, _STEM, _READ = 5, 5, 2000  # key words; letters of each; characters of a text


def key_signature(answer: str | None, question: str) -> int:
    """64 bits, with two set for each key word; 0 stands for no answer.

    The key words are new ones: of the first passage in bold, or else the names and numbers of the first line.
    """
    if not answer:
        return 0
    given, text = {word.lower()[:_STEM] for word in WORD.findall(_plain(question))}, _plain(answer)

    def new(words: list[str]) -> list[str]:
        stems = (word.lower()[:_STEM] for word in words if not _SMALL.fullmatch(word))
        return [stem for stem in dict.fromkeys(stems) if stem not in given]

    opening = WORD.findall(text.partition("\n")[0][:400])
    passages = [*map(WORD.findall, _BOLD.findall(text)[:4]), [word for word in opening if not word.islower()], opening]
    bits = 0
    for word in next(filter(None, map(new, passages)), [text])[:_WORDS]:
        for byte in hashlib.blake2b(word.encode(errors="replace"), digest_size=2).digest():
            bits |= 1 << byte % 64
    return bits


def keys_agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether the key words of one signature are all among those of the other, as a surname is in a full name."""
    shared = first & second
    return ((shared == first) | (shared == second)) & (shared != 0)


def _plain(text: str) -> str:
    return _THOUSANDS.sub("", _ACCENT.sub("", unicodedata.normalize("NFKD", text[:_READ])))
