"""Many copies of `Puppeteer-v0` as one Stable-Baselines3 vector environment, stepped as a batch."""

from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices

from puppeteer.rollout.gym.making import Source, open_source
from puppeteer.rollout.gym.spaces import spaces_of
from puppeteer.rollout.gym.steppers import Options
from puppeteer.rollout.replay import Replay
from puppeteer.router.errors import PuppeteerError


class PuppeteerVecEnv(VecEnv):
    """An episode that ends is replaced at once. Its last info has its `score`, and its whole `cost`."""

    render_mode = None

    def __init__(self, source: Source, n_envs: int, split: str, options: Options, seed: int | None = None) -> None:
        self.source, self.layout = source, source.collector.workflow.layout
        self._stepper, self._fixed, self._rng = source.stepper(split, n_envs), options, np.random.default_rng(seed)
        self._spent = np.zeros(n_envs)
        super().__init__(n_envs, *spaces_of(self.layout))

    def reset(self) -> np.ndarray:
        if self._seeds[0] is not None:
            self._rng = np.random.default_rng(self._seeds[0])
        self._reset_seeds()
        self.reset_infos, self._spent[:] = self._stepper.reset(np.arange(self.num_envs), self._rng, self._fixed), 0
        return self._stepper.observe().flat()

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = np.asarray(actions, np.intp).reshape(self.num_envs)

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        last = self._stepper.observe().flat()
        step = self._stepper.step(self._actions)
        done, infos = step.terminated | step.truncated, [dict[str, Any]() for _ in range(self.num_envs)]
        self._spent += step.cost
        if len(over := np.flatnonzero(done)):
            ends = (array[over].tolist() for array in (step.score, self._spent, step.illegal, step.truncated))
            for slot, score, cost, illegal, truncated in zip(over.tolist(), *ends, strict=True):
                infos[slot] = {
                    "score": score,
                    "cost": cost,
                    "illegal": illegal,
                    "TimeLimit.truncated": truncated,
                    "terminal_observation": last[slot],
                }
            for slot, info in zip(over.tolist(), self._stepper.reset(over, self._rng, self._fixed), strict=True):
                self.reset_infos[slot] = info
            self._spent[over] = 0
        return self._stepper.observe().flat(), step.reward.astype(np.float32), done, infos

    def action_masks(self) -> np.ndarray:
        """[copies, actions]: what is legal now."""
        return self._stepper.observe().mask.copy()

    def env_method(self, method_name: str, *_: Any, indices: VecEnvIndices = None, **__: Any) -> list[Any]:
        if method_name != "action_masks":
            raise AttributeError(f"the copies of a batch have no method {method_name}")
        return list(self.action_masks()[list(self._get_indices(indices))])

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        setattr(self, attr_name, value)

    def env_is_wrapped(self, wrapper_class: Any, indices: VecEnvIndices = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def close(self) -> None:
        self.source.close()


def make_vec_env(
    env: str | Path | Replay | Source = "demo",
    n_envs: int = 512,
    split: str = "train",
    cost_weight: float | None = None,
    seed: int | None = None,
    decline: bool = False,
    varied: bool = False,
    cut_offs: bool = True,
    **settings: Any,
) -> PuppeteerVecEnv:
    """Make an SB3 vector environment with action masks, whose copies are stepped as one batch.

    Args:
        env: A folder with env.yaml, or the name of a shipped environment.
        n_envs: The number of copies.
        split: Where tasks are drawn from: train, validation or test.
        cost_weight: Without one, each episode draws its own from the range that routers train on.
        seed: Of those draws.
        decline: Whether a pool's episode may stop with no answer at any time.
        varied: Whether to draw budgets, prices and unavailable agents too, as `puppeteer train` does.
        cut_offs: Whether a pool's calls with a cut-off are legal.
        settings: `reward`, and for a pipeline `pilot`, `max_spend` and `callables`, as in `Puppeteer-v0`.
    """
    if not isinstance(n_envs, int) or n_envs < 1:
        raise PuppeteerError(f"n_envs must be a whole number, 1 or more, not {n_envs!r}")
    options = Options(None, cost_weight, decline=decline, varied=varied, cut_offs=cut_offs)
    return PuppeteerVecEnv(open_source(env, **settings), n_envs, split, options, seed)
