"""`Puppeteer-v0`: a recorded pool as a Gymnasium environment. It deals episodes from the batched replay."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.conditions import Conditions
from puppeteer.rollout.gym.spaces import spaces_of
from puppeteer.rollout.gym.task_sampler import Deck
from puppeteer.rollout.prepare import fit_replay, pool_of
from puppeteer.rollout.replay import Episodes, Replay
from puppeteer.rollout.reward import Reward
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pool.features import layout

_DECK = 64


class PoolEnv(gymnasium.Env[np.ndarray, np.int64]):
    """An episode is one task. `layout` names the actions, and the parts of an observation.

    An observation is the context, then each row feature for all actions. Every episode ends as `terminated`, by a stop
    action: at the step limit or the end of the budget, only those are legal. A masked action ends the episode too,
    with no answer and no further cost, and sets `info["illegal"]`.

    `reset(options=...)` can fix the `task_id`, `cost_weight`, `budget` (in the prices' unit) and `unavailable` agents.
    Unless it is fixed here or there, each episode draws its cost weight from the range that routers train on.
    """

    def __init__(
        self,
        env: str | Path | Replay = "demo",
        split: str = "train",
        cost_weight: float | None = None,
        reward: Reward | dict[str, Any] | None = None,
    ) -> None:
        self.replay = env if isinstance(env, Replay) else _shared_replay(env)
        self.pool, self.cost_weight = self.replay.pool, cost_weight
        self.reward = reward if isinstance(reward, Reward) else Reward.checked(reward or {}, "reward")
        self.tasks = self.replay.tasks(split)
        if not len(self.tasks):
            raise PuppeteerError(f'there are no tasks in the split "{split}"; choose train, validation or test')
        self.layout = layout(self.pool)
        self.observation_space, self.action_space = spaces_of(self.layout)
        self._conditions = Conditions()
        self._task_ids, self._answers = self.replay.recorded.tasks["task_id"], self.replay.recorded.steps["answer"]
        self._left = 0  # episodes in the deck, and so the place of the one that was dealt last
        self._over = True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        if seed is not None or options or not self._left:
            episodes = self._drawn(1 if options else _DECK, **(options or {}))
            self._deck, self._left = Deck(self.replay, self.reward, episodes, np.zeros(len(episodes))), len(episodes)
        self._left -= 1
        self._now, self._over = self._deck, False
        episodes, own = self._deck.episodes, self._left
        return self._now.observations[own].copy(), {
            "action_mask": self.action_masks(),
            "task_id": self._task_ids[int(episodes.task[own])],
            "cost_weight": float(episodes.weight[own]),
        }

    def _drawn(
        self,
        count: int,
        /,
        task_id: str | None = None,
        cost_weight: float | None = None,
        budget: float | None = None,
        unavailable: tuple[str, ...] = (),
    ) -> Episodes:
        tasks = self.tasks[self.np_random.integers(len(self.tasks), size=count)]
        if task_id is not None:
            if (task := self._task_ids.index_of(task_id)) is None:
                raise PuppeteerError(f'there is no task with the id "{task_id}"')
            tasks[:] = task
        weight = self.cost_weight if cost_weight is None else cost_weight
        if weight is not None and not 0 <= weight < np.inf:
            raise PuppeteerError(f"the cost weight must be a number, 0 or more, not {weight}")
        return self.replay.start(
            tasks,
            self._conditions.weights(count, self.np_random) if weight is None else weight,
            np.inf if budget is None else budget / self.pool.cost_unit,
            self.pool.without(unavailable),
        )

    def step(self, action: np.int64 | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset()")
        replay, now, own, chosen = self.replay, self._now, self._left, np.array([action]).reshape(1)
        illegal = not (0 <= action < now.masks.shape[1] and now.masks[own, action])
        if not illegal and action < len(self.pool.agents):
            now = self._now = now.after(chosen.item())
            info = {"action_mask": self.action_masks(), "cost": float(now.costs[own]) * self.pool.cost_unit}
            return now.observations[own].copy(), float(now.rewards[own]), False, False, info
        self._over = True
        row = -1 if illegal else int(replay.returned(now.episodes, np.array([own]), chosen)[0])
        info = {
            "action_mask": self.action_masks(),
            "answer": self._answers[row] if row >= 0 else None,
            "score": float(replay.score[row]),
            "illegal": illegal,
        }
        return now.observations[own].copy(), float(self.reward.of_stop(replay.score[row])), True, False, info

    def action_masks(self) -> np.ndarray:
        """Before the first reset, nothing is legal."""
        return self._now.masks[self._left].copy() if hasattr(self, "_now") else np.zeros(len(self.pool.actions), bool)


def _shared_replay(env: str | Path) -> Replay:
    """Copies of an environment share one replay, for as long as its files do not change."""
    folder = load_environment(env).folder
    files = sorted([*folder.glob("*"), *folder.glob("prompts/*")])
    return _fitted(folder, tuple((file.stat().st_mtime_ns, file.stat().st_size) for file in files))


@lru_cache(maxsize=2)
def _fitted(folder: Path, _stamp: object) -> Replay:
    env = load_environment(folder)
    recorded = read_recorded(env)
    return fit_replay(pool_of(env, recorded), recorded)
