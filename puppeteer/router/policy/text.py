"""What a router sees of text: hashed words, and a few measures of its shape. None of it needs a model.

Stored routers hold weights for these, so a change here is a change of the router format.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import accumulate

import numpy as np

BUCKETS = 2**15
MAX_CHARACTERS = 4000  # of a longer text, the words of the start and the end are read

# Letters and digits in lower case; any other ASCII character ends a word.
_FOLD = bytes(byte if byte > 127 or chr(byte).isalnum() else 0 for byte in range(256)).lower()
_ONES, _HIGHS = np.uint64(0x0101010101010101), np.uint64(0x8080808080808080)
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_AMOUNT = re.compile(r"(-?)(\d+)(?:\.(\d+))?")


@dataclass(frozen=True)
class Words:
    """The distinct words of each of some texts, in order of text."""

    text: np.ndarray  # [words]: the text that it is in
    code: np.ndarray  # [words]: a 32-bit hash, odd for a number
    written: np.ndarray  # [texts]: how many words each has, repeats included

    @property
    def bucket(self) -> np.ndarray:
        return self.code // (2**32 // BUCKETS)

    @cached_property
    def distinct(self) -> np.ndarray:
        """[texts]: how many different words each has."""
        return self.per_text()

    @cached_property
    def numbers(self) -> np.ndarray:
        """[texts]: how many of those are numbers."""
        return self.per_text(self.code & 1)

    def per_text(self, values: np.ndarray | None = None) -> np.ndarray:
        """The sum of `values` over each text's words, or the number of its words."""
        return np.bincount(self.text, values, len(self.written))

    def unit_lengths(self, rarity: np.ndarray) -> np.ndarray:
        """[words]: TF-IDF values, scaled so that each text is a vector of length 1."""
        values = rarity[self.bucket].astype(np.float32)
        return (values / np.sqrt(self.per_text(values**2) + 1e-6)[self.text]).astype(np.float32)


def read_words(texts: Sequence[str]) -> Words:
    half = MAX_CHARACTERS // 2
    clipped = tuple(text if len(text) <= MAX_CHARACTERS else text[:half] + text[-half:] for text in texts)
    return _hashed_once(clipped) if len(clipped) == 1 else _hashed(clipped)


def _hashed(texts: tuple[str, ...]) -> Words:
    """A word is known by its first 8 bytes, which is a stemmer too, and lets a whole batch be hashed at once."""
    folded = [text.encode(errors="replace").translate(_FOLD, b",") for text in texts]
    joined = b"\0".join([b"", *folded, bytes(8)])
    byte = np.frombuffer(joined, np.uint8)
    # Chinese and Japanese put no spaces between words, so each of their characters starts one.
    starts = np.flatnonzero(((byte[:-1] == 0) & (byte[1:] != 0)) | (byte[1:] - 0xE3 < 7)) + 1
    word = np.ndarray(len(joined) - 7, "<u8", joined, strides=(1,))[starts]
    zeros = (word - _ONES) & ~word & _HIGHS
    word &= zeros ^ (zeros - np.uint64(1))  # drops what follows the first zero byte
    word *= _SCATTER
    word = (word ^ (word >> np.uint64(29))) * _SCATTER
    code = (word >> np.uint64(33)).astype(np.int64) * 2 + (byte[starts] <= ord("9"))
    ends = starts.searchsorted(list(accumulate((len(text) + 1 for text in folded), initial=0)), "right")
    written = ends[1:] - ends[:-1]
    keys = (np.arange(len(texts)) << 32).repeat(written) | code
    keys.sort()
    keys = np.concatenate([keys[:1], keys[1:][keys[1:] != keys[:-1]]])
    return Words(keys >> 32, keys & (2**32 - 1), written)


_hashed_once = lru_cache(maxsize=512)(_hashed)  # in use, a question is read again with each of its replies


def question_shape(questions: Sequence[str], words: Words) -> np.ndarray:
    """[questions, 6]"""
    size, lines, sentences, digits, signs = np.array(
        [
            (len(text) + 1, text.count("\n"), text.count(". "), _count(text, "0123456789"), _count(text, "\\{}[]()=^_"))
            for text in questions
        ]
    ).T
    counts = np.log1p([size, lines, sentences, words.numbers])
    return np.vstack([counts, digits / size, signs / size]).T.astype(np.float32)


def read_replies(
    replies: Sequence[str], answers: Sequence[str], questions: Sequence[str], asked: np.ndarray
) -> tuple[Words, np.ndarray, np.ndarray]:
    """The words, which of them are not the question's, and the shapes. `asked` indexes `questions` for each reply."""
    words, given = read_words(replies), read_words(questions)
    known = np.concatenate([given.text << 32 | given.code, [2**62]])
    used = asked[words.text] << 32 | words.code
    repeated = known[known.searchsorted(used)] == used
    numbers, written = given.numbers[asked], words.numbers
    unused = numbers - words.per_text(repeated & words.code)  # a solution that leaves out a number is often wrong
    plain = np.array(list(map(_plain_shape, replies, answers, (questions[index] for index in asked))))
    counts, calculates = np.log1p(plain[:, :4]).T, written > 3
    working = np.array(
        [
            unused / (numbers + 1),
            counts[0],
            np.log1p(written),
            words.per_text(repeated) / (given.distinct[asked] + 1),
            np.log((words.distinct + 1) / (words.written + 1)),
        ]
    )
    # The working means something else in a calculation than in prose.
    shape = [working, working * calculates, [calculates, unused > 0, counts[0] ** 2], counts[1:], plain[:, 4:].T]
    return words, ~repeated, np.concatenate(shape, dtype=np.float32).T


def _plain_shape(reply: str, answer: str, question: str) -> tuple[float, ...]:
    counts = len(reply), reply.count("\n"), reply.count(answer), reply.count("nswer")
    return (*counts, f" {answer} " in question, *_answer_shape(answer[:64]), *_backing(reply, answer, question))


def _backing(reply: str, answer: str, question: str) -> tuple[float, ...]:
    """Where the answer is the label of an option, whether the reply arrives at what that option says."""
    terms = _option_terms(question, answer) if len(answer) == 1 else ()
    if not terms:
        return 0, 0, 0, 0
    text = reply[-MAX_CHARACTERS:].lower().replace(",", "")
    found = sum(term in text for term in terms) / len(terms)
    numbers = [text.count(term) for term in terms if term[0].isdigit()]
    return (found, found, 1, min([*numbers, 3])) if numbers else (found, 0, 0, 0)


@lru_cache(maxsize=32)
def _option_terms(question: str, label: str) -> list[str]:
    option = re.search(rf"^\(?{re.escape(label)}[.)] (.{{1,200}})", question, re.M)
    return re.findall(r"[a-z]+|\d+(?:\.\d+)?", option[1].lower().replace(",", ""))[:12] if option else []


def _count(text: str, characters: str) -> int:
    written = text.encode(errors="replace")  # the characters are ASCII, and this is one pass over a long text
    return len(written) - len(written.translate(None, characters.encode()))


@lru_cache(maxsize=2**14)
def _answer_shape(answer: str) -> tuple[float, ...]:
    amount = _AMOUNT.fullmatch(answer)
    sign, whole, fraction = amount.groups("") if amount else ("", "", "")
    flags = (amount, sign, fraction, len(fraction) > 2, answer == "0", whole.endswith("0"))
    return (math.log1p(len(answer)), *(float(bool(flag)) for flag in flags))
