"""The words of languages.toml and the tags of tags.toml, as parts of patterns, and what counts as a word."""

import re
import tomllib
import unicodedata
from collections.abc import Iterable
from importlib.resources import files
from typing import Any, cast

LANGUAGES: dict[str, dict[str, Any]] = tomllib.loads(files(__package__).joinpath("languages.toml").read_text("utf-8"))
TAGS: dict[str, Any] = tomllib.loads(files(__package__).joinpath("tags.toml").read_text("utf-8"))

# Thai, Lao, Japanese and Chinese put no spaces between words, so each of their characters counts as a word.
UNSPACED = "\u0e00-\u0eff\u3005-\u3007\u3040-\u30ff\u3400-\u9fff"
JOINED = f"{UNSPACED}\uac00-\ud7a3"  # Korean has spaces, but joins particles to a word or a number
WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+")

# Normalising sorts each run of accents in quadratic time, so a run that no language has is taken in parts.
_ACCENTS = re.compile(r"((?:[^\w\x00-\x7f]|[\uff9e\uff9f]){64})")
_ASCII = bytes(range(128))
_JOINED = re.compile(f"[{JOINED}]")


class _Uncompiled:
    def __init__(self, pattern: str, flags: int) -> None:
        self.pattern, self.flags = pattern, flags

    def __getattr__(self, method: str) -> Any:
        setattr(self, method, getattr(re.compile(self.pattern, self.flags), method))
        return getattr(self, method)


def lazily(pattern: str, flags: int = 0) -> re.Pattern[str]:
    """A pattern that is compiled at its first use. Those of all kinds and languages would slow every start by 0.1 s."""
    return cast(re.Pattern[str], _Uncompiled(pattern, flags))


def entries(*keys: str) -> list[str]:
    """The words that any language lists under these keys."""
    return list(
        dict.fromkeys(word for language in LANGUAGES.values() for key in keys for word in language.get(key, ()))
    )


def any_of(words: Iterable[str]) -> str:
    """A pattern for the longest of these words, in any case. In a script with spaces, only a whole word matches."""
    ordered = sorted(words, key=len, reverse=True)
    whole = [re.escape(word) for word in ordered if word[0].isalpha() and not is_joined(word)]
    others = [re.escape(word) for word in ordered if not word[0].isalpha() or is_joined(word)]
    choices = [rf"(?<![^\W\d_])(?i:{'|'.join(whole)})(?![^\W_])"] if whole else []
    return f"(?:{'|'.join(choices + others) or '(?!)'})"


def said(*keys: str) -> str:
    """A pattern for the words that any language lists under these keys."""
    return any_of(entries(*keys))


def is_joined(text: str) -> bool:
    """Whether a text has a script in which no space shows where a word ends."""
    return not text.isascii() and bool(_JOINED.search(beyond_ascii(text)))


def beyond_ascii(text: str) -> str:
    """The characters that are not ASCII. Most replies have few, and a pattern is far quicker over these alone."""
    return "" if text.isascii() else text.encode(errors="ignore").translate(None, _ASCII).decode()


def folded(text: str) -> str:
    """The text without differences of case, width or the way in which accents are encoded."""
    if not text.isascii():
        text = "".join(unicodedata.normalize("NFKC", part) for part in _ACCENTS.split(text))
    return text.casefold()
