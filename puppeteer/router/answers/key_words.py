"""Agreement between short answers in free text, by the few words that carry the answer.

Two replies to a factual question share most of their words whether or not they agree, since both repeat the question.
Stored routers rely on these signatures, so a change here is a change of the router format.
"""

import hashlib
import re
import unicodedata

import numpy as np

from .vocabulary import UNSPACED

# Without spaces, a word is a run of one script. Particles end it, as do the short runs of hiragana that they are.
_WORD = re.compile(
    rf"[^\W{UNSPACED}]+|[\u30a1-\u30fa\u30fc]+|[\u3041-\u3096]{{4,}}|(?:(?![\u3040-\u30ff的是在了和为為由与與于於])[{UNSPACED}])+"
)
_HAN = re.compile("[\u3400-\u9fff]")
_BOLD = re.compile(r"\*\*([^*\n]{1,200})\*\*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3})")
_ACCENT = re.compile("[\u0300-\u036f\u3099\u309a]")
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
    given, text = {_stem(word) for word in _WORD.findall(_plain(question))}, _plain(answer)

    def new(words: list[str]) -> list[str]:
        stems = (_stem(word) for word in words if not _SMALL.fullmatch(word))
        return [stem for stem in dict.fromkeys(stems) if stem not in given]

    opening = _WORD.findall(text.partition("\n")[0][:400])
    passages = [*map(_WORD.findall, _BOLD.findall(text)[:4]), [word for word in opening if not word.islower()], opening]
    bits = 0
    for word in next(filter(None, map(new, passages)), [text])[:_WORDS]:
        for part in {word, word[-2:] if _HAN.match(word) else word}:  # so that 漱石 is found in 夏目漱石
            for byte in hashlib.blake2b(part.encode(errors="replace"), digest_size=2).digest():
                bits |= 1 << byte % 64
    return bits


def keys_agree(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Whether the key words of one signature are all among those of the other, as a surname is in a full name."""
    shared = first & second
    return ((shared == first) | (shared == second)) & (shared != 0)


def _stem(word: str) -> str:
    return word if _HAN.match(word) else word.lower()[:_STEM]


def _plain(text: str) -> str:
    return _THOUSANDS.sub("", _ACCENT.sub("", unicodedata.normalize("NFKD", text[:_READ])))
