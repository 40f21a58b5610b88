"""`Puppeteer-v0`: a recorded pool as a Gymnasium environment. It is the batched replay, with a batch of one."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from puppeteer.envs.spaces import spaces_of
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.conditions import Conditions
from puppeteer.rollout.prepare import fit_replay, pool_of
from puppeteer.rollout.replay import Replay
from puppeteer.rollout.reward import Reward
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.features import layout, view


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
        self._mask = np.zeros(0, bool)
        self._over = True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._episode = self.replay.start(**self._conditions_of(**(options or {})))
        self._over = False
        task = int(self._episode.task[0])
        observation = self._look()
        return observation, {
            "action_mask": self.action_masks(),
            "task_id": self.replay.recorded.tasks.item(task, "task_id"),
            "cost_weight": float(self._episode.weight[0]),
        }

    def _conditions_of(
        self,
        task_id: str | None = None,
        cost_weight: float | None = None,
        budget: float | None = None,
        unavailable: tuple[str, ...] = (),
    ) -> dict[str, Any]:
        task = self.tasks[self.np_random.integers(len(self.tasks))]
        if task_id is not None and (task := self.replay.recorded.tasks["task_id"].index_of(task_id)) is None:
            raise PuppeteerError(f'there is no task with the id "{task_id}"')
        weight = self.cost_weight if cost_weight is None else cost_weight
        if weight is not None and not 0 <= weight < np.inf:
            raise PuppeteerError(f"the cost weight must be a number, 0 or more, not {weight}")
        return {
            "tasks": np.array([task]),
            "weight": self._conditions.weights(1, self.np_random) if weight is None else weight,
            "budget": np.inf if budget is None else budget / self.pool.cost_unit,
            "available": self.pool.without(unavailable),
        }

    def step(self, action: np.int64 | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset()")
        replay, episode, chosen = self.replay, self._episode, np.array([action]).reshape(1)
        illegal = not (0 <= action < len(self._mask) and self._mask[action])
        if not illegal and action < len(self.pool.agents):
            cost = replay.call(episode, chosen, self._offered[0, chosen])
            reward = self.reward.of_call(episode.weight, cost, episode.step)
            observation = self._look()
            info = {"action_mask": self.action_masks(), "cost": float(cost[0]) * self.pool.cost_unit}
            return observation, float(reward[0]), False, False, info
        self._over = True
        row = -1 if illegal else int(replay.returned(episode, np.zeros(1, int), chosen)[0])
        answer = replay.recorded.steps.item(row, "answer") if row >= 0 else None
        info = {
            "action_mask": self.action_masks(),
            "answer": answer,
            "score": float(replay.score[row]),
            "illegal": illegal,
        }
        return self._observation.copy(), float(self.reward.of_stop(replay.score[row])), True, False, info

    def action_masks(self) -> np.ndarray:
        return self._mask.copy()

    def _look(self) -> np.ndarray:
        seen = view(self.pool, self.replay.estimates, self._episode)
        self._offered = self.replay.next_rows(self._episode)
        self._mask = self.replay.recorded_only(seen.mask, self._offered)[0]
        self._observation = seen.flat()[0]
        return self._observation.copy()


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
