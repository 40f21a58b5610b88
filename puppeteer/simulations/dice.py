"""Chance in a simulation. Every draw is a hash of what it is about, so the order of calls changes nothing."""

import math
from collections.abc import Callable
from functools import lru_cache
from hashlib import blake2b
from statistics import NormalDist
from typing import Any

_NORMAL = NormalDist()


def uniform(key: str) -> float:
    return (int.from_bytes(blake2b(key.encode(errors="replace"), digest_size=6).digest()) + 0.5) / 2**48


@lru_cache(maxsize=2**16)
def trait(key: str) -> float:
    """A standard normal draw that stays the same from call to call."""
    return _NORMAL.inv_cdf(uniform(key))


def chance(logit: float) -> float:
    return 1 / (1 + math.exp(-logit))


def percent(logit: float) -> int:
    return round(100 * chance(logit))


class Turn:
    """One call: a model of some skill, on a task with a hidden difficulty."""

    def __init__(self, task: str, model: str, skill: float, prompt: str) -> None:
        self.task, self.model, self.skill = task, model, skill
        self.difficulty = trait(task)
        self._call = f"{task} {model} {uniform(prompt)}"

    def luck(self, about: object) -> float:
        """Uniform, and new with each call."""
        return uniform(f"{self._call} {about}")

    def noise(self, about: object) -> float:
        """Standard normal, and new with each call."""
        return _NORMAL.inv_cdf(self.luck(about))

    def knack(self, about: object) -> float:
        """Standard normal, and the same whenever this model meets this matter: a model repeats its mistakes."""
        return trait(f"{self.task} {self.model} {about}")


# What a role says, given the fields of its prompt, and the tokens that it writes on a task of middling difficulty.
Role = tuple[Callable[..., dict[str, Any]], float]
