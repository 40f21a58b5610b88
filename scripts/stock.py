"""Stock MaskablePPO on a replay, for the benchmarks to compare with."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from sb3_contrib import MaskablePPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv

from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.gym.spaces import spaces_of
from puppeteer.rollout.play import Policy
from puppeteer.rollout.replay import ReplayState, Replay
from puppeteer.rollout.reward import Reward
from puppeteer.router.workflows.pool.features import layout, view

if TYPE_CHECKING:
    from puppeteer.estimators.encoders.transformer import Transformer


class BatchedEnv(VecEnv):
    """Copies of `Puppeteer-v0` stepped as one batch: the most that a faster environment can do for stock PPO."""

    def __init__(self, replay: Replay, copies: int, seed: int = 0) -> None:
        self.replay, self.rng, self.tasks = replay, np.random.default_rng(seed), replay.tasks("train")
        super().__init__(copies, *spaces_of(layout(replay.pool)))

    def reset(self) -> np.ndarray:
        self.episodes = self._fresh(self.num_envs)
        return self._look()

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        replay, action, rewards = self.replay, self.actions, np.zeros(self.num_envs, np.float32)
        over = action >= len(replay.pool.agents)
        stops, calls = np.flatnonzero(over), np.flatnonzero(~over)
        rewards[stops] = Reward().of_stop(replay.score[replay.returned(self.episodes, stops, action[stops])])
        going = self.episodes.take(calls)
        cost = replay.call(going, action[calls], self.offered[calls, action[calls]])
        rewards[calls] = Reward().of_call(going.weight, cost, going.step)
        for places, part in ((calls, going), (stops, self._fresh(len(stops)))):
            for name, array in vars(self.episodes).items():
                array[places] = getattr(part, name)
        return self._look(), rewards, over, [{} for _ in over]

    def _fresh(self, count: int) -> ReplayState:
        return self.replay.start(self.rng.choice(self.tasks, count), ConditionRanges().weights(count, self.rng))

    def _look(self) -> np.ndarray:
        seen = view(self.replay.pool, self.replay.estimates, self.episodes)
        self.offered = self.replay.next_rows(self.episodes)
        self.mask = self.replay.recorded_only(seen.mask, self.offered)
        return seen.flat()

    # What MaskablePPO asks of a vector environment: its masks, and nothing else.
    def env_method(self, *_: Any, **__: Any) -> list[Any]:
        return list(self.mask)

    def get_attr(self, *_: Any, **__: Any) -> list[Any]:
        return [None] * self.num_envs

    def env_is_wrapped(self, *_: Any, **__: Any) -> list[bool]:
        return [False] * self.num_envs

    def set_attr(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError

    def close(self) -> None:
        pass


class TranscriptEnv(BatchedEnv):
    """An observation ends with the places in `texts` of the task and of the last k replies; -1 where there is none."""

    def __init__(self, replay: Replay, copies: int) -> None:
        super().__init__(replay, copies)
        self.texts = [*replay.recorded.steps["text"], *replay.recorded.tasks["question"]]
        self.observation_space = Box(-np.inf, np.inf, self.reset().shape[1:])

    def _look(self) -> np.ndarray:
        episodes = self.episodes
        back = episodes.step[:, None] - np.arange(1, self.replay.pool.last_k + 1)
        replies = np.where(back >= 0, np.take_along_axis(episodes.row, back.clip(0), 1), -1)
        task = len(self.replay.recorded.steps) + episodes.task
        return np.column_stack([super()._look(), task, replies]).astype(np.float32)


class TranscriptExtractor(BaseFeaturesExtractor):
    """Runs the encoder on each observation's texts. They are tokenised beforehand, and batched as Puppeteer's are."""

    def __init__(self, space: Box, transformer: "Transformer", tokens: list[list[int]], slots: int) -> None:
        super().__init__(space, space.shape[0] + slots * (transformer.width - 1))
        self.transformer, self.tokens, self.slots = transformer, tokens, slots
        self.pooled = transformer.pooled  # so that the optimiser finds any LoRA weights

    def forward(self, observations: torch.Tensor) -> torch.Tensor:
        places = observations[:, -self.slots :].long().flatten().cpu().numpy()
        held = np.flatnonzero(places >= 0)
        order, parts = zip(*self.transformer.batches([self.tokens[place] for place in places[held]]), strict=True)
        vectors = observations.new_zeros(len(places), self.transformer.width)
        vectors[self.transformer.tensor(held[np.concatenate(order)])] = torch.cat(parts)
        return torch.cat([observations[:, : -self.slots], vectors.view(len(observations), -1)], 1)


def greedy(model: MaskablePPO, replay: Replay) -> Policy:
    def act(episodes: ReplayState, mask: np.ndarray) -> np.ndarray:
        observations = view(replay.pool, replay.estimates, episodes).flat()
        return model.predict(observations, deterministic=True, action_masks=mask)[0]

    return act
