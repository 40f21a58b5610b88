"""The router of the pool workflow: a trained policy with its pool and estimates."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Self, cast

import numpy as np

from ...errors import PuppeteerError
from ...policy.encoder import Encoder
from ...policy.estimates import Estimates
from ...policy.heads import Heads
from ...policy.network import Layout
from ...policy.onnx_network import OnnxNetwork
from ...router import BaseRouter
from ...storage import Groups
from .episode import Episode
from .features import layout, view
from .paths import MAX_PATHS
from .state import Pool, State


@dataclass(frozen=True, eq=False)
class Router(BaseRouter):
    """`Router.load` also reads the routers of the other workflows."""

    workflow: ClassVar[str] = "pool"

    pool: Pool
    estimates: Estimates = field(repr=False)
    network: Mapping[str, np.ndarray] = field(repr=False)
    weight_range: tuple[float, float]
    curve: tuple[tuple[float, float, float], ...] = field(default=(), repr=False)
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)
    command: str = ""
    onnx: OnnxNetwork | None = field(default=None, repr=False)

    @property
    def agents(self) -> tuple[str, ...]:
        return self.pool.agents

    @property
    def encoder(self) -> Encoder | None:
        """Of a transformer policy."""
        return cast(Encoder, self.estimates.heads.encoder) if self.estimates.heads else None

    @property
    def layout(self) -> Layout:
        return layout(self.pool)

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
        without = [unavailable] if isinstance(unavailable, str) else list(unavailable)
        return self._started(
            self._episode(pool, question, weight, budget, without, price_factors),
            cost_weight=weight,
            budget=None if budget is None or budget == math.inf else float(budget),
            unavailable=without,
            price_factors={agent: float(factor) for agent, factor in (price_factors or {}).items()},
            paths=pool.paths,
        )

    def _episode(self, pool: Pool, *conditions: Any) -> Episode:
        return Episode(pool, self.estimates, self.choose, *conditions)

    def act(self, state: State, mask: np.ndarray) -> np.ndarray:
        """The router as a policy over a batch of episodes."""
        return self.choose(view(self.pool, self.estimates, state)._replace(mask=mask))

    def _contents(self) -> tuple[dict[str, Any], Groups]:
        manifest = {"pool": asdict(self.pool)}
        groups = {"estimates": {name: array for name, array in vars(self.estimates).items() if name != "heads"}}
        if (heads := self.estimates.heads) and self.encoder:
            manifest["encoder"] = {**self.encoder.described(), "joint": heads.joint}
            groups["heads"] = {"question": heads.question, "reply": heads.reply}
        return manifest, groups

    def save(self, folder: str | Path) -> None:
        if self.encoder:
            self.encoder.copy_to(Path(folder))
        super().save(folder)

    @classmethod
    def _restored(cls, manifest: Mapping[str, Any], groups: Groups, **common: Any) -> Self:
        heads = None
        if found := manifest.get("encoder"):
            encoder = Encoder(manifest["folder"], found["name"], found["max_tokens"], found["sha256"])
            heads = Heads(encoder, found["joint"], **groups["heads"])
        return cls(Pool(**manifest["pool"]), Estimates(**groups["estimates"], heads=heads), **common)
