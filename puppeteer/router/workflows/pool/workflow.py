"""The pool workflow: the policy calls any of its agents, in any order, and stops with one of their answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from ...errors import PuppeteerError
from ...policy.estimates import Estimates
from ...policy.network import Layout, Observation
from ...storage import Groups
from ..protocol import Choose, Conditions
from .cascade import Cascade
from .episode import PoolEpisode
from .features import layout, observe
from .paths import MAX_PATHS
from .pool import Pool
from .state import State


@dataclass(frozen=True, eq=False)
class PoolWorkflow:
    kind: ClassVar[str] = "pool"

    pool: Pool
    estimates: Estimates = field(repr=False)
    # The fixed policy, if it has one: it follows the cascade that was tuned for the nearest cost weight.
    cascades: tuple[tuple[float, Cascade], ...] = ()

    @property
    def stored_as(self) -> str:
        return "cascade" if self.cascades else "pool"

    @property
    def agents(self) -> tuple[str, ...]:
        return self.pool.agents

    @cached_property
    def layout(self) -> Layout:
        return layout(self.pool)

    @property
    def cost_unit(self) -> float:
        return self.pool.cost_unit

    def start(self, question: str, conditions: Conditions, choose: Choose | None) -> PoolEpisode:
        if conditions.paths is not None and conditions.paths not in range(1, MAX_PATHS + 1):
            raise PuppeteerError(f"paths must be from 1 to {MAX_PATHS}, not {conditions.paths!r}")
        return PoolEpisode(self, question, replace(conditions, paths=int(conditions.paths or self.pool.paths)), choose)

    def observe(self, state: State) -> Observation:
        return observe(self.pool, self.estimates, state)

    def act(self, choose: Choose | None, state: State, mask: np.ndarray) -> np.ndarray:
        """[episodes]: the actions of a policy, or else of the fixed one, in a batch of episodes."""
        if choose:
            return choose(self.observe(state)._replace(mask=mask))
        tuned = np.log([weight + 1e-9 for weight, _ in self.cascades])
        nearest = np.abs(np.log(state.weight[:, None] + 1e-9) - tuned).argmin(1)
        action = np.zeros(len(state), np.intp)
        for index in set(nearest.tolist()):
            some = np.flatnonzero(nearest == index)
            action[some] = self.cascades[index][1].act(self.pool, self.estimates, state.take(some), mask[some])
        return action

    def changed(self, **fields: Any) -> Self:
        return replace(self, **fields)

    def contents(self) -> tuple[dict[str, Any], Groups]:
        manifest: dict[str, Any] = {"pool": self.pool.stored()}
        if self.cascades:
            manifest["cascades"] = [{"weight": weight, **cascade.stored()} for weight, cascade in self.cascades]
        return manifest, {}

    @classmethod
    def restored(cls, manifest: Mapping[str, Any], estimates: Estimates) -> Self:
        rules = map(dict, manifest.get("cascades", ()))
        return cls(Pool(**manifest["pool"]), estimates, tuple((rule.pop("weight"), Cascade(**rule)) for rule in rules))
