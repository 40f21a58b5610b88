"""Stock MaskablePPO on a replay, for the benchmarks to compare with."""

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from sb3_contrib import MaskablePPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnvWrapper

from puppeteer.rollout.gym.vec_env import make_vec_env
from puppeteer.rollout.replay import Replay
from puppeteer.router.workflows.protocol import Choose

if TYPE_CHECKING:
    from puppeteer.estimators.encoders.transformer import Transformer


class TranscriptEnv(VecEnvWrapper):
    """An observation ends with the places in `texts` of the task and of the last k replies; -1 where there is none."""

    def __init__(self, replay: Replay, copies: int) -> None:
        self.replay, self.batch = replay, make_vec_env(replay, copies)
        self.texts = [*replay.recorded.steps["text"], *replay.recorded.tasks["question"]]
        super().__init__(self.batch, Box(-np.inf, np.inf, self.reset().shape[1:]))

    def reset(self) -> np.ndarray:
        return self._with_places(self.batch.reset())

    def step_wait(self) -> tuple[np.ndarray, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, *rest = self.batch.step_wait()
        return self._with_places(observations), *rest  # type: ignore[return-value]

    def _with_places(self, observations: np.ndarray) -> np.ndarray:
        episodes = self.batch._stepper.state  # type: ignore[attr-defined]
        back = episodes.step[:, None] - np.arange(1, self.replay.pool.last_k + 1)
        replies = np.where(back >= 0, np.take_along_axis(episodes.row, back.clip(0), 1), -1)
        task = len(self.replay.recorded.steps) + episodes.task
        return np.column_stack([observations, task, replies]).astype(np.float32)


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


def greedy(model: MaskablePPO) -> Choose:
    return lambda obs: model.predict(obs.flat(), deterministic=True, action_masks=obs.mask)[0]
