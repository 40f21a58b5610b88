"""The router's network as a Stable-Baselines3 policy. Stock MaskablePPO can train it too."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import torch
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from torch import nn

from puppeteer.router.policy.network import Layout, initial_bias, scores


class RowScorer(nn.Module):
    """Takes the place of SB3's MLP. Its actor's output is the logits themselves."""

    def __init__(self, layout: Layout, width: int) -> None:
        super().__init__()
        self.layout, self.latent_dim_pi, self.latent_dim_vf = layout, len(layout.actions), width
        context, row, actions = len(layout.context), len(layout.row), len(layout.actions)
        self.weights = nn.ParameterDict(
            {
                "input": torch.randn(context, width) * (2 / context) ** 0.5,
                "input_bias": torch.zeros(width),
                "hidden": torch.randn(width, width) * (2 / width) ** 0.5,
                "hidden_bias": torch.zeros(width),
                "emphasis": torch.zeros(width, row),
                "emphasis_bias": torch.tensor(initial_bias(layout)),
                "preference": torch.zeros(width, actions),
                "preference_bias": torch.zeros(actions),
            }
        )
        # Only stock PPO uses the critic; episodes in groups are each other's baseline.
        self.critic = nn.Sequential(nn.Linear(context, width), nn.Tanh())

    def logits(self, context: torch.Tensor, rows: torch.Tensor) -> torch.Tensor:
        return scores(dict(self.weights), context, rows, torch.relu)

    def log_probs(self, context: torch.Tensor, rows: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        """`mask` is 1 where an action is legal, and 0 elsewhere."""
        return (self.logits(context, rows) + (mask - 1) * 1e8).log_softmax(1)

    def forward_actor(self, flat: torch.Tensor) -> torch.Tensor:
        context = len(self.layout.context)
        return self.logits(flat[:, :context], flat[:, context:].unflatten(1, (len(self.layout.row), -1)))

    def forward_critic(self, flat: torch.Tensor) -> torch.Tensor:
        return self.critic(flat[:, : len(self.layout.context)])

    def forward(self, flat: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        return self.forward_actor(flat), self.forward_critic(flat)

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: weight.detach().cpu().numpy().copy() for name, weight in self.weights.items()}

    @torch.no_grad()
    def adopt(self, arrays: Mapping[str, np.ndarray], layout: Layout) -> None:
        """Start from another network of the same width. What it has no weights for, such as a new agent, is neutral."""

        def renamed(array: np.ndarray, old: tuple[str, ...], new: tuple[str, ...]) -> np.ndarray:
            """Along the last axis."""
            padded = np.concatenate([array, np.zeros_like(array[..., :1])], -1)
            return padded[..., [old.index(name) if name in old else -1 for name in new]]

        actions = partial(renamed, old=layout.actions, new=self.layout.actions)
        row = partial(renamed, old=layout.row, new=self.layout.row)
        moved = {
            "emphasis": row(arrays["emphasis"]),
            "emphasis_bias": row(arrays["emphasis_bias"]),
            "input": renamed(arrays["input"].T, layout.context, self.layout.context).T,
            "preference": actions(arrays["preference"]),
            "preference_bias": actions(arrays["preference_bias"]),
        }
        for name, weight in self.weights.items():
            weight.copy_(torch.tensor(moved.get(name, arrays[name])))


class RowPolicy(MaskableActorCriticPolicy):
    """Give it to stock MaskablePPO with `policy_kwargs={"layout": env.layout}`."""

    mlp_extractor: RowScorer  # type: ignore[assignment]

    def __init__(self, *arguments: Any, layout: Layout, width: int = 64, **settings: Any) -> None:
        self.layout, self.width = layout, width
        settings["ortho_init"] = False
        super().__init__(*arguments, **settings)

    def _build_mlp_extractor(self) -> None:
        self.mlp_extractor = RowScorer(self.layout, self.width)

    def _build(self, lr_schedule: Any) -> None:
        super()._build(lr_schedule)
        self.action_net = nn.Identity()
        self.optimizer = self.optimizer_class(self.parameters(), lr=lr_schedule(1), **self.optimizer_kwargs)  # type: ignore[call-arg]
