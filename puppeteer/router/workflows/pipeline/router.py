"""The router of a pipeline. With no network, it follows the pipeline's fixed rules."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from ...episode import amount
from ...errors import PuppeteerError
from ...policy.network import Layout, View
from ...policy.onnx_network import OnnxNetwork
from ...router import BaseRouter, router_class
from ...storage import Groups
from ..pool.router import Router
from .context import Context
from .episode import PipelineEpisode
from .features import layout, rules_action
from .pipeline import Pipeline, Seat

_POOL = "pool "  # the arrays of the nth pool's router are in groups named "pool n: ..."


@dataclass(frozen=True, eq=False)
class PipelineRouter(BaseRouter):
    workflow: ClassVar[str] = "pipeline"

    pipeline: Pipeline = field(repr=False)
    pools: Mapping[str, Router] = field(default_factory=dict, repr=False)  # that serve as executors
    network: Mapping[str, np.ndarray] = field(default_factory=dict, repr=False)
    weight_range: tuple[float, float] = (0.0, 1e6)  # the rules take no notice of the weight
    curve: tuple[tuple[float, float, float], ...] = field(default=(), repr=False)
    trained_on: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64), repr=False)
    command: str = ""
    onnx: OnnxNetwork | None = field(default=None, repr=False)

    @property
    def agents(self) -> tuple[str, ...]:
        return self.pipeline.agents

    @property
    def layout(self) -> Layout:
        return layout(self.pipeline)

    def start(
        self,
        question: str,
        cost_weight: float | None = None,
        budget: float | None = None,
        unavailable: Iterable[str] = (),
        price_factors: Mapping[str, float] | None = None,
    ) -> PipelineEpisode:
        """Begin an episode, on the same terms as a pool's."""
        weight, without = (
            self.checked_weight(cost_weight),
            [unavailable] if isinstance(unavailable, str) else list(unavailable),
        )
        desk = self.desk(question, budget, without, price_factors)
        return self._started(
            PipelineEpisode(desk, weight, self.choose),
            cost_weight=weight,
            budget=None if desk.budget == math.inf else desk.budget,
            unavailable=without,
            price_factors=desk.prices,
        )

    def desk(
        self, question: str, budget: float | None, unavailable: Iterable[str], price_factors: Mapping[str, float] | None
    ) -> Context:
        if not isinstance(question, str):
            raise PuppeteerError(f"the question must be text, not {type(question).__name__}")
        known = self.pipeline.known
        limit = math.inf if budget is None or budget == math.inf else amount("the budget", budget)
        prices = {known(name): amount(f"the price factor of {name}", f) for name, f in (price_factors or {}).items()}
        return Context(self.pipeline, self.pools, question, limit, set(map(known, unavailable)), prices)

    def choose(self, seen: View) -> np.ndarray:
        return super().choose(seen) if self.network else rules_action(seen)

    def fixed(self, style: str = "rules", **settings: Any) -> Self:
        """A fixed policy on the same pipeline: rules, single or static, with any of its thresholds changed."""
        return type(self)(self.pipeline.variant(style, **settings), self.pools)

    def _contents(self) -> tuple[dict[str, Any], Groups]:
        described = {}
        groups: dict[str, Mapping[str, np.ndarray]] = {}
        for number, (name, router) in enumerate(self.pools.items()):
            own, arrays = router._contents()
            described[name] = {"workflow": router.workflow, "weight_range": router.weight_range, **own}
            groups |= {f"{_POOL}{number}: {key}": v for key, v in {**arrays, "network": router.network}.items()}
        return {"pipeline": asdict(self.pipeline), "pools": described}, groups

    @classmethod
    def _restored(cls, manifest: Mapping[str, Any], groups: Groups, **common: Any) -> Self:
        pools = {}
        for number, (name, own) in enumerate(manifest["pools"].items()):
            prefix = f"{_POOL}{number}: "
            arrays = {key.removeprefix(prefix): group for key, group in groups.items() if key.startswith(prefix)}
            fields = {"network": arrays.get("network", {}), "weight_range": own["weight_range"]}
            pools[name] = router_class(own["workflow"])._restored(own, arrays, **fields)
        seats = {name: Seat(**seat) for name, seat in manifest["pipeline"]["seats"].items()}
        return cls(Pipeline(**{**manifest["pipeline"], "seats": seats}), pools, **common)
