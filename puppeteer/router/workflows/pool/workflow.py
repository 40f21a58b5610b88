"""The pool workflow: the policy calls any of its agents, in any order, and stops with one of their answers."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import zip_longest
from typing import Any, ClassVar, Self

import numpy as np

from ...errors import PuppeteerError
from ...messages import Question
from ...policy.estimates import Estimates
from ...policy.network import Layout, Observation
from ...prompt_costs import guessed_price, prompt_cost
from ...storage import Groups
from ..protocol import Candidate, Choose, Conditions
from .cascade import Cascade
from .episode import PoolEpisode
from .features import layout, observe
from .paths import MAX_PATHS
from .pool import CONVERSATIONS, Pool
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

    @property
    def seen(self) -> tuple[str, ...]:
        return self.pool.seen

    def candidates(self, question: Question, conditions: Conditions) -> list[Candidate]:
        pool, estimates = self.pool, self.estimates
        costs = (estimates.of_questions([self.text_of(question)])[1][0] + self.prompt_costs(question)) * pool.cost_unit
        alone = [at for at, name in enumerate(pool.agents) if not pool.readers[at] and name not in pool.given_by]
        return [
            Candidate(
                pool.agents[at],
                float(costs[at]) * conditions.price_factors.get(pool.agents[at], 1.0),
                float(pool.latency[at]),
                frozenset(pool.lacks[at] if pool.lacks else ()),
            )
            for at in sorted(alone or np.flatnonzero(~pool.readers).tolist(), key=lambda at: -estimates.skill[at])
        ]

    def text_of(self, question: Question) -> str:
        """What the estimates read. If they know only plain questions, that is the user's last message."""
        return question if CONVERSATIONS in self.pool.seen else question.latest

    def prompt_costs(self, question: Question) -> np.ndarray:
        """[agents]: in cost units, for the part of a conversation that the estimates do not cover."""
        pool = self.pool
        covered = min(len(self.text_of(question)), self.estimates.longest_question)
        unseen = not {"images", "files"}.intersection(pool.seen)
        means = (self.estimates.mean_cost * pool.cost_unit).tolist()
        prices = (known or guessed_price(mean) for known, mean in zip_longest(pool.prompt_prices, means))
        return np.array([prompt_cost(question, price, covered, unseen) for price in prices]) / pool.cost_unit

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
