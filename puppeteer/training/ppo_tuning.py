"""Fine-tuning the encoder in PPO: the loss's gradient goes back through the policy's features to the LoRA weights.

A round's texts are read by the encoder as it then is. What it has learned since the first such round is added to their
held-out logits, and tasks are taken in turn, so the policy meets few that the encoder has been tuned on.
"""

from collections.abc import Sequence
from contextlib import ExitStack

import numpy as np
import torch

from puppeteer.estimators.encoders.lora import FineTuner, with_lora
from puppeteer.estimators.heads import copied, read_with
from puppeteer.rollout.experience import Chances, Experience, sample
from puppeteer.rollout.replay import Episodes, Replay
from puppeteer.router.policy.heads import bounded
from puppeteer.router.workflows.pool.features import leading_action, view
from puppeteer.router.workflows.pool.state import VOTE
from puppeteer.training.encoding import Encoding
from puppeteer.training.ppo import GroupPPO
from puppeteer.training.right_tuning import SAMPLE, texts_of
from puppeteer.training.settings import Training

_NUDGE = 1e-2  # of a logit


class EncoderRounds:
    """The learner's rounds from `first` on."""

    def __init__(self, encoding: Encoding, settings: Training, learner: GroupPPO, stack: ExitStack) -> None:
        self.encoding, self.settings, self.learner, self.last = encoding, settings, learner, settings.algorithm.rounds
        self.first = max(self.last - settings.policy.ppo_rounds, 0)
        plain, replay = encoding.plain, encoding.replay
        order = learner.generator(0, 0, 0, 0).permutation(plain.tasks("train"))
        self._drawn = np.resize(order, (self.last - self.first, settings.policy.ppo_groups))
        _ = replay.merit  # the reward is fixed now, or it would follow what the encoder learns
        at_first = copied(plain.readings)
        read_with(encoding.heads, plain.recorded, plain.readings, np.unique(self._drawn), at_first)
        self._offsets = replay.readings.prior - at_first.prior, replay.readings.evidence - at_first.evidence
        if encoding.transformer.frozen:
            stack.enter_context(with_lora(encoding.transformer, settings.seed))
        some = texts_of(encoding.lessons, np.sort(order[:SAMPLE]))[0]
        self.tuner = learner.tuner = FineTuner(encoding.transformer, encoding.heads, some)

    def play_round(self) -> dict[str, float]:
        learner, replay, settings = self.learner, self.encoding.replay, self.settings
        drawn, pace = self._drawn[learner.round - self.first], (self.last - learner.round) / (self.last - self.first)
        rows, prior, evidence = self.read(tasks := np.unique(drawn))

        def collect(policy: Chances, _: int, size: int, rng: np.random.Generator) -> Experience:
            episodes = replay.start(drawn, **settings.conditions.draw(replay.estimates.mean_cost, len(drawn), rng))
            return sample(replay, settings.reward, policy, episodes, size, rng)

        metrics = learner.play_round(collect)
        by_task, by_step = slopes(replay, learner.experience.states, *learner.input_slopes())
        # This sum has the gradient of PPO's loss.
        loss = (prior * torch.tensor(by_task[tasks])).sum() + (evidence * torch.tensor(by_step[rows])).sum()
        self.tuner.step(loss, pace)
        self.encoding.heads = self.tuner.heads()
        return metrics

    def read(self, tasks: np.ndarray) -> tuple[np.ndarray, torch.Tensor, torch.Tensor]:
        """Bring some tasks' readings up to date. Returns their steps, and the logits that lead back to the encoder."""
        readings, (texts, rows) = self.encoding.replay.readings, texts_of(self.encoding.lessons, tasks)
        prior, evidence = self.tuner.read(texts)
        readings.prior[tasks] = bounded(bounded(prior.detach().numpy()) + self._offsets[0][tasks])
        readings.evidence[rows] = bounded(bounded(evidence.detach().numpy()) + self._offsets[1][rows])
        return rows, prior, evidence


def slopes(
    replay: Replay, states: Sequence[Episodes], by_context: np.ndarray, by_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """From a loss's slopes by the decisions' features to those by the readings: [tasks, agents] and [steps].

    The features are written once, in numpy, and depend on a dozen logits, so they are differentiated by nudging each.
    """
    state = Episodes.joined(states)
    voted, each = state.signature != 0, np.arange(len(state))

    def slope(agent: int = -1, step: int = -1) -> np.ndarray:
        seen = []
        for nudge in (_NUDGE, -_NUDGE):
            moved = state.take(each)
            moved.prior += nudge * (np.arange(moved.prior.shape[1]) == agent)
            moved.vote[:, :, VOTE.index("prior")] += nudge * (voted & (state.agent == agent))
            moved.vote[:, :, VOTE.index("evidence")] += nudge * (voted & (np.arange(voted.shape[1]) == step))
            seen.append(view(replay.pool, replay.estimates, moved))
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
