"""`Puppeteer-v0`: any workflow as a Gymnasium environment."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from puppeteer.rollout.gym.making import Source, open_source
from puppeteer.rollout.gym.spaces import spaces_of
from puppeteer.rollout.gym.steppers import Options
from puppeteer.rollout.replay import Replay

_ONLY = np.zeros(1, np.intp)


class PuppeteerEnv(gymnasium.Env[np.ndarray, np.int64]):
    """An episode is one task, and a step is one decision with the calls that follow it.

    An observation is the context, then each row feature for all actions; `layout` names them and the actions. An
    episode is `terminated` when its workflow stops. A masked action terminates it too, with no answer and no further
    cost, and sets `info["illegal"]`. If a live call gets no reply, it is `truncated`, with `info["outage"]`.

    `reset(options=...)` can fix the `task_id`, `cost_weight`, `budget` (in the prices' unit) and `unavailable` agents.

    Args:
        env: A folder with env.yaml, or the name of a shipped environment.
        split: Where tasks are drawn from: train, validation or test.
        cost_weight: Without one, each episode draws its own from the range that routers train on.
        decline: Whether a pool's episode may stop with no answer at any time.
        cut_offs: Whether a pool's calls with a cut-off are legal. The actions are the same either way.
        settings: Those of `open_source`.
    """

    def __init__(
        self,
        env: str | Path | Replay | Source = "demo",
        split: str = "train",
        cost_weight: float | None = None,
        decline: bool = False,
        cut_offs: bool = True,
        **settings: Any,
    ) -> None:
        self.source = open_source(env, **settings)
        self.layout = self.source.collector.workflow.layout
        self.observation_space, self.action_space = spaces_of(self.layout)
        self._stepper = self.source.stepper(split, 1)
        self._options = Options(None, cost_weight, decline=decline, cut_offs=cut_offs)
        self._mask, self._over = np.zeros(len(self.layout.actions), bool), True

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        given = {name: value for name, value in (options or {}).items() if value is not None}
        (facts,) = self._stepper.reset(
            _ONLY, self.np_random, replace(self._options, **given) if given else self._options
        )
        self._over = False
        return self._look(facts, False)

    def step(self, action: np.int64 | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset()")
        transition = self._stepper.step(np.array([action]).reshape(1))
        reward, cost, score, terminated, truncated, illegal = (array.item() for array in transition)
        self._over = terminated or truncated
        facts = {"cost": float(cost)} | ({"outage": True} if truncated else {})
        obs, info = self._look(facts | ({"score": float(score), "illegal": illegal} if terminated else {}), terminated)
        return obs, float(reward), terminated, truncated, info

    def action_masks(self) -> np.ndarray:
        """Which actions are legal now. Before the first reset, none is."""
        return self._mask.copy()

    def close(self) -> None:
        self.source.close()

    def _look(self, facts: dict[str, Any], over: bool) -> tuple[np.ndarray, dict[str, Any]]:
        obs = self._stepper.observe()
        self._mask = obs.mask[0]
        return obs.flat()[0], {"action_mask": self.action_masks(), **facts, **self._stepper.info(0, over)}
