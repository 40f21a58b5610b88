"""How a pipeline's answer is asked for, and how it is handed over."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ...answers.extraction import canonical, extract
from .gate import Fields, Invalid, Schema, one_of, text

if TYPE_CHECKING:
    from .workflow import PipelineWorkflow


@dataclass(frozen=True)
class FinalAnswer:
    """What a pipeline returns: who gave the answer, the answer alone, and what is shown with it."""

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


def answer_field(workflow: "PipelineWorkflow") -> Schema:
    return one_of(("yes", "no")) if workflow.extractor == "yes_no" else long_text(workflow)


def check_answer(workflow: "PipelineWorkflow", message: Fields) -> None:
    if read_answer(workflow.extractor, message["answer"]) is None:
        raise Invalid(f"answer must hold an answer of the kind {workflow.extractor}")


def long_text(workflow: "PipelineWorkflow") -> Schema:
    return text(workflow.settings["max_characters"])


def short_text(workflow: "PipelineWorkflow") -> Schema:
    return text(min(workflow.settings["max_characters"], 500))


def bullets(lines: Iterable[str]) -> str:
    return "\n".join(f"- {line}" for line in lines) or "(none)"


def one_line(words: str) -> str:
    """So that a model's text cannot pass for another line of an audit trail."""
    return " ".join(words.split())
