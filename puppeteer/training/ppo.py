"""PPO over whole episodes, played in groups. The loss is MaskablePPO's, without the critic and with γ = 1."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from sb3_contrib import MaskablePPO

from puppeteer.estimators.encoders.devices import memory_for
from puppeteer.rollout.experience import Chances, Experience
from puppeteer.rollout.gym.spaces import spaces_of
from puppeteer.router.policy.network import Layout, View, probabilities
from puppeteer.router.storage import Groups
from puppeteer.training.algorithm import Algorithm, PolicySettings
from puppeteer.training.policy import RowPolicy, RowScorer

if TYPE_CHECKING:
    from puppeteer.estimators.encoders.lora import FineTuner

# Plays a round: by a policy, a number of groups of some size, with a source of randomness.
Collector = Callable[[Chances, int, int, np.random.Generator], Experience]

_PASSES, _LEAST_PACE = 80, 0.2


class GroupPPO(MaskablePPO):
    """It steps no vector environment: `play_round` takes whole episodes from a collector, in place of `learn`.

    All randomness in a round comes from the seed and the round's number, so a resumed run repeats exactly.
    """

    policy: RowPolicy
    tuner: "FineTuner | None" = None  # of an encoder that is trained too; it shares the checkpoint

    def __init__(
        self, layout: Layout, policy: PolicySettings, algorithm: Algorithm, seed: int = 0, device: str = "cpu"
    ) -> None:
        super().__init__(
            RowPolicy,
            None,  # type: ignore[arg-type]
            n_steps=1,
            n_epochs=algorithm.epochs,
            gamma=1.0,
            policy_kwargs={
                "layout": layout,
                "width": policy.width,
                "optimizer_class": torch.optim.AdamW,
                "optimizer_kwargs": {"eps": 1e-5, "weight_decay": algorithm.weight_decay, "fused": True},
            },
            seed=seed,
            device=device,
            _init_setup_model=False,
        )
        self.algorithm, self.round, self.n_envs = algorithm, 0, 1
        self.observation_space, self.action_space = spaces_of(layout)
        self._setup_model()

    @property
    def network(self) -> RowScorer:
        return self.policy.mlp_extractor

    def generator(self, *purpose: int) -> np.random.Generator:
        return np.random.default_rng([self.seed or 0, len(purpose), *purpose])

    @torch.no_grad()
    def chances(self, seen: View) -> np.ndarray:
        logits = self.network.logits(self.tensor(seen.context), self.tensor(seen.rows))
        return probabilities(logits.cpu().numpy(), seen.mask)

    def play_round(self, collect: Collector) -> dict[str, float]:
        settings = self.algorithm
        played = collect(self.chances, settings.groups, settings.group_size, self.generator(self.round, 0))
        # The same few tasks, drawn over and over, would be learned by heart.
        caution = min(max(_PASSES * played.tasks / (settings.rounds * settings.groups), _LEAST_PACE), 1)
        return self.learn_from(played, caution * (1 - self.round / settings.rounds))

    def learn_from(self, played: Experience | None, pace: float) -> dict[str, float]:
        """Update, with the learning rate and the entropy bonus scaled by `pace`, and return the round's metrics."""
        if played is None:  # every episode was dropped
            self.round += 1
            return {"round": self.round, "steps": self.num_timesteps}
        self.experience, self._current_progress_remaining = played, pace
        with memory_for("updating the network", "lower algorithm.groups or policy.width"):
            self.train()
        steps = int(played.taken.sum())
        self.round, self.num_timesteps = self.round + 1, self.num_timesteps + steps
        return {
            "round": self.round,
            "steps": self.num_timesteps,
            "distinct_states": len(played.taken),
            "score": played.score,
            "cost": played.cost,
            "steps_per_episode": steps / played.episodes,
            "entropy": float(-(played.taken * np.log(played.chances + 1e-30)).sum() / steps),
        }

    def train(self) -> None:
        played, settings, optimizer = self.experience, self.algorithm, self.policy.optimizer
        optimizer.param_groups[0]["lr"] = settings.learning_rate * self._current_progress_remaining
        self.ent_coef = settings.entropy * self._current_progress_remaining
        tensors = self._batch(played)
        parameters, rng = list(self.network.weights.values()), self.generator(self.round)
        for _ in range(self.n_epochs):
            order = torch.as_tensor(rng.permutation(len(played.taken)), device=self.device)
            for batch in order.chunk(settings.minibatches):
                optimizer.zero_grad()
                self.loss(*(tensor.index_select(0, batch) for tensor in tensors)).backward()
                torch.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, foreach=True)
                optimizer.step()

    def input_slopes(self) -> tuple[np.ndarray, np.ndarray]:
        """Of the last round's loss, by its decisions' context and rows."""
        context, rows, *rest = self._batch(self.experience)
        inputs = context.requires_grad_(), rows.requires_grad_()
        by_context, by_rows = torch.autograd.grad(self.loss(*inputs, *rest), inputs)
        return by_context.cpu().numpy(), by_rows.cpu().numpy()

    def _batch(self, played: Experience) -> list[torch.Tensor]:
        return [self.tensor(array) for array in (*played.view, played.chances, played.taken, self.advantages(played))]

    def advantages(self, played: Experience) -> np.ndarray:
        if self.algorithm.baseline == "none":
            return played.returns
        above = played.returns - played.baseline[:, None]
        # The floor keeps rounding errors from being blown up when a whole round's episodes did equally well.
        return above / max(np.sqrt((played.taken * above**2).sum() / played.taken.sum()), 1e-6)

    def loss(self, *batch: torch.Tensor) -> torch.Tensor:
        """The clipped objective and the entropy bonus, as a mean over the steps that the decisions stand for."""
        context, rows, mask, before, taken, advantage = batch
        log_chances = self.network.log_chances(context, rows, mask)
        chances = log_chances.exp()
        ratio, reach = chances / (before + 1e-20), self.algorithm.clip_range
        gain = torch.min(ratio * advantage, ratio.clamp(1 - reach, 1 + reach) * advantage)
        visits = taken.sum(1, keepdim=True)
        return (self.ent_coef * visits * chances * log_chances - taken * gain).sum() / visits.sum()

    def tensor(self, array: Any) -> torch.Tensor:
        return torch.as_tensor(np.ascontiguousarray(array, np.float32), device=self.device)

    def snapshot(self) -> Groups:
        """The network and the optimiser's moments, as arrays."""
        moments = self.policy.optimizer.state
        return {"network": self.network.arrays(), **(self.tuner.snapshot() if self.tuner else {})} | {
            f"moments of {name}": {key: value.cpu().numpy().copy() for key, value in moments[weight].items()}
            for name, weight in self.network.weights.items()
            if weight in moments
        }

    def restore(self, snapshot: Groups, rounds: int, steps: int) -> None:
        self.round, self.num_timesteps = rounds, steps
        self.network.adopt(snapshot["network"], self.network.layout)
        if self.tuner:
            self.tuner.restore(snapshot)
        for name, weight in self.network.weights.items():
            for key, value in snapshot.get(f"moments of {name}", {}).items():
                self.policy.optimizer.state[weight][key] = torch.tensor(value, device=self.device)
