"""Groups of tasks that give each other away: copies of a question, and tasks with the same `group` value.

A group shares a split and a cross-validation fold, and is resampled as one. Its tasks stay separate tasks.
"""

import re
from collections.abc import Callable
from functools import cache
from importlib.resources import files

import numpy as np
import polars as pl

_UNSPACED = re.compile("[\u3040-\u9fff]")  # Chinese and Japanese, which put no spaces between words
_HYPHEN = r"(\p{L}{2})(?:-| - )(\p{L}{2})"  # between words; any other is a minus
_OPERATOR = r"[\p{Sm}*/^%-]"
# What a question's key is made of. All other punctuation, and the spaces, are left out.
_TOKEN = "|".join(
    [
        r"[\p{L}\p{M}]+",
        r"\d+(?:[.,:]\d+)*!*;",  # a number, with the mark that `_keys` puts after it
        rf"\)+\s*{_OPERATOR}|{_OPERATOR}\s*\(+|!=",  # brackets count where they change a sum
        r"[\p{S}\p{N}*/%&-]",
    ]
)
# A few words without a number, set off by punctuation at the start or the end: a greeting in any language.
_ASIDE = r"[\p{L}\p{M}' ]{1,30}"
_ASIDES = {"opening": rf"^\W*{_ASIDE}[,:!.、。،]", "closing": rf"[,.?!、。،؟]{_ASIDE}\W*$"}
_SLICE = 10_000


def task_groups(questions: pl.Series, values: pl.Series | None = None) -> pl.Series:
    """For each task, the index of the first task in its group. `values` holds the `group` column, with nulls.

    Copies differ only in case, spacing, punctuation, filler words or an aside. A number, sign or operator counts.
    """
    tasks = in_slices(questions.cast(pl.String).to_frame("text"), _hashed_keys).with_row_index("task")
    links = [tasks.select("task", other=pl.col("task").first().over("key"))]
    originals = tasks.select("key", other="task").unique("key", keep="first")
    links += [tasks.select("task", key=aside).join(originals, on="key").select("task", "other") for aside in _ASIDES]
    if values is not None:
        named = tasks.select("task", value=values).drop_nulls()
        links.append(named.select("task", other=pl.col("task").first().over("value")))
    return pl.Series("group", _first_linked(len(tasks), *pl.concat(links).to_numpy().T), pl.Int32)


def in_slices(rows: pl.DataFrame, work: Callable[[pl.DataFrame], pl.DataFrame]) -> pl.DataFrame:
    """The result of `work` on all rows. Each step of work on text copies it, so it is given a few rows at a time."""
    return pl.concat([work(rows.slice(start, _SLICE)) for start in range(0, len(rows) or 1, _SLICE)], rechunk=True)


def _hashed_keys(tasks: pl.DataFrame) -> pl.DataFrame:
    """The hash of each text's key, and of its key without each kind of aside; null if it has no such aside."""
    # NFKC, which makes full-width letters plain, would also turn 2³ into 23.
    texts = tasks["text"].str.replace_all("[⁰¹²³⁴-⁹⁺⁻]+", "^$0").str.replace_all("[¼-¾⅐-⅞]", " $0")
    texts = texts.str.normalize("NFKC").str.to_lowercase().str.replace_all("’", "'")
    keys = {"key": _keys(texts).hash()}
    for name, aside in _ASIDES.items():
        at = texts.str.contains(aside).arg_true()
        keys[name] = keys["key"].clear(len(texts)).scatter(at, _keys(texts.gather(at).str.replace(aside, "")).hash())
    return pl.DataFrame(keys)


def _keys(texts: pl.Series) -> pl.Series:
    """What copies share. A text with no word but fillers is its own key."""
    keys = (
        texts.str.replace_all("[−–]", "-")
        .str.replace_all(_HYPHEN, "$1 $2")
        .str.replace_all(_HYPHEN, "$1 $2")  # again, since in "up-to-date" the two matches overlap
        .str.replace_all(_fillers(), " ")
        .str.replace_all(r"(^|\s)\.(\d)", " 0.$2")
        .str.replace(r"!+\s*$", "")  # an exclamation, where any other ! after a number is a factorial
        .str.replace_all(r"\d+(?:[.,:]\d+)*!*", "$0;")
        .str.extract_all(_TOKEN)
        .list.join("")
        .str.replace_all(" ", "", literal=True)
    )
    return keys.zip_with(keys != "", texts)


@cache
def _fillers() -> str:
    lines = files(__package__).joinpath("fillers.txt").read_text(encoding="utf-8").splitlines()
    words = sorted((word for line in lines[1:] for word in line.partition(": ")[2].split(", ")), key=len, reverse=True)
    unspaced = [word for word in words if _UNSPACED.match(word)]
    spaced = [word for word in words if word not in unspaced]
    # The engine's Unicode word boundary is slow, and most fillers need only the ASCII one.
    ascii_words, others = ([word for word in spaced if word.isascii() == plain] for plain in (True, False))
    return rf"(?-u:\b)(?:{'|'.join(ascii_words)})(?-u:\b)|(?:^|\s)(?:{'|'.join(others)})(?:\W|$)|{'|'.join(unspaced)}"


def _first_linked(count: int, left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """[count]: the lowest index that each is connected to through the links from `left` to `right`."""
    if (left == right).all():
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(left), bool), (left, right)), shape=(count, count))
    component = csgraph.connected_components(graph, directed=False)[1]
    return np.unique(component, return_index=True)[1][component]
