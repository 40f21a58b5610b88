"""The training loop: PPO over whole episodes that are played in groups.

It differs from stock MaskablePPO in three ways. It has no critic: an action is compared with what the other episodes of
its group did in the same state. A state that several episodes share is scored once. Rewards are not discounted.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from stable_baselines3.common.type_aliases import MaybeCallback

from puppeteer.estimators.encoders.devices import memory_for
from puppeteer.rollout.buffer import Rollout
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.rollout.collector import Collector, Schedule, generator
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.training.base import RouterPPO, one_thread

_WARMUP = 5  # on a recorded pool, one round in this many belongs to the warm-up
_FIRST_SHARE = 1 / 4  # of the groups, in the first round of a warm-up
_WARMUP_RATE = 2  # times the learning rate, in the first half of a warm-up
_LONG = 16  # calls in an episode
_PASSES, _LEAST_SCALE = 80, 0.2  # the learning rate is lowered where each task is drawn more often than this


@dataclass(frozen=True)
class Phase:
    """Rounds from one collector. The learning rate and the entropy bonus fall linearly from `lr_scale` to zero."""

    collector: Collector
    schedule: Schedule
    lr_scale: float = 1.0
    first_round: int = 0
    warmup: int = 0  # rounds

    def schedule_of(self, round: int) -> Schedule:
        """Early on the gradient is plain from a few tasks, so a warm-up draws fewer, and plays each twice as often."""
        if round >= self.warmup:
            return self.schedule
        groups = math.ceil(self.schedule.groups * _FIRST_SHARE ** (1 - round / self.warmup))
        return self.schedule.model_copy(update={"groups": groups, "group_size": 2 * self.schedule.group_size})


class GroupPPO(RouterPPO):
    """Puppeteer's algorithm, as a Stable-Baselines3 model. It takes the arguments of RouterPPO."""

    phase: Phase | None = None  # by default, the algorithm's rounds on the environment's collector

    def learn(  # type: ignore[override]
        self,
        total_timesteps: int | None = None,
        callback: MaybeCallback = None,
        log_interval: int = 1,
        tb_log_name: str = "GroupPPO",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """Train for this many decisions, or else to the end of the algorithm's rounds.

        A callback's `on_step` is called once a round, after the update.
        """
        phase = self.phase or self.default_phase()
        last = phase.first_round + phase.schedule.rounds
        callback = self.begin_learning(total_timesteps, callback, reset_num_timesteps, tb_log_name, progress_bar)
        first_step = self.num_timesteps
        callback.on_training_start(locals(), globals())
        with one_thread():
            while True:
                if total_timesteps is None:
                    remaining, rounds = (last - self.round) / phase.schedule.rounds, range(self.round, last)
                else:
                    remaining = 1 - (self.num_timesteps - first_step) / total_timesteps
                    rounds = range(self.round, self.round + 1)
                if remaining <= 0:
                    break

                callback.on_rollout_start()
                schedule = phase.schedule_of(self.round)
                self.rollout = phase.collector.collect(self.frozen_policy(), schedule, self.seed or 0, rounds)
                callback.on_rollout_end()

                self._current_progress_remaining, self.lr_scale = (
                    remaining,
                    phase.lr_scale * remaining * (_WARMUP_RATE if self.round < phase.warmup // 2 else 1),
                )
                with memory_for("updating the network", "lower algorithm.groups or policy.width"):
                    self.train()
                self._record_round(phase)

                callback.update_locals(locals())
                going_on = callback.on_step()
                if log_interval and self.round % log_interval == 0:
                    self.logger.dump(self.num_timesteps)
                if not going_on:
                    break
        callback.on_training_end()
        return self

    def train(self) -> None:
        """Update the network on the latest rollout, with PPO's clipped objective and an entropy bonus."""
        if self.rollout is None:  # every episode was dropped
            return
        settings, optimizer = self.algorithm, self.policy.optimizer
        optimizer.param_groups[0]["lr"] = settings.learning_rate * self.lr_scale
        self.ent_coef = settings.entropy * self.lr_scale
        tensors, rng = (
            self.tensors(self.rollout, self.learned_from(self.rollout)),
            generator(self.seed or 0, self.round),
        )
        parameters, losses = list(self.network.weights.values()), []
        for _ in range(settings.epochs):
            order = torch.as_tensor(rng.permutation(len(tensors[0])), device=self.device)
            for indices in order.chunk(settings.minibatches):
                batch = [tensor.index_select(0, indices) for tensor in tensors]
                loss, ratio = self.loss(*batch)
                optimizer.zero_grad()
                loss.backward()
                torch.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, foreach=True)
                optimizer.step()
                losses.append(loss.item())

        # As they stood before the last update, which is where the policy has moved furthest.
        taken = batch[4] > 0
        ratio, share = ratio.detach()[taken], batch[4][taken] / batch[4].sum()
        self.logger.record("train/approx_kl", float(share @ (ratio - 1 - ratio.clamp(1e-20).log())))
        self.logger.record("train/clip_fraction", float(share @ ((ratio - 1).abs() > settings.clip_range).float()))
        self.logger.record("train/loss", float(np.mean(losses)))
        self.logger.record("train/learning_rate", optimizer.param_groups[0]["lr"])

    def loss(self, *batch: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The mean loss over the steps that the decisions stand for, and the probability ratio of every action."""
        context, rows, mask, old_probs, counts, advantages = batch
        log_probs = self.network.log_probs(context, rows, mask)
        probs, clip_range = log_probs.exp(), self.algorithm.clip_range
        ratio = probs / (old_probs + 1e-20)
        objective = torch.min(ratio * advantages, ratio.clamp(1 - clip_range, 1 + clip_range) * advantages)
        visits = counts.sum(1, keepdim=True)
        return (self.ent_coef * visits * probs * log_probs - counts * objective).sum() / visits.sum(), ratio

    def tensors(self, rollout: Rollout, decisions: np.ndarray | slice = slice(None)) -> list[torch.Tensor]:
        """The arguments of `loss`, for some of the decisions."""
        plain = self.algorithm.baseline == "none"
        advantages = rollout.returns[decisions] if plain else group_advantages(rollout, decisions)
        arrays = (*rollout.observations, rollout.probs, rollout.counts)
        return list(map(self.tensor, (*(array[decisions] for array in arrays), advantages)))

    def learned_from(self, rollout: Rollout) -> np.ndarray | slice:
        """The decisions that an update uses.

        A warm-up takes only those where a group's episodes acted differently, which are a fifth of the work and most
        of the gradient. Leaving the others out to the end would cost about 0.2 of utility.
        """
        forks = np.flatnonzero(np.count_nonzero(rollout.counts, 1) > 1)
        return forks if len(forks) and self.round < (self.phase or self.default_phase()).warmup else slice(None)

    def default_phase(self) -> Phase:
        collector, settings = self.collector, self.algorithm
        if not isinstance(collector, ReplayCollector):
            return Phase(collector, settings)
        if (longest := collector.replay.pool.max_calls) > _LONG:  # such episodes hold many more decisions each
            settings = settings.model_copy(update={"groups": math.ceil(settings.groups * _LONG / longest)})
        # A few tasks, drawn over and over, would be learned by heart.
        draws = settings.rounds * settings.groups / len(collector.replay.training_tasks)
        scale = min(max(_PASSES / draws, _LEAST_SCALE), 1)
        in_trees = settings.baseline == "group" and collector.replay.pool.paths == 1
        return Phase(collector, settings, scale, warmup=settings.rounds // _WARMUP if in_trees else 0)

    def _record_round(self, phase: Phase) -> None:
        rollout, metrics = self.rollout, dict[str, Any]()
        if rollout:
            steps = int(rollout.counts.sum())
            self.num_timesteps += steps
            metrics = {
                "distinct_states": len(rollout.counts),
                "score": rollout.score,
                "cost": rollout.cost,
                "steps_per_episode": steps / rollout.episodes,
                "entropy": float(-np.log(rollout.probs[rollout.counts > 0]) @ rollout.counts[rollout.counts > 0])
                / steps,
            }
        if isinstance(phase.collector, CallCollector):
            metrics["dropped"] = phase.schedule.groups * phase.schedule.group_size - (
                rollout.episodes if rollout else 0
            )
        self.round += 1
        for name, value in metrics.items():
            self.logger.record(f"rollout/{name}", value)


def group_advantages(rollout: Rollout, decisions: np.ndarray | slice = slice(None)) -> np.ndarray:
    """[decisions, actions]: how much more an action earned than the mean of the episodes in the same state.

    An episode that was alone in its state is compared with those in the last state that it shared.
    """
    counts, visits = rollout.counts, rollout.counts.sum(1)
    values = np.einsum("da,da->d", counts, rollout.returns) / visits
    shared = np.where(visits > 1, np.arange(len(visits)), rollout.parent)
    while ((further := shared[shared]) != shared).any():
        shared = further
    counts, advantages = counts[decisions], rollout.returns[decisions] - values[shared[decisions], None]
    # The floor keeps rounding errors from being blown up when a whole round's episodes did equally well.
    return advantages / max(np.sqrt((counts * advantages**2).sum() / counts.sum()), 1e-6)
