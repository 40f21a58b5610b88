"""Each baseline at its best for each cost weight, on tasks that must not be the ones it is then measured on."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np

from puppeteer.evaluation.baselines.cascade_search import search_cascades
from puppeteer.evaluation.baselines.threshold_search import search_thresholds
from puppeteer.rollout.play import play
from puppeteer.rollout.replay import Replay
from puppeteer.router.workflows.pool.cascade import Cascade


class Tuner:
    """Tunes on `tasks`, which must be covered, with the agents that are `available` at relative prices `price`."""

    def __init__(
        self,
        replay: Replay,
        tasks: np.ndarray,
        available: bool | np.ndarray = True,
        price: float | np.ndarray = 1.0,
        budget: float = np.inf,
    ) -> None:
        self.replay, self.tasks, self.pool, self.budget = replay, tasks, replay.pool, budget
        self.available, self.price = (np.full(len(self.pool.agents), value) for value in (available, price))
        self._drafters = np.flatnonzero(self.available & ~self.pool.readers).tolist()
        self._readers = np.flatnonzero(self.available & self.pool.readers).tolist()
        self._start = replay.start(tasks, 1.0, budget, self.available, self.price)
        self._means: dict[Cascade, tuple[float, float]] = {}

    def utility(self, cascade: Cascade, weight: float) -> float:
        if cascade not in self._means:
            outcomes = play(self.replay, partial(cascade.act, self.pool, self.replay.estimates), self._start)
            self._means[cascade] = outcomes.means()
        score, cost = self._means[cascade]
        return score - weight * cost

    def best(self, cascades: Iterable[Cascade], weight: float) -> Cascade:
        return max(cascades, key=lambda cascade: self.utility(cascade, weight))

    def single(self, agent: int, weight: float) -> Cascade:
        """An agent alone; or, if it needs something to read, after the agent that suits it best."""
        if agent in self._drafters:
            return Cascade((agent,))
        return self.best((Cascade((draft, agent)) for draft in self._drafters), weight)

    def best_single(self, weight: float) -> Cascade:
        return self.best((self.single(agent, weight) for agent in self._drafters + self._readers), weight)

    def majority_vote(self, weight: float) -> Cascade:
        """The best vote among the top 3 or 5 agents or samples, where the top may be taken at any weight."""
        return self.best(self._votes, weight)

    @cached_property
    def _votes(self) -> list[Cascade]:
        def ranked(agents: Iterable[int], weight: float) -> list[int]:
            return sorted(agents, key=lambda agent: -self.utility(self.single(agent, weight), weight))

        panels = []
        for weight in (0, 0.01, 0.03, 0.1, 0.3, 1):
            top = ranked(self._drafters, weight)
            samples = [agent for agent in top for _ in range(min(self.pool.calls[agent], 5))]
            panels += [ranked(panel[: min(size, self.pool.steps)], 0) for panel in (top, samples) for size in (3, 5)]
        largest = max(map(len, panels))
        return [Cascade(tuple(panel), vote=True) for panel in panels if len(panel) >= min(3, largest)]

    def cascades(self, weights: Sequence[float]) -> list[Cascade]:
        found = search_cascades(self.replay, self.tasks, weights, self.available, self.price)
        if self.budget < np.inf:
            # A budget cuts a cascade short, which the exact search cannot see; then the last answer may be the worst.
            starts = [*found, *map(self.best_single, weights), *self._votes]
            starts += [replace(cascade, vote=True) for cascade in found]
            return [self._climb(self.best(starts, weight), weight) for weight in weights]
        if not self._readers:
            return found
        # What a reader says depends on its draft, so cascades with readers are found by climbing from several starts.
        starts = [*found, *(Cascade((a, r)) for a in self._drafters for r in self._readers)]
        return [
            self.best(
                [self._climb(self.best(starts, weight), weight), self._climb(self._checked(weight), weight)], weight
            )
            for weight in weights
        ]

    def threshold_cascades(self, weights: Sequence[float], hints: Iterable[Cascade] = ()) -> list[Cascade]:
        """Cascades that stop at a threshold on the belief. The orders of `hints` are tried too."""
        return search_thresholds(self.replay, self._start, weights, (cascade.order for cascade in hints))

    def _checked(self, weight: float) -> Cascade:
        """The best of: a draft, a reader, and the most accurate agent if those two differ."""
        last = self.best((self.single(agent, 0) for agent in self._drafters), 0).order[0]
        return self.best((Cascade((a, r, last), 2) for a in self._drafters for r in self._readers), weight)

    def _climb(self, cascade: Cascade, weight: float) -> Cascade:
        while (better := self.best([cascade, *self._neighbours(cascade)], weight)) != cascade:
            cascade = better
        return cascade

    def _neighbours(self, cascade: Cascade) -> Iterator[Cascade]:
        """One agent added, replaced or removed."""
        order = cascade.order
        for at in range(len(order) + 1):
            for put in [(), *((agent,) for agent in self._drafters + self._readers)]:
                for changed in (order[:at] + put + order[at:], order[:at] + put + order[at + 1 :]):
                    unsearched = self.budget < np.inf or set(changed) & set(self._readers)
                    if 1 < len(changed) <= 4 and changed[0] in self._drafters and unsearched:
                        for agree in (None, 2, 3)[: len(changed) - 1]:
                            yield Cascade(changed, agree, cascade.vote)
