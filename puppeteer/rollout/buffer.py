"""A round's episodes as the learner takes them.

Episodes are played in groups that share a task and its conditions, so comparing them removes the noise of the task's
difficulty. Episodes of a group that have acted alike are in the same state, which is stored once with a count. A group
is therefore a tree.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from puppeteer.router.policy.network import Observation, joined


@dataclass(frozen=True)
class Rollout:
    """Distinct decisions, and what came of each action that was taken in them."""

    observations: Observation
    probs: np.ndarray  # [decisions, actions]: of the policy that acted
    counts: np.ndarray  # [decisions, actions]: how many episodes took the action
    returns: np.ndarray  # [decisions, actions]: the mean total reward of those episodes
    parent: np.ndarray  # [decisions]: the decision before this one; a group's first decision is its own parent
    episodes: int
    score: float  # the mean over the episodes
    cost: float
    states: Any = None  # the replay's states of the decisions, in batches, where they were played in one


@dataclass
class Trajectories:
    """Decisions as they are made, for episodes that are not played as a tree from the start."""

    policy: Any  # ActionProbs
    luck: np.ndarray  # [episodes, draws]: uniform numbers, so that the order in which episodes decide changes nothing
    _made: list[tuple[Any, ...]] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._depth = np.zeros(len(self.luck), np.intp)

    def choose(self, obs: Observation, episode: np.ndarray) -> np.ndarray:
        """`episode` [decisions] is sorted. Parallel paths of one episode may decide in the same batch."""
        probs = self.policy(obs)
        depth = self._depth[episode] + np.arange(len(episode)) - episode.searchsorted(episode)
        self._depth[episode] = depth + 1
        total = probs.cumsum(1)
        action = (total <= self.luck[episode, depth % self.luck.shape[1], None] * total[:, -1:]).sum(1)
        self._made.append((obs, probs, action, episode, depth))
        return action

    def rollout(self, returns: np.ndarray, score: np.ndarray, cost: np.ndarray) -> Rollout | None:
        """Each argument is [groups, group size], with NaN for an episode that was dropped."""
        if not self._made:
            return None
        observations, *columns = zip(*self._made, strict=True)
        obs, (probs, action, episode, depth) = joined(observations), map(np.concatenate, columns)
        size, finished = returns.shape[1], ~np.isnan(returns)
        if not (kept := finished.ravel()[episode]).any():
            return None

        # Episodes share a decision if they came to it by the same actions and observe the same in it.
        digest = np.ascontiguousarray(obs.context).view(np.uint32).sum(1, dtype=np.int64) % 2**24
        node, first, parent = np.zeros(len(action), np.intp), list[np.ndarray](), []
        at, last = np.full(returns.size, -1), np.arange(returns.size) // size
        for level in range(depth[kept].max() + 1):
            rows = np.flatnonzero(kept & (depth == level))
            whose, count = episode[rows], sum(map(len, first))
            key = (last[whose] << 24) + digest[rows]
            _, index, inverse = np.unique(key, return_index=True, return_inverse=True)
            node[rows] = count + inverse
            first.append(rows[index])
            parent.append(at[whose[index]] if level else count + np.arange(len(index)))
            at[whose], last[whose] = node[rows], node[rows] * probs.shape[1] + action[rows]

        distinct = np.concatenate(first)
        counts, totals = np.zeros((2, len(distinct), probs.shape[1]))
        np.add.at(counts, (node[kept], action[kept]), 1)
        np.add.at(totals, (node[kept], action[kept]), returns.ravel()[episode[kept]])
        tree = probs[distinct], counts, totals / counts.clip(1), np.concatenate(parent)
        means = float(score[finished].mean()), float(cost[finished].mean())
        return Rollout(Observation(*(array[distinct] for array in obs)), *tree, int(finished.sum()), *means, distinct)
