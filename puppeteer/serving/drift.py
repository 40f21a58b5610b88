"""Noticing, without labels, that traffic has stopped behaving as the router expects.

Each signal at each cost weight has a two-sided CUSUM: the sum of its deviations beyond a slack, which never goes
below 0. Noise wears it down, and a lasting shift builds it up to the alarm.
"""

import logging
import math
from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from puppeteer.rollout.prices import Repriced
from puppeteer.router import Episode
from puppeteer.router.expectations import OUTLIER, Signal, Spread, agent_signals, belief_in, spread_of
from puppeteer.router.workflows.protocol import Conditions

log = logging.getLogger(__name__)

# In standard deviations. The slack grows by two standard errors of the expected mean. A shift of half a deviation is
# then found in about 130 requests, and normal noise raises a false alarm about once in three million.
SLACK, ALARM = 0.2, 30.0
FIRST_REQUESTS = 500  # that stand in for training where it gives no expectation
MOST_WATCHED = 64  # sets of conditions


@dataclass
class _Cusum:
    usual: Spread
    margin: float = 0.0  # how far the expectation itself may be off, in the signal's unit
    above: float = 0.0
    below: float = 0.0
    alarmed: bool = False

    def add(self, value: float) -> None:
        mean, deviation, clipped_mean, episodes = self.usual
        value = min(max(value, mean - OUTLIER * deviation), mean + OUTLIER * deviation)
        shift, slack = (value - clipped_mean) / deviation, SLACK + 2 / math.sqrt(episodes) + self.margin / deviation
        # With a ceiling, an alarm ends soon after its cause does, however long that lasted.
        self.above = min(max(self.above + shift - slack, 0), 2 * ALARM)
        self.below = min(max(self.below - shift - slack, 0), 2 * ALARM)
        self.alarmed = max(self.above, self.below) > (ALARM / 6 if self.alarmed else ALARM)


@dataclass
class _Watch:
    """The signals under one set of conditions."""

    sums: dict[Signal, _Cusum]
    first: dict[Signal, list[float]] = field(default_factory=dict)  # of the signals that have no expectation yet
    episodes: int = 0

    def learn(self, signal: Signal, value: float) -> None:
        self.first.setdefault(signal, []).append(value)
        if len(self.first[signal]) >= FIRST_REQUESTS:
            self.sums[signal] = _Cusum(spread_of(np.array(self.first.pop(signal))))


class Drift:
    """For one router at one set of prices. Only its ordinary episodes are compared: those that nothing held back."""

    def __init__(self, repriced: Repriced) -> None:
        self._router, self._repriced = repriced.router, bool(repriced.factors)
        self.compared: dict[Signal, float] = defaultdict(float)  # episodes
        self.observed: dict[Signal, float] = defaultdict(float)  # sums over those
        self.expected: dict[Signal, float] = defaultdict(float)
        self._watched: dict[object, _Watch] = {}  # by conditions

    @property
    def alarms(self) -> set[Signal]:
        return {signal for watch in self._watched.values() for signal, one in watch.sums.items() if one.alarmed}

    def add(self, episode: Episode) -> None:
        held = episode.conditions
        if episode.router != self._router.fingerprint or episode.unlike or held.unavailable or not episode.steps:
            return
        key = held.cost_weight, held.budget, held.deadline, held.decline, str(held.cut_offs)
        if key not in self._watched:
            if len(self._watched) >= MOST_WATCHED:  # the conditions that were least used make room
                del self._watched[min(self._watched, key=lambda known: self._watched[known].episodes)]
            self._watched[key] = _Watch(self._from_training(held))
        watch = self._watched[key]
        watch.episodes += 1
        for signal, value in self._signals(episode).items():
            if not (cusum := watch.sums.get(signal)):
                watch.learn(signal, value)
                continue
            self.compared[signal] += 1
            self.observed[signal] += value
            self.expected[signal] += cusum.usual.mean
            before = cusum.alarmed
            cusum.add(value)
            if cusum.alarmed != before:
                _log_change(signal, cusum, held.cost_weight)

    def _signals(self, episode: Episode) -> dict[Signal, float]:
        signals = {("cost", ""): episode.cost, ("calls", ""): float(len(episode.steps))}
        if episode.workflow.kind == "pool":
            signals["belief", ""] = float(belief_in(self._router.layout, episode.observations[-1])[0])
            signals |= agent_signals([(step.agent, len(step.written), step.answer) for step in episode.uncut_steps])
        return signals

    def _from_training(self, held: Conditions) -> dict[Signal, _Cusum]:
        rows = self._router.expected_with_cut_offs if held.cut_offs else self._router.expected
        as_trained = held.budget is held.deadline is None and isinstance(held.cut_offs, bool) and held.paths == 1
        if not (rows and as_trained) or held.decline or self._repriced:
            return {}
        weights = sorted({row[0] for row in rows})
        place = float(np.interp(math.log(held.cost_weight + 1e-9), np.log(np.add(weights, 1e-9)), range(len(weights))))
        place = round(place, 6)
        low, high = (
            {row[1:3]: np.array(row[3:]) for row in rows if row[0] == weights[at]}
            for at in (math.floor(place), math.ceil(place))
        )
        part, sums = place % 1, {}
        for signal in low.keys() & high.keys():
            change = high[signal] - low[signal]
            # A policy need not change smoothly between two measured weights.
            margin = max(part, 1 - part) * abs(float(change[0])) if part else 0.0
            sums[signal] = _Cusum(Spread(*(low[signal] + part * change).tolist()), margin)
        return sums


def _log_change(signal: Signal, cusum: _Cusum, weight: float) -> None:
    name = f'the signal "{signal[0]}"' + (signal[1] and f" of {signal[1]}")
    if not cusum.alarmed:
        log.info("At cost_weight %g, %s is as expected again", weight, name)
        return
    side = "above" if cusum.above > cusum.below else "below"
    advice = "The questions or a model may have changed; explore, and train again"
    log.warning(
        "Drift: at cost_weight %g, %s has moved %s the expected %.3g. %s", weight, name, side, cusum.usual.mean, advice
    )
