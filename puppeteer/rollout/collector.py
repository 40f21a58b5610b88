"""The interface between episodes and the learner. One collector replays a recording, and one plays call by call."""

from collections.abc import Callable
from typing import Any, Protocol

import numpy as np
from pydantic import PositiveInt

from puppeteer.rollout.buffer import Rollout
from puppeteer.router import Workflow
from puppeteer.router.policy.network import Observation
from puppeteer.router.workflows.protocol import Choose
from puppeteer.schema import Section

ActionProbs = Callable[[Observation], np.ndarray]  # a stochastic policy: [decisions, actions], 0 where masked


class Schedule(Section):
    """How many episodes are played. A subclass gives its own defaults as keywords of its class statement."""

    rounds: PositiveInt = 250
    """Each round plays a batch of episodes, then learns from them."""
    groups: PositiveInt = 512
    """Tasks drawn in a round, each with its own cost weight and conditions."""
    group_size: PositiveInt = 8
    """Episodes played on each of those tasks. A call that they share is paid for once."""

    def __init_subclass__(cls, **defaults: Any) -> None:
        super().__init_subclass__()

    @classmethod
    def __pydantic_init_subclass__(cls, **defaults: Any) -> None:
        for name, value in defaults.items():
            cls.model_fields[name].default = value
        cls.model_rebuild(force=True)


class Collector(Protocol):
    @property
    def workflow(self) -> Workflow: ...

    def collect(self, policy: ActionProbs, schedule: Schedule, seed: int, rounds: range) -> Rollout | None:
        """The episodes of the first of `rounds`, or None if all were dropped. It may begin those of the later ones."""

    def validate(self, choose: Choose | None, weight: float) -> tuple[float, float] | None:
        """A policy's mean score, and mean cost in cost units, on the validation tasks. None if there are none."""


def generator(seed: int, *purpose: int) -> np.random.Generator:
    """All randomness in a round comes from the seed and the round's number, so that a resumed run repeats exactly."""
    return np.random.default_rng([seed, len(purpose), *purpose])
