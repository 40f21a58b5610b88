"""A trained policy with its pool and estimates. It never changes, so threads can share it."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np

from .episode import Episode
from .errors import PuppeteerError
from .estimates import Estimates
from .features import view
from .network import View, best_action, scores
from .paths import MAX_PATHS
from .pool import Pool, State
from .storage import read_router, write_router

DEFAULT_WEIGHT = 0.05


@dataclass(frozen=True, eq=False)
class Router:
    pool: Pool
    estimates: Estimates = field(repr=False)
    network: Mapping[str, np.ndarray] = field(repr=False)
    weight_range: tuple[float, float]  # of the cost weights that it was trained for
    # Rows of cost weight, quality and mean spend in the prices' unit, on tasks that it was not trained on.
    curve: tuple[tuple[float, float, float], ...] = field(default=(), repr=False)
    # Hashes of the training questions, by which an evaluation can tell that it would be a leak.
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)
    command: str = ""  # that made it

    @property
    def agents(self) -> tuple[str, ...]:
        return self.pool.agents

    def start(
        self,
        question: str,
        cost_weight: float | None = None,
        budget: float | None = None,
        unavailable: Iterable[str] = (),
        price_factors: Mapping[str, float] | None = None,
        paths: int | None = None,
    ) -> Episode:
        """Begin an episode.

        `cost_weight` is the quality that one cost unit is worth. `budget` is in the prices' unit: no agent is called
        whose estimated cost is above what is left. `price_factors` gives agents' prices as multiples of those in
        training. `paths` is the number of parallel paths, by default as in training.
        """
        if paths is not None and paths not in range(1, MAX_PATHS + 1):
            raise PuppeteerError(f"paths must be from 1 to {MAX_PATHS}, not {paths!r}")
        pool = self.pool if paths is None else replace(self.pool, paths=int(paths))
        weight = self.checked_weight(cost_weight)
        return Episode(pool, self.estimates, self.choose, question, weight, budget, unavailable, price_factors)

    def choose(self, seen: View) -> np.ndarray:
        return best_action(scores(self.network, seen.context, seen.rows), seen.mask)

    def act(self, state: State, mask: np.ndarray) -> np.ndarray:
        """The router as a policy over a batch of episodes."""
        return self.choose(view(self.pool, self.estimates, state)._replace(mask=mask))

    def checked_weight(self, weight: float | None) -> float:
        """Below the trained range, quality comes first as far as the router knows how. Above it, it would overspend."""
        low, high = self.weight_range
        if weight is None:
            return min(max(DEFAULT_WEIGHT, low), high)
        if not isinstance(weight, int | float | np.number) or not 0 <= weight <= high * (1 + 1e-6):
            raise PuppeteerError(
                f"the cost weight is {weight!r}, but this router was trained for {low:g} to {high:g}; "
                "choose one in that range, or train with a higher conditions.max_weight"
            )
        return max(float(weight), low)

    def weight_for(self, *, spend: float | None = None, quality: float | None = None) -> float:
        """The cost weight that gave this mean spend, in the prices' unit, or this quality, on the validation tasks."""
        if (spend is None) == (quality is None):
            raise PuppeteerError("give either spend or quality")
        if not self.curve:
            raise PuppeteerError("this router was trained without validation tasks, so give it a cost weight")
        weights, qualities, spends = np.array(self.curve).T
        measured, target = (spends, spend) if quality is None else (qualities, quality)
        # Both should fall as the weight rises; this evens out the noise that says otherwise.
        falling = (np.minimum.accumulate(measured) + np.maximum.accumulate(measured[::-1])[::-1]) / 2
        if spend is not None and not spend >= falling[-1]:
            raise PuppeteerError(f"the least that this router spends is {falling[-1]:.3g} a question; use a budget")
        if quality is not None and not quality <= falling[0]:
            raise PuppeteerError(f"the best quality that this router reaches is {falling[0]:.3f}, on a scale of 0 to 1")
        return float(np.exp(np.interp(-(target or 0), -falling, np.log(weights))).clip(*self.weight_range))

    def save(self, folder: str | Path) -> None:
        manifest = {
            "workflow": "pool",
            "pool": asdict(self.pool),
            "weight_range": self.weight_range,
            "curve": self.curve,
            "command": self.command,
        }
        groups = {"estimates": vars(self.estimates), "network": self.network, "tasks": {"trained_on": self.trained_on}}
        write_router(Path(folder), manifest, groups)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """`folder` is a router, or a run folder that holds one."""

        def frozen(value: Any) -> Any:
            return tuple(map(frozen, value)) if isinstance(value, list) else value

        manifest, groups = read_router(Path(folder).expanduser())
        return cls(
            Pool(**{key: frozen(value) for key, value in manifest["pool"].items()}),
            Estimates(**groups["estimates"]),
            groups["network"],
            frozen(manifest["weight_range"]),
            frozen(manifest["curve"]),
            groups["tasks"]["trained_on"],
            manifest["command"],
        )
