"""The reward: α·quality when an episode stops, and −β·cost for each call. The cost weight is β/α."""

from typing import Literal

import numpy as np
from pydantic import PositiveFloat

from puppeteer.router import Episode
from puppeteer.schema import Section


class Reward(Section):
    alpha: PositiveFloat = 1.0
    """What a right answer is worth. β is this times the episode's cost weight."""
    step_cost: Literal["linear", "log"] = "linear"
    """linear: a call is charged its cost. log: call t is charged its cost times log(1 + t/φ), as in the paper."""
    phi: PositiveFloat = 6.0
    """φ of the log step cost."""

    def of_call(self, weight: np.ndarray, cost: np.ndarray, step: np.ndarray) -> np.ndarray:
        """`cost` is in cost units, and `step` counts from 1."""
        return -self.alpha * weight * cost * (np.log1p(step / self.phi) if self.step_cost == "log" else 1)

    def of_calls(self, episode: Episode, first: int = 0) -> float:
        """The reward for an episode's calls from the `first` on. Each parallel path counts its own steps."""
        paths = np.array([call.path if episode.conditions.paths else 0 for call in episode.calls])
        cost = np.array([step.cost for step in episode.steps]) / episode.workflow.cost_unit
        step = np.tril(paths[:, None] == paths).sum(1)
        return float(self.of_call(np.array(episode.conditions.cost_weight), cost, step)[first:].sum())

    def of_stop(self, score: np.ndarray) -> np.ndarray:
        return self.alpha * score
