"""Each baseline at its best for each cost weight, on tasks that must not be the ones it is then measured on."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace
from functools import cached_property, lru_cache, partial

import numpy as np

from puppeteer.evaluation.baselines.beam_search import THRESHOLDS, search_orders
from puppeteer.evaluation.baselines.cascade_search import search_cascades
from puppeteer.rollout.play import play
from puppeteer.rollout.replay import Replay
from puppeteer.router.workflows.pool.cascade import Cascade

_EPISODES = 600
_REPEATS = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # of one call


class Tuner:
    """Tunes on `tasks`, which must be covered, with the agents that are `available` at relative prices `price`."""

    def __init__(
        self,
        replay: Replay,
        tasks: np.ndarray,
        available: bool | np.ndarray = True,
        price: float | np.ndarray = 1.0,
        budget: float = np.inf,
        cut_offs: bool = True,
        episodes: int = _EPISODES,
    ) -> None:
        self.replay, self.tasks, self.pool, self.budget = replay, tasks, replay.pool, budget
        self.available, self.price = (np.full(len(self.pool.agents), value) for value in (available, price))
        self._drafters = np.flatnonzero(self.available & ~self.pool.readers).tolist()
        self._readers = [agent for agent in self.pool.revisers if self.available[agent]]
        self._checkers = [agent for agent in self.pool.checkers if self.available[agent]]
        # Where an agent has several samples, a few tasks are met several times, each in another order.
        repeats = max(min(episodes // len(tasks), max(self.pool.calls[agent] for agent in self.pool.answerers)), 1)
        self._start = replay.start(np.tile(tasks, repeats), 1.0, budget, self.available, self.price, cut_offs=cut_offs)
        if repeats > 1:
            replay.shuffle_samples(self._start, np.random.default_rng(0))
        self._without_belief = copy(replay)
        self._without_belief.estimates = replace(replay.estimates, belief=np.zeros(0))
        self._means: dict[Cascade, tuple[float, float]] = {}

    def utility(self, cascade: Cascade, weight: float) -> float:
        if cascade not in self._means:
            replay = self._without_belief if cascade.threshold is None else self.replay
            outcomes = play(replay, partial(cascade.act, self.pool, replay.estimates), self._start)
            self._means[cascade] = outcomes.means()
        score, cost = self._means[cascade]
        return score - weight * cost

    def best(self, cascades: Iterable[Cascade], weight: float) -> Cascade:
        return max(cascades, key=lambda cascade: self.utility(cascade, weight))

    def single(self, agent: int, weight: float) -> Cascade:
        """An agent alone; or, if it needs something to read, after the agent that suits it best."""
        if agent in self._drafters:
            return Cascade((agent,))
        return self.best((Cascade((*way, agent)) for way in self._ways_to(agent)), weight)

    def _ways_to(self, reader: int) -> list[tuple[int, ...]]:
        """The shortest orders of calls that give an agent something to read."""
        inputs = next((inputs for agent, inputs, _ in self.pool.logged if agent == reader), None)
        if inputs is None:
            return [(draft,) for draft in self._drafters]
        if len(inputs) == 1 and (drafters := [agent for agent in inputs[0][0] if agent in self._drafters]):
            return [(draft,) * inputs[0][1] for draft in drafters]
        return [tuple(agents[0] for agents, count in reversed(inputs) for _ in range(count))]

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
        starts = [*found, *(Cascade((*way, r)) for r in self._readers for way in self._ways_to(r))]
        return [
            self.best(
                [self._climb(self.best(starts, weight), weight), self._climb(self._checked(weight), weight)], weight
            )
            for weight in weights
        ]

    def plans(self, weights: Sequence[float]) -> tuple[list[Cascade], list[Cascade]]:
        """For each weight, the best fixed plan and the best that stops at a threshold on the belief.

        Both have the pool's cut-offs and checkers, and may repeat a call as often as it has samples.
        """
        cascades = self.cascades(weights)
        by_belief, by_agreement = search_orders(self.replay, self._start, weights, (one.order for one in cascades))
        fixed = [self.best([*cascades, *by_agreement], weight) for weight in weights]
        if not self._checkers and max(self.pool.calls[agent] for agent in self._drafters) <= 4:
            return fixed, by_belief
        return self._climbed(fixed, weights), self._climbed(by_belief, weights)

    def _climbed(self, starts: Sequence[Cascade], weights: Sequence[float]) -> list[Cascade]:
        """From the highest weight down, each search begins where the last one ended, as plans grow longer.

        Of many weights, every other one is searched from. Each then takes the best of all that has been tried.
        """
        found: list[Cascade] = []
        for start, weight in list(zip(starts, weights, strict=True))[:: -1 if len(weights) <= 6 else -2]:
            cascade = self.best([start, *found], weight)
            while (better := self.best([cascade, *self._variants(cascade)], weight)) != cascade:
                cascade = better
            found.append(cascade)
        alike = [one for one in self._means if (one.threshold is None) == (starts[0].threshold is None)]
        return [self.best([start, *alike], weight) for start, weight in zip(starts, weights, strict=True)]

    def _variants(self, cascade: Cascade) -> Iterator[Cascade]:
        """The first call repeated more or less often, one checker added or replaced or removed, or another rule."""
        first, checkers = cascade.order[:1], cascade.checkers
        most = min(self.pool.calls[self.pool.option_agent[first[0]]], self.pool.steps) if first else 0
        at = int(np.searchsorted(_REPEATS, len(cascade.order)))
        yield from (replace(cascade, order=first * min(count, most)) for count in _REPEATS[max(at - 1, 0) : at + 3])
        for place in range(min(len(checkers) + 1, 3)):
            for put in [(), *((agent,) for agent in self._checkers if agent not in checkers)]:
                # A checker is of use only where another draft can follow.
                order = cascade.order if len(cascade.order) > 1 else first * min(4, most)
                yield replace(cascade, order=order, checkers=checkers[:place] + put + checkers[place + 1 :])
        if cascade.threshold is None:
            yield from (replace(cascade, agree=agree, vote=vote) for agree in (None, 2, 3) for vote in (False, True))
        else:
            at = int(np.searchsorted(THRESHOLDS, cascade.threshold))
            yield from (
                replace(cascade, threshold=float(THRESHOLDS[(at + move) % len(THRESHOLDS)])) for move in (-3, -1, 1, 3)
            )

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


@lru_cache(maxsize=1)
def quick_plans(replay: Replay, weights: tuple[float, ...]) -> tuple[list[Cascade], list[Cascade]]:
    """`Tuner.plans` on the training tasks, with fewer orders of their samples. Imitation and selection share them."""
    return Tuner(replay, replay.tasks("train", covered=True), episodes=_EPISODES // 2).plans(weights)
