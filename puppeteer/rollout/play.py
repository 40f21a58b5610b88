"""Playing a policy through a replay. The learned policy and every baseline are measured by this one loop."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import Any, Self

import numpy as np

from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.router import Router
from puppeteer.router.workflows.pool.masks import legal
from puppeteer.router.workflows.pool.paths import branch, winner
from puppeteer.router.workflows.pool.workflow import PoolWorkflow
from puppeteer.router.workflows.protocol import Choose

# From a batch of episodes and what is legal in them, to one action each.
Policy = Callable[[ReplayState, np.ndarray], np.ndarray]

_CHUNK = 2048  # episodes stepped at once


@dataclass(frozen=True)
class Outcomes:
    rows: np.ndarray  # [episodes, paths, calls]: the recorded steps that were paid for, then -1
    returned: np.ndarray  # [episodes]: the step whose answer was returned, or -1
    score: np.ndarray  # [episodes]
    cost: np.ndarray  # [episodes], in cost units
    caps: np.ndarray | None = None  # shaped as `rows`: the cut-off of each call in a pool, or 0
    seconds: np.ndarray | None = None  # [episodes]; NaN where a call was not timed

    def utility(self, weight: float) -> float:
        return float(100 * (self.score.mean() - weight * self.cost.mean()))

    def only(self, kept: np.ndarray, width: int) -> Self:
        """The episodes where `kept` is true, with room for `width` steps."""
        if kept.all() and width == self.rows.shape[2]:
            return self

        def padded(calls: np.ndarray, blank: int) -> np.ndarray:
            return np.pad(calls[kept], ((0, 0), (0, 0), (0, width - calls.shape[2])), constant_values=blank)

        caps = None if self.caps is None else padded(self.caps, 0)
        seconds = None if self.seconds is None else self.seconds[kept]
        return type(self)(padded(self.rows, -1), self.returned[kept], self.score[kept], self.cost[kept], caps, seconds)

    def means(self) -> tuple[float, float]:
        return float(self.score.mean()), float(self.cost.mean())

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        return cls(*map(np.concatenate, zip(*(vars(part).values() for part in parts), strict=True)))


def play(replay: Replay, policy: Policy, start: ReplayState, paths: int = 1) -> Outcomes:
    """Parallel paths share a budget equally, and every call on every path is charged."""
    calls = np.full((2, len(start), paths, replay.pool.max_calls), -1, np.int32)
    returned, cost = np.full((len(start), paths), -1), np.zeros((len(start), paths))
    for first in range(0, len(start), _CHUNK):
        chunk = np.arange(first, min(first + _CHUNK, len(start)))
        calls[:, chunk], returned[chunk], cost[chunk] = _play_paths(replay, policy, start.take(chunk), paths)
    chosen = returned[np.arange(len(start)), winner(replay.pool, replay.signature[returned])]
    caps = np.array([*(option.max_tokens or 0 for option in replay.pool.options), 0], np.int32)
    seconds = replay.seconds_of(*calls).sum(2).max(1)
    return Outcomes(calls[0], chosen, replay.score[chosen], cost.sum(1), caps[calls[1]], seconds)


def play_policy(
    replay: Replay, workflow: PoolWorkflow, choose: Choose | None, tasks: np.ndarray, weight: float, **conditions: Any
) -> Outcomes:
    """A router's own episodes: those of `choose`, or else of the workflow's fixed policy."""
    return play(replay, partial(workflow.act, choose), replay.start(tasks, weight, **conditions), workflow.pool.paths)


def with_curve(router: Router, measured: Mapping[float, tuple[float, float] | None], name: str = "curve") -> Router:
    """`measured` has the mean score, and the mean cost in cost units, at each weight."""
    unit = router.workflow.cost_unit
    return router.changed(**{name: tuple((weight, one[0], one[1] * unit) for weight, one in measured.items() if one)})


def _play_paths(replay: Replay, policy: Policy, start: ReplayState, paths: int) -> tuple[np.ndarray, ...]:
    def offer(episodes: ReplayState) -> tuple[np.ndarray, np.ndarray]:
        offered = replay.next_rows(episodes)
        return offered, replay.recorded_only(legal(replay.pool, episodes), offered)

    def act(episodes: ReplayState, mask: np.ndarray) -> np.ndarray:
        action = policy(episodes, mask)
        if not mask[np.arange(len(action)), action].all():
            raise RuntimeError("a policy took a masked action")
        return action

    start.budget /= paths
    offered, mask = offer(start)
    action = branch(replay.pool, mask, paths, lambda _, mask: act(start, mask)).ravel()
    running = np.arange(len(action))
    episodes, offered = start.take(running // paths), offered[running // paths]
    made = np.full((2, len(running), replay.pool.max_calls), -1, np.int32)  # the row and the option of each call
    returned, cost = np.full(len(running), -1), np.zeros(len(running))
    for number in count():
        calls = action < len(replay.pool.options)
        stops, calling = np.flatnonzero(~calls), np.flatnonzero(calls)
        returned[running[stops]] = replay.returned(episodes, stops, action[stops])
        if not len(calling):
            break
        running, episodes, option = running[calling], episodes.take(calling), action[calling]
        made[:, running, number] = offered[calling, option], option
        cost[running] += replay.call(episodes, option, offered[calling, option])
        offered, mask = offer(episodes)
        action = act(episodes, mask)
    return made.reshape(2, len(start), paths, -1), returned.reshape(-1, paths), cost.reshape(-1, paths)
