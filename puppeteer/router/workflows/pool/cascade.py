"""A cascade: agents called in a fixed order. It is the strongest baseline, and ships like a trained router."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np

from ...policy.belief import agreement
from ...policy.network import View
from ...storage import Groups
from .episode import Episode
from .router import Router
from .state import Pool, State, stop_with


@dataclass(frozen=True)
class Cascade:
    """Calls agents in order, skipping those that are masked, until `agree` answers are the same."""

    pool: Pool
    order: tuple[int, ...]
    agree: int | None = None  # with None, all are called
    vote: bool = False  # return the most common answer, the earliest on a tie; otherwise the last agent's

    def __call__(self, state: State, mask: np.ndarray) -> np.ndarray:
        order = np.array(self.order)
        earlier = [self.order[:position].count(agent) for position, agent in enumerate(self.order)]
        due = mask[:, order] & (state.made[:, order] <= earlier)
        votes = agreement(self.pool, state).sum(2)
        going = due.any(1) & (votes.max(1) < (self.agree or np.inf))
        step = votes.argmax(1) if self.vote else state.step - 1
        return np.where(going, order[due.argmax(1)], stop_with(self.pool, state.slot[np.arange(len(state)), step]))

    def __str__(self) -> str:
        agents = " → ".join(self.pool.agents[agent] for agent in self.order)
        return agents + (f", until {self.agree} agree" if self.agree else ", then vote" if self.vote else "")


@dataclass(frozen=True, eq=False)
class CascadeRouter(Router):
    """Follows the cascade that was tuned for the nearest cost weight. Its estimates serve only to keep to a budget."""

    workflow: ClassVar[str] = "cascade"

    cascades: tuple[tuple[float, Cascade], ...] = ()  # each with its cost weight

    def act(self, state: State, mask: np.ndarray) -> np.ndarray:
        tuned = np.log([weight + 1e-9 for weight, _ in self.cascades])
        nearest = np.abs(np.log(state.weight[:, None] + 1e-9) - tuned).argmin(1)
        action = np.zeros(len(state), np.intp)
        for index in set(nearest.tolist()):
            action = np.where(nearest == index, self.cascades[index][1](state, mask), action)
        return action

    def _episode(self, pool: Pool, *conditions: Any) -> Episode:
        return _CascadeEpisode(self, pool, *conditions)

    def _contents(self) -> tuple[dict[str, Any], Groups]:
        manifest, groups = super()._contents()
        rules = [{"weight": w, "order": c.order, "agree": c.agree, "vote": c.vote} for w, c in self.cascades]
        return manifest | {"cascades": rules}, groups

    @classmethod
    def _restored(cls, manifest: Mapping[str, Any], groups: Groups, **common: Any) -> Self:
        router = super()._restored(manifest, groups, **common)
        rules = [(r["weight"], Cascade(router.pool, r["order"], r["agree"], r["vote"])) for r in manifest["cascades"]]
        return router.changed(cascades=tuple(rules))


class _CascadeEpisode(Episode):
    def __init__(self, router: CascadeRouter, pool: Pool, *conditions: Any) -> None:
        super().__init__(pool, router.estimates, router.choose, *conditions)
        self._router = router

    def _act(self, state: State, seen: View) -> np.ndarray:
        return self._router.act(state, seen.mask)
