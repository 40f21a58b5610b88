"""The conditions that training varies, so that one router serves them all: weight, budget, outages and prices."""

from typing import TYPE_CHECKING, Annotated, Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from puppeteer.router import Workflow
from puppeteer.router.policy.estimates import sigmoid
from puppeteer.router.workflows.pipeline.workflow import PipelineWorkflow
from puppeteer.router.workflows.protocol import Conditions
from puppeteer.schema import Section

if TYPE_CHECKING:  # `--help` reads these settings, and must not wait for the table library
    from puppeteer.rollout.replay import Replay, ReplayState

_DECLINING = 0.1  # the share of episodes that may decline, so that a router can do so when it is asked to
_LOWEST = 0.15  # the share of episodes whose weight is below min_weight, where the range reaches there
_HIGHEST = 0.12  # likewise, above max_weight
_FEW_TASKS = 250  # with more, the estimates are blurred less
_UNCUT = 0.15  # the share of episodes without cut-offs
_PIPELINE_BUDGETS = (0.1, 1.0)  # in cost units; those of training run from the first to twice the second

Share = Annotated[float, Field(ge=0, le=1)]


class ConditionRanges(Section):
    min_weight: PositiveFloat = 0.007
    """Cost weights are drawn log-uniformly from this ..."""
    max_weight: PositiveFloat = 0.4
    """... to this."""
    lowest_weight: PositiveFloat | None = None
    """A few weights are drawn down to this, which cost_weight=0 stands for. By default, the pool's costs set it."""
    highest_weight: PositiveFloat | None = None
    """A few weights are drawn up to this. By default it is 2 where a cheap agent is nearly the best."""
    blur: NonNegativeFloat = 0.3
    """Noise on a question's estimates, so that a few tasks cannot be told apart and learned by heart."""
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
        return min(self.min_weight, self.lowest_weight or self.min_weight), max(
            self.max_weight, self.highest_weight or 0
        )

    @property
    def typical_weights(self) -> tuple[float, ...]:
        """Four weights, each in the middle of a quarter of the usual range."""
        return tuple(np.geomspace(self.min_weight, self.max_weight, 9)[1::2].tolist())

    def for_pool(self, replay: "Replay") -> Self:
        return self._with_lowest(replay)._with_highest(replay)

    def _with_highest(self, replay: "Replay") -> Self:
        """Where a far cheaper agent is nearly the best, second opinions still pay at the top of the usual range."""
        accuracy, cost = sigmoid(replay.estimates.skill), replay.estimates.mean_cost
        near = ((accuracy >= accuracy.max() - 0.05) & (cost > 0) & (cost <= 0.125) & ~replay.pool.readers).any()
        usual = not self.highest_weight and self.max_weight == type(self).model_fields["max_weight"].default
        return self.model_copy(update={"highest_weight": 2.0}) if usual and near else self

    def _with_lowest(self, replay: "Replay") -> Self:
        """With a lowest weight at which even the dearest episode costs under 2 points, so that quality comes first."""
        pool, usual = replay.pool, type(self).model_fields["min_weight"].default
        costs = np.sort(replay.estimates.mean_cost.repeat(pool.call_limits))[::-1]
        lowest = 0.02 / max(float(costs[: pool.max_calls].sum()), 1e-9)
        if self.lowest_weight or self.min_weight > usual or lowest > self.min_weight / 2:
            return self
        return self.model_copy(update={"lowest_weight": max(float(f"{lowest:.0e}"), 1e-5)})

    def start(self, replay: "Replay", tasks: np.ndarray, rng: np.random.Generator) -> "ReplayState":
        """A replayed episode on each of these tasks."""
        drawn = self._draw(replay.estimates.mean_cost, len(tasks), rng)
        drawn["decline"] = rng.random(len(tasks)) < _DECLINING
        if replay.estimates.tokens is not None:  # some callers honour no cut-off, and a few servers ignore theirs
            drawn["cut_offs"] = (rng.random((len(tasks), 1)) >= _UNCUT) & (rng.random(drawn["price"].shape) >= 0.03)
        state = replay.start(tasks, **drawn)
        replay.shuffle_samples(state, rng)
        if (blur := self.blur * min(1, _FEW_TASKS / len(replay.training_tasks))) > 0.02:
            noise = blur * rng.standard_normal((2, *state.made.shape), np.float32)[:, :, replay.pool.option_agent]
            state.prior, state.cost = state.prior + noise[0], state.cost * np.exp(noise[1] - blur**2 / 2)
        return state

    def of_episodes(self, workflow: Workflow, count: int, rng: np.random.Generator) -> list[Conditions]:
        """The conditions of episodes that are played call by call.

        Prices have no long tail here, as one price 50 times as high would drown out the few other groups of a round.
        """
        if isinstance(workflow, PipelineWorkflow):
            # A tool is left as it is, since no decision could make up for its absence.
            agents = [name for name in workflow.agents if workflow.info[name].model]
            drawn = self._draw(np.resize(_PIPELINE_BUDGETS, len(agents)), count, rng, mild=True)
            # An episode costs about one unit, so all low weights call for the same long episodes. Fewer are drawn.
            drawn["weight"] = rng.uniform(self.min_weight**0.5, self.max_weight**0.5, count) ** 2
        else:
            assert workflow.estimates
            agents, drawn = list(workflow.agents), self._draw(workflow.estimates.mean_cost, count, rng, mild=True)
        capped = bool(workflow.estimates and workflow.estimates.tokens is not None)
        return [
            Conditions(
                weight,
                None if budget == np.inf else budget * workflow.cost_unit,
                [agent for agent, there in zip(agents, available, strict=True) if not there],
                dict(zip(agents, prices, strict=True)),
                cut_offs=capped and rng.random() >= _UNCUT,
            )
            for weight, budget, available, prices in zip(*(array.tolist() for array in drawn.values()), strict=True)
        ]

    def weights(self, episodes: int, rng: np.random.Generator) -> np.ndarray:
        weights, low = _log_uniform(self.min_weight, self.max_weight, episodes, rng), self.weight_range[0]
        if (high := self.weight_range[1]) > self.max_weight:
            higher = _log_uniform(self.max_weight, high, episodes, rng)
            weights = np.where(rng.random(episodes) < _HIGHEST, higher, weights)
        if low == self.min_weight:
            return weights
        return np.where(rng.random(episodes) < _LOWEST, _log_uniform(low, self.min_weight, episodes, rng), weights)

    def _draw(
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
