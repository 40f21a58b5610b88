"""A task, and the split that its question alone decides."""

import hashlib
from dataclasses import dataclass

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class Task:
    task_id: str
    question: str
    gold: str
    split: str


def split_of(question: str) -> str:
    """60% train, 10% validation and 30% test. Equal questions share a split, and adding tasks moves none."""
    bucket = int(hashlib.sha256(question.strip().encode()).hexdigest(), 16) % 10
    return "train" if bucket < 6 else "validation" if bucket == 6 else "test"
