"""Fine-tuning the encoder in PPO: the loss's gradient goes back through the policy's features to the LoRA weights.

A round's texts are read by the encoder as it then is. What it has learned since the first such round is added to their
held-out logits, and tasks are taken in turn, so the policy meets few that the encoder has been tuned on.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from puppeteer.estimators.encoders.lora import FineTuner, with_lora
from puppeteer.estimators.heads import copied, read_with
from puppeteer.rollout.buffer import Rollout
from puppeteer.rollout.collector import ActionProbs, Schedule, generator
from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router.policy.heads import bounded
from puppeteer.router.workflows.pool.features import leading_action
from puppeteer.router.workflows.pool.state import VOTE
from puppeteer.training.encoding import Encoding
from puppeteer.training.ppo import GroupPPO
from puppeteer.training.progress import VALIDATIONS
from puppeteer.training.right_tuning import SAMPLE, texts_of
from puppeteer.training.settings import Training

_NUDGE = 1e-2  # of a logit


class EncoderRounds(BaseCallback):
    """It collects the model's rounds from `first` on, and updates the encoder after each."""

    model: GroupPPO

    def __init__(
        self, encoding: Encoding, collector: ReplayCollector, settings: Training, model: Any, stack: ExitStack
    ) -> None:
        super().__init__()
        self.encoding, self.collector, self.last = encoding, collector, settings.algorithm.rounds
        self.workflow, self.validate = collector.workflow, collector.validate
        self.first = max(self.last - settings.policy.ppo_rounds, 0)
        model.phase = replace(model.default_phase(), collector=self)
        plain, replay = encoding.plain, encoding.replay
        order = generator(settings.seed, 0, 0, 0, 0).permutation(plain.tasks("train"))
        self._drawn = np.resize(order, (self.last - self.first, settings.policy.ppo_groups))
        _ = replay.training_score  # the reward is fixed now, or it would follow what the encoder learns
        at_first = copied(plain.readings)
        read_with(encoding.heads, plain.recorded, plain.readings, np.unique(self._drawn), at_first)
        self._offsets = replay.readings.prior - at_first.prior, replay.readings.evidence - at_first.evidence
        if encoding.transformer.frozen:
            stack.enter_context(with_lora(encoding.transformer, settings.seed))
        some = texts_of(encoding.lessons, np.sort(order[:SAMPLE]))[0]
        self.tuner = model.tuner = FineTuner(encoding.transformer, encoding.heads, some)

    def collect(self, policy: ActionProbs, schedule: Schedule, seed: int, rounds: range) -> Rollout | None:
        if rounds[0] < self.first:
            return self.collector.collect(policy, schedule, seed, rounds)
        drawn = self._drawn[rounds[0] - self.first]
        self._read = np.unique(drawn), *self.read(np.unique(drawn))
        return self.collector.sample(policy, drawn, schedule.group_size, generator(seed, rounds[0], 0))

    def _on_training_start(self) -> None:
        if self.model.round > self.first:
            self.encoding.heads = self.tuner.heads()  # as they were restored

    def _on_step(self) -> bool:
        model, rollout = self.model, self.model.rollout
        if model.round <= self.first or rollout is None:
            return True
        tasks, rows, prior, evidence = self._read
        context, features, *rest = model.tensors(rollout)
        inputs = context.requires_grad_(), features.requires_grad_()
        gradients = (one.cpu().numpy() for one in torch.autograd.grad(model.loss(*inputs, *rest)[0], inputs))
        by_task, by_step = input_gradients(self.encoding.replay, rollout.states, *gradients)
        # This sum has the gradient of PPO's loss.
        loss = (prior * torch.tensor(by_task[tasks])).sum() + (evidence * torch.tensor(by_step[rows])).sum()
        self.tuner.step(loss, (self.last - model.round + 1) / (self.last - self.first))
        self.encoding.heads = self.tuner.heads()
        if (self.last - model.round) % max(self.last // VALIDATIONS, 1) == 0:
            self.encoding.read("validation")
        return True

    def read(self, tasks: np.ndarray) -> tuple[np.ndarray, torch.Tensor, torch.Tensor]:
        """Bring some tasks' readings up to date. Returns their steps, and the logits that lead back to the encoder."""
        readings, (texts, rows) = self.encoding.replay.readings, texts_of(self.encoding.lessons, tasks)
        prior, evidence = self.tuner.read(texts)
        readings.prior[tasks] = bounded(bounded(prior.detach().numpy()) + self._offsets[0][tasks])
        readings.evidence[rows] = bounded(bounded(evidence.detach().numpy()) + self._offsets[1][rows])
        return rows, prior, evidence


def input_gradients(
    replay: Replay, states: Sequence[ReplayState], by_context: np.ndarray, by_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From a loss's gradients for the decisions' features to those for the readings: [tasks, agents] and [steps].

    The features are written once, in numpy, and depend on a dozen logits, so they are differentiated by nudging each.
    """
    state = ReplayState.joined(states)
    voted, each = state.signature != 0, np.arange(len(state))

    def slope(agent: int = -1, step: int = -1) -> np.ndarray:
        seen = []
        for nudge in (_NUDGE, -_NUDGE):
            moved = state.take(each)
            moved.prior += nudge * (np.arange(moved.prior.shape[1]) == agent)
            moved.vote[:, :, VOTE.index("prior")] += nudge * (voted & (state.agent == agent))
            moved.vote[:, :, VOTE.index("evidence")] += nudge * (voted & (np.arange(voted.shape[1]) == step))
            seen.append(replay.workflow.observe(moved))
        up, down = seen
        change = ((up.context - down.context) * by_context).sum(1) + ((up.rows - down.rows) * by_rows).sum((1, 2))
        # Where another answer takes the lead, the features jump, and a jump has no slope.
        return change / (2 * _NUDGE) * (leading_action(up) == leading_action(down))

    by_task, by_step = np.zeros_like(replay.readings.prior), np.zeros_like(replay.readings.evidence)
    for agent in range(by_task.shape[1]):
        np.add.at(by_task[:, agent], state.task, slope(agent=agent))
    for step in np.flatnonzero(voted.any(0)).tolist():
        np.add.at(by_step, state.row[:, step], slope(step=step))
    return by_task, by_step
