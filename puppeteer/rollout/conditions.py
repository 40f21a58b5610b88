"""The conditions that training varies, so that one router serves them all: weight, budget, outages and prices."""

from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, PositiveFloat, model_validator

from puppeteer.schema import Section

if TYPE_CHECKING:  # `--help` reads these settings, and must not wait for the table library
    from puppeteer.rollout.replay import Episodes, Replay

Share = Annotated[float, Field(ge=0, le=1)]


class Conditions(Section):
    min_weight: PositiveFloat = 0.007
    """Cost weights are drawn log-uniformly from this ..."""
    max_weight: PositiveFloat = 0.4
    """... to this."""
    dropped: Share = 0.25
    """The share of episodes in which some agents are unavailable."""
    repriced: Share = 0.2
    """The share of episodes with each agent's price changed at random: mostly within 3× either way."""
    budgeted: Share = 0.1
    """The share of episodes with a budget."""

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.min_weight > self.max_weight:
            raise ValueError("min_weight is above max_weight")
        return self

    @property
    def weight_range(self) -> tuple[float, float]:
        return self.min_weight, self.max_weight

    def start(self, replay: "Replay", tasks: np.ndarray, episodes: int, rng: np.random.Generator) -> "Episodes":
        return replay.start(rng.choice(tasks, episodes), **self.draw(replay.estimates.mean_cost, episodes, rng))

    def weights(self, episodes: int, rng: np.random.Generator) -> np.ndarray:
        return _log_uniform(self.min_weight, self.max_weight, episodes, rng)

    def draw(
        self, mean_cost: np.ndarray, episodes: int, rng: np.random.Generator, mild: bool = False
    ) -> dict[str, Any]:
        """The weight, budget, available agents and prices of some episodes. `mild` prices have no long tail."""
        shape = (episodes, len(mean_cost))
        dropped, repriced, budgeted = rng.random((3, episodes)) < [[self.dropped], [self.repriced], [self.budgeted]]
        budgets = _log_uniform(max(mean_cost.min(), 1e-3), 2 * max(mean_cost.max(), 1e-3), episodes, rng)
        weights, available = self.weights(episodes, rng), rng.random(shape) >= 0.25 * dropped[:, None]
        log_prices = rng.normal(size=shape) * 0.7 if mild else rng.laplace(size=shape).clip(-5, 5) * 0.8
        return {
            "weight": weights,
            "budget": np.where(budgeted, budgets, np.inf),
            "available": available,
            "price": np.exp(log_prices * repriced[:, None]),
        }


def _log_uniform(low: float, high: float, size: int, rng: np.random.Generator) -> np.ndarray:
    return np.exp(rng.uniform(np.log(low), np.log(high), size))
