"""Fine-tuning the encoder in PPO: the loss's gradient goes back through the policy's features to the LoRA weights.

A round's texts are read by the encoder as it then is. What it has learned since the first such round is added to their
held-out logits, and tasks are taken in turn, so the policy meets few that the encoder has been tuned on.
"""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from stable_baselines3.common.callbacks import BaseCallback

from puppeteer.estimators.encoders.lora import FineTuner, with_lora
from puppeteer.estimators.heads import copied, read_with
from puppeteer.rollout.buffer import Rollout
from puppeteer.rollout.collector import ActionProbs, Schedule, generator
from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router.policy.arrays import like
from puppeteer.router.policy.belief import agreement, compute_beliefs
from puppeteer.router.policy.estimates import MAX_LOGIT
from puppeteer.router.policy.network import Observation
from puppeteer.router.workflows.pool.features import observe
from puppeteer.router.workflows.pool.masks import legal
from puppeteer.router.workflows.pool.state import VOTE
from puppeteer.training.encoding import Encoding
from puppeteer.training.ppo import GroupPPO
from puppeteer.training.progress import VALIDATIONS
from puppeteer.training.right_tuning import SAMPLE, texts_of
from puppeteer.training.settings import Training


class Logits(NamedTuple):
    """A round's estimates, as tensors that lead back to the encoder."""

    tasks: np.ndarray  # sorted
    rows: np.ndarray  # sorted: their steps that gave an answer
    prior: Any  # [tasks, agents]
    evidence: Any  # [rows]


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
        self._read = self.read(np.unique(drawn))
        return self.collector.sample(policy, drawn, schedule.group_size, generator(seed, rounds[0], 0))

    def _on_training_start(self) -> None:
        if self.model.round > self.first:
            self.encoding.heads = self.tuner.heads()  # as they were restored

    def _on_step(self) -> bool:
        model, rollout = self.model, self.model.rollout
        if model.round <= self.first or rollout is None:
            return True
        observed = observe_with(self.encoding.replay, ReplayState.joined(rollout.states), self._read)
        inputs = observed.context.to(model.device), observed.rows.to(model.device)  # type: ignore[attr-defined]
        loss, _ = model.loss(*inputs, *model.tensors(rollout)[2:])
        self.tuner.step(loss, (self.last - model.round + 1) / (self.last - self.first))
        self.encoding.heads = self.tuner.heads()
        if (self.last - model.round) % max(self.last // VALIDATIONS, 1) == 0:
            self.encoding.read("validation")
        return True

    def read(self, tasks: np.ndarray) -> Logits:
        """Read some tasks with the encoder as it is now, and bring the replay up to date. `tasks` is sorted."""
        readings, (texts, rows) = self.encoding.replay.readings, texts_of(self.encoding.lessons, tasks)
        offsets = torch.tensor(self._offsets[0][tasks]), torch.tensor(self._offsets[1][rows])
        prior, evidence = (
            (logits.clip(-MAX_LOGIT, MAX_LOGIT) + offset).clip(-MAX_LOGIT, MAX_LOGIT)
            for logits, offset in zip(self.tuner.read(texts), offsets, strict=True)
        )
        readings.prior[tasks], readings.evidence[rows] = prior.detach().numpy(), evidence.detach().numpy()
        return Logits(tasks, rows, prior, evidence)


def observe_with(replay: Replay, state: ReplayState, logits: Logits) -> Observation:
    """What the policy observed in these states, worked out again so that a gradient can go back to `logits`."""
    pool, estimates, voted = replay.pool, replay.estimates, torch.tensor(state.signature != 0)
    # Unlike indexing, index_select adds up its gradient in a fixed order.
    by_agent = logits.prior.index_select(0, torch.tensor(logits.tasks.searchsorted(state.task)))
    prior, cost = estimates.of_options(pool, by_agent, like(by_agent, replay.readings.cost[state.task]))
    # The drawn prices and blur are constants: a shift of the logits, and a factor on the costs.
    prior = prior + (like(prior, state.prior) - prior).detach()
    cost = cost * (like(cost, state.cost) / cost.clip(1e-30)).detach()
    # A step with no answer has no logit. It picks any, or the zero at the end, and does not vote.
    places = torch.tensor(logits.rows.searchsorted(state.row.ravel()))
    evidence: Any = torch.nn.functional.pad(logits.evidence, (0, 1)).index_select(0, places)
    tokens = np.where(state.may_cut.any(1, keepdims=True), replay.tokens[state.row], np.nan)
    evidence = estimates.with_tokens(evidence, state.agent.ravel(), tokens.ravel()).reshape(voted.shape)

    vote = torch.tensor(state.vote)
    vote[:, :, VOTE.index("prior")] = prior.gather(1, torch.tensor(state.agent.clip(0))) * voted
    vote[:, :, VOTE.index("evidence")] = evidence * voted
    traced = replace(state, prior=prior, cost=cost, vote=vote)  # type: ignore[arg-type]
    if pool.checkers:
        traced.belief = compute_beliefs(pool, estimates, traced, agreement(pool, state))
    return observe(pool, estimates, traced, legal(pool, state))
