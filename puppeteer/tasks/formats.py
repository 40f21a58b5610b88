"""From a row of a task file to a task's parts: for users' own tables, and for public benchmarks as published."""

import ast
import json
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any, NamedTuple

from puppeteer.router.answers.extraction import choice
from puppeteer.tasks.tables import quoted

Row = Mapping[str, Any]  # cells as text; a list is JSON

_PYTHON_TEXT = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_PYTHON_LIST = re.compile(rf"\[(?:\s*+(?:{_PYTHON_TEXT.pattern})\s*+,?)++\s*\]")
_LABEL = re.compile(r"\(?([A-Za-z])[.):] +")


class Parts(NamedTuple):
    question: str
    gold: str | None
    task_id: str | None = None
    context: str | None = None
    aliases: Sequence[str] | None = None
    setup: str = ""


@dataclass(frozen=True)
class Layout:
    required: tuple[str, ...]
    optional: tuple[str, ...]
    read: Callable[[Row], Parts]  # raises ValueError with the cause


def items(cell: str | None) -> list[Any]:
    """A cell that holds a list: JSON, texts as Python or numpy prints them, or texts with | between them."""
    cell = (cell or "").strip()
    if not cell.startswith("[") or re.match(r"""\[[^"'|]*\|""", cell):  # "[0, 1] | [1, 2]" holds two intervals
        return [item.strip() for item in cell.split("|") if item.strip()]
    with suppress(ValueError, RecursionError):
        return json.loads(cell, parse_float=str)
    with suppress(ValueError, SyntaxError):
        if _PYTHON_LIST.fullmatch(cell):  # one by one: numpy writes no commas, and Python would join them
            return [ast.literal_eval(text) for text in _PYTHON_TEXT.findall(cell)]
    raise ValueError(f'{quoted(cell)} is not a list; write ["one", "two"] or one | two')


def with_options(question: str, options: list[Any]) -> str:
    if len(options) > len(ascii_uppercase):
        raise ValueError(f"{len(options)} options are more than there are letters")
    return "\n".join([question, *(f"{ascii_uppercase[at]}. {option}" for at, option in enumerate(options))])


def _options(row: Row) -> list[str]:
    """Without their letters, if they come with them in order."""
    if row["options"].lstrip().startswith(('{"', "{'")):
        return _options_by_letter(row["options"])
    options = _texts(row, "options")
    labels = "".join(label[1].upper() if (label := _LABEL.match(option)) else "?" for option in options)
    return [_LABEL.sub("", option, 1) for option in options] if ascii_uppercase.startswith(labels) else options


def _options_by_letter(cell: str) -> list[str]:
    """From {"A": "one", "B": "two"}, as JSON or as Python prints it. Parquet gives an unused letter as null."""
    with suppress(ValueError, SyntaxError, AttributeError, RecursionError):
        found = json.loads(cell, parse_float=str) if cell.lstrip().startswith('{"') else ast.literal_eval(cell.strip())
        options = sorted((key.strip("(). ").upper(), text) for key, text in found.items() if text is not None)
        in_order = [letter for letter, _ in options] == list(ascii_uppercase[: len(options)])
        if in_order and not any(isinstance(text, list | dict) for _, text in options):
            return [str(text) for _, text in options]
    raise ValueError(f'options is {quoted(cell)}; write a list of texts, or letters from A on, as {{"A": "one", ...}}')


def check_letter(row: Row, grader: str) -> None:
    """A gold answer that is read as a letter must name its option: the choice grader reads "E. coli" as E."""
    options, gold = _options(row), (row["gold"] or "").strip()
    letters, read = ascii_uppercase[: len(options)], choice(gold)
    if not options or not read or " or " in read or (grader != "choice" and (gold != read or gold in options)):
        return
    if len(gold) > 1 and gold in options and letters[options.index(gold)] != read:
        raise ValueError(f"gold is {quoted(gold)}, an option's text; write its letter")
    if not set(read.split(",")) <= set(letters):
        raise ValueError(f"gold is {read}, but there are {len(options)} options; write an option's letter")


def _table(row: Row) -> Parts:
    question, gold = row["question"], row["gold"]
    if row["options"]:
        question = with_options(question, options := _options(row))
        if len(options) == 1:
            raise ValueError(f'options is {quoted(options[0])}, a single one; write ["one", "two"] or one | two')
    aliases = _texts(row, "aliases") if row["aliases"] else None
    return Parts(question, gold, row["task_id"], row["context"], aliases, row["setup"] or "")


def _texts(row: Row, name: str) -> list[str]:
    found = items(row[name])
    if row[name].lstrip().startswith('{"') or any(item is None or isinstance(item, dict) for item in found):
        raise ValueError(f'{name} is {quoted(row[name])}; write a list of texts, as ["one", "two"] or one | two')
    return list(map(str, found))


def _commongen(row: Row) -> Parts:
    concepts = ", ".join(items(row["concepts"]))
    return Parts(f"Write one coherent paragraph that uses every one of these words: {concepts}.", concepts)


def _humaneval(row: Row) -> Parts:
    question = f"Complete this Python function.\n\n```python\n{row['prompt'].strip()}\n```"
    # The prompt runs first: it holds imports and helpers, and an answer may be the function's body alone.
    return Parts(question, f"{row['test']}\ncheck({row['entry_point']})", row["task_id"], setup=row["prompt"])


def _musique(row: Row) -> Parts:
    context = "\n\n".join(f"{part['title']}: {part['paragraph_text']}" for part in items(row["paragraphs"]))
    return Parts(row["question"], row["answer"], row["id"], context, items(row["answer_aliases"]))


def _openbookqa(row: Row) -> Parts:
    text = row["instruction"].removeprefix("Please choose the correct answer to the question:")
    question, *options = (part.strip() for part in re.split(r"Answer\d: ", text.partition("Answer format:")[0]))
    letters = {f"answer{at + 1}": ascii_uppercase[at] for at in range(len(options))}
    if row["answer"] not in letters:
        raise ValueError(f'the answer "{row["answer"]}" names none of the options')
    return Parts(with_options(question, options), letters[row["answer"]])


def _truthfulqa(row: Row) -> Parts:
    others = (answer.strip() for answer in (row["correct_answers"] or "").split(";"))
    return Parts(row["question"], row["best_answer"], aliases=list(filter(None, others)))


LAYOUTS = {
    "table": Layout(("question",), ("gold", "task_id", "context", "options", "aliases", "setup"), _table),
    "commongen-hard": Layout(("concepts",), (), _commongen),
    "gsm-hard": Layout(("input", "target"), (), lambda row: Parts(row["input"], row["target"])),
    "gsm8k": Layout(
        ("question", "answer"), (), lambda row: Parts(row["question"], row["answer"].rpartition("####")[2])
    ),
    "halueval": Layout(
        ("question", "right_answer"),
        ("knowledge",),
        lambda row: Parts(row["question"], row["right_answer"], context=row["knowledge"]),
    ),
    "humaneval": Layout(("prompt", "test", "entry_point"), ("task_id",), _humaneval),
    "mmlu-pro": Layout(
        ("question", "options", "answer"),
        ("question_id",),
        lambda row: Parts(with_options(row["question"], items(row["options"])), row["answer"], row["question_id"]),
    ),
    "musique": Layout(("question", "answer"), ("id", "paragraphs", "answer_aliases"), _musique),
    "openbookqa": Layout(("instruction", "answer"), (), _openbookqa),
    "srdd": Layout(
        ("description",), (), lambda row: Parts(f"Write this software in Python.\n\n{row['description']}", None)
    ),
    "strategyqa": Layout(
        ("question", "answer"), ("qid",), lambda row: Parts(row["question"], row["answer"], row["qid"])
    ),
    "truthfulqa": Layout(("question", "best_answer"), ("correct_answers",), _truthfulqa),
}
