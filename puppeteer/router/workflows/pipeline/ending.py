"""How a pipeline's answer is asked for, and how it is handed over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ...answers.extraction import canonical, extract
from .gate import Invalid, Message, Schema, one_of, text
from .pipeline import Pipeline


@dataclass(frozen=True)
class Ending:
    agent: str
    answer: str
    reasoning: str = ""
    notes: Sequence[str] = ()  # lines that go with the answer: its sources, and what is unresolved

    def written(self, extractor: str) -> tuple[str, str | None]:
        """The whole reply, and its canonical answer. Where answers are free text, they are the same."""
        notes = "\n".join(self.notes)
        if extractor == "text":
            whole = "\n\n".join(filter(None, (self.answer, self.reasoning, notes)))
            return whole, whole
        whole = "\n\n".join(filter(None, (self.reasoning, notes, f"Answer: {self.answer}")))
        return whole, read_answer(extractor, self.answer)


def read_answer(extractor: str, answer: str) -> str | None:
    if extractor in ("text", "code"):
        return canonical(extractor, answer)
    return extract(extractor, f"Answer: {answer}") or extract(extractor, answer)


def answer_field(pipeline: Pipeline) -> Schema:
    return one_of(("yes", "no")) if pipeline.extractor == "yes_no" else long_text(pipeline)


def check_answer(pipeline: Pipeline, message: Message) -> None:
    if read_answer(pipeline.extractor, message["answer"]) is None:
        raise Invalid(f"answer must hold an answer of the kind {pipeline.extractor}")


def long_text(pipeline: Pipeline) -> Schema:
    return text(pipeline.settings["max_characters"])


def short_text(pipeline: Pipeline) -> Schema:
    return text(min(pipeline.settings["max_characters"], 500))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines) or "(none)"


def one_line(words: str) -> str:
    """So that a model's text cannot pass for another line of an audit trail."""
    return " ".join(words.split())
