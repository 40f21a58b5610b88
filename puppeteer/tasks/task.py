"""A task, and the split that its question alone decides."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True, slots=True)
class Task:
    task_id: str
    question: str  # a Question, where the task is more than one text
    gold: str  # the answer, the tests, the concepts or a judge's reference; empty where a grader needs none
    split: str
    aliases: tuple[str, ...] = ()  # other answers that are as right as `gold`
    setup: str = ""  # code that runs before an answer that is code
    group: str | None = None  # tasks with the same value share a split


def split_of(question: str) -> str:
    """60% train, 10% validation and 30% test. Adding other questions moves none."""
    bucket = int(hashlib.sha256(question.strip().encode()).hexdigest(), 16) % 10
    return "train" if bucket < 6 else "validation" if bucket == 6 else "test"


def in_hash_order(tasks: Iterable[Task]) -> list[Task]:
    """So that the first few of a file that is sorted by topic are still a fair sample."""
    return sorted(tasks, key=lambda task: hash_place(task.question))


def hash_place(question: str) -> int:
    digest = hashlib.blake2b(question.strip().encode(errors="replace"), digest_size=8).digest()
    return int.from_bytes(digest, "little")


def pilot_of(tasks: list[Task], limit: int | None) -> list[Task]:
    """A fair sample that a higher limit extends, so that its calls are kept. With no limit, all tasks as they are."""
    return tasks if limit is None else in_hash_order(tasks)[:limit]


def id_of(question: str) -> str:
    """The name of a task that was given none. It survives reordering the file."""
    return hashlib.sha256(question.encode()).hexdigest()[:16]
