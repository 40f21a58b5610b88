"""A grader extracts a reply's answer and scores it against the gold one, from 0 to 1."""

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from pathlib import Path

from puppeteer.models.types import Reply, Request
from puppeteer.router.answers import EXTRACTORS, extract
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.spec import TasksSpec
from puppeteer.tasks.task import Task

GRADERS = tuple(EXTRACTORS)
RELATIVE_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Grade:
    answer: str | None
    score: float


def grade(grader: str, response: str, gold: str) -> Grade:
    """Extract the answer of `response` and score it. A reply with no answer scores 0."""
    answer = extract(grader, response)
    return Grade(answer, score(grader, answer, gold))


def score(grader: str, answer: str | None, gold: str) -> float:
    """Score an answer that is already in canonical form."""
    wanted = extract(grader, str(gold))
    if wanted is None:
        raise PuppeteerError(f'the gold answer "{gold}" is not one that the {grader} grader can read')
    if answer is None:
        return 0.0
    if grader == "number" and "." in answer + wanted and " " not in answer + wanted:
        return float(math.isclose(float(answer), float(wanted), rel_tol=RELATIVE_TOLERANCE))
    return float(answer == wanted)


# Like `Agent.perform`, scoring does no I/O: a judge's call or a sandbox run is yielded, and so is recorded too.
Scoring = Generator[tuple[str, Request], Reply, float]


@dataclass(frozen=True)
class Grader:
    """An environment's grader."""

    name: str
    extractor: str  # the kind of answer, a key of EXTRACTORS

    def scoring(self, task: Task, answer: str | None) -> Scoring:
        yield from ()
        return score(self.name, answer, task.gold)


def load_grader(spec: TasksSpec, folder: Path, model_names: Mapping[str, str]) -> Grader:
    """`model_names` maps each key of `models` in env.yaml to the name that goes in a `Request`."""
    return Grader(spec.grader, spec.grader)
