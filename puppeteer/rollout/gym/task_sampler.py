"""Episodes that are dealt one at a time and stepped together, since a batch takes hardly longer than one episode.

The first to make some series of calls makes it for the whole deck. A policy keeps to a few series, so the others
mostly find their steps worked out.
"""

from dataclasses import dataclass, field

import numpy as np

from puppeteer.rollout.replay import Episodes, Replay
from puppeteer.rollout.reward import Reward
from puppeteer.router.workflows.pool.features import view


@dataclass
class Deck:
    """Every episode after the same calls. One for which a call was masked is never dealt from here."""

    replay: Replay
    reward: Reward
    episodes: Episodes
    costs: np.ndarray  # [episodes]: of the last call, in cost units
    _after: dict[int, "Deck"] = field(default_factory=dict)

    def __post_init__(self) -> None:
        replay, episodes = self.replay, self.episodes
        seen = view(replay.pool, replay.estimates, episodes)
        self._offered = replay.next_rows(episodes)
        self.observations, self.masks = seen.flat(), replay.recorded_only(seen.mask, self._offered)
        self.rewards = self.reward.of_call(episodes.weight, self.costs, episodes.step)

    def after(self, agent: int) -> "Deck":
        if agent not in self._after:
            episodes = self.episodes.take(np.arange(len(self.episodes)))
            costs = self.replay.call(episodes, np.full(len(episodes), agent), self._offered[:, agent])
            self._after[agent] = Deck(self.replay, self.reward, episodes, costs)
        return self._after[agent]
