"""The `tasks` section of env.yaml."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, field_validator, model_validator

from puppeteer.router.answers.extraction import EXTRACTORS
from puppeteer.schema import Section

# The kind of answer that each grader scores.
ANSWER_KINDS = {
    "number": "number",
    "choice": "choice",
    "yes_no": "yes_no",
    "exact": "exact",
    "literal": "literal",
    "math": "math",
    "f1": "phrase",
    "coverage": "text",
    "code": "code",
    "tool_calls": "tool_calls",
    "json": "json",
    "judge": "text",
    "function": "text",
}

Format = Literal[
    "table",
    "commongen-hard",
    "gsm-hard",
    "gsm8k",
    "halueval",
    "humaneval",
    "mmlu-pro",
    "musique",
    "openbookqa",
    "srdd",
    "strategyqa",
    "truthfulqa",
]


class JudgeSpec(Section):
    model: str
    """A key of `models`."""
    rubric: Annotated[str, Field(min_length=1)]
    """What makes an answer good, in plain words; or the name of a shipped rubric, such as completeness."""
    max_tokens: PositiveInt = 512
    temperature: NonNegativeFloat | None = 0
    """null leaves it to the server, as reasoning models require."""
    times: Literal["coverage", "runs"] | None = None
    """What the verdict is multiplied by: the share of the gold concepts used, or 1 if the program runs and else 0."""

    def sampling(self) -> dict[str, Any]:
        return self.model_dump(include={"max_tokens", "temperature"}, exclude_none=True)


class TasksSpec(Section):
    path: str
    """The task file, from the environment's folder."""
    grader: str
    """How an answer is scored."""
    format: Format = "table"
    """A table with `question` and `gold`, or a public benchmark's own file."""
    columns: dict[str, str] = Field(default_factory=dict)
    """The file's names for our columns, such as {question: prompt}."""
    context: bool = True
    """Whether the passages that come with a benchmark's question are put before it."""
    limit: PositiveInt | None = None
    """Use only this many tasks: a fixed pseudo-random sample, which a higher limit extends."""
    judge: JudgeSpec | None = None
    """For `grader: judge`."""
    function: Annotated[str, Field(pattern=r"^.+\.py:\w+$")] | None = None
    """For `grader: function`, as FILE.py:NAME. That file is run as your own code, outside the sandbox."""
    answers: str | None = None
    """For `judge` and `function`: the kind of answer to read from a reply; the whole text by default."""

    @property
    def judge_model(self) -> str | None:
        return self.judge.model if self.judge else None

    @property
    def extractor(self) -> str:
        return self.answers or ANSWER_KINDS[self.grader]

    @field_validator("grader")
    @classmethod
    def _known(cls, grader: str) -> str:
        if grader not in ANSWER_KINDS:
            raise ValueError(f'unknown grader "{grader}"; choose from {", ".join(ANSWER_KINDS)}')
        return grader

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.grader == "judge") != (self.judge is not None):
            raise ValueError("`grader: judge` and `judge: {model: ..., rubric: ...}` go together")
        if (self.grader == "function") != (self.function is not None):
            raise ValueError("`grader: function` and `function: FILE.py:NAME` go together")
        if self.judge and self.judge.times == "runs" and self.answers != "code":
            raise ValueError("`judge.times: runs` runs the answer as a program; add `answers: code`")
        if self.answers and not (self.judge or self.function):
            raise ValueError(f"the {self.grader} grader reads its own kind of answer; remove `answers`")
        if self.answers and self.answers not in EXTRACTORS:
            raise ValueError(f'unknown kind of answers "{self.answers}"; choose from {", ".join(EXTRACTORS)}')
        return self
