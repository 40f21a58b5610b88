"""Starting from the tuned cascade.

The untrained network already calls good value and returns the likeliest answer, and PPO gets further from there in less
time. But it has no rule for checkers, so in a pool with those it first imitates a fixed plan that uses them.
"""

import numpy as np
import torch

from puppeteer.evaluation.baselines.tuning import Tuner, quick_plans
from puppeteer.rollout.collector import generator
from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.play import play
from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.router.policy.network import best_action
from puppeteer.router.workflows.pool.features import leading_action
from puppeteer.training.base import RouterPPO
from puppeteer.training.hyperparameters import IMITATION

_EPISODES = 8000
_STRAYING = 0.15  # the share of random steps, so that the network also learns its way back
_SMOOTHING = 0.2  # the chance left to the other legal actions, for PPO to explore


def imitate_cascade(model: RouterPPO, replay: Replay, conditions: ConditionRanges) -> None:
    tasks, rng = replay.tasks("train", covered=True), generator(model.seed or 0)
    planned = bool(replay.pool.checkers)
    updates = IMITATION * planned if model.algorithm.imitation is None else model.algorithm.imitation
    if not len(tasks) or not updates:
        return
    weights = conditions.typical_weights if planned else np.geomspace(conditions.min_weight, conditions.max_weight, 9)
    cascades = quick_plans(replay, tuple(weights))[0] if planned else Tuner(replay, tasks).cascades(list(weights))
    shown = []

    def demonstrate(episodes: ReplayState, mask: np.ndarray) -> np.ndarray:
        nearest = np.abs(np.log(episodes.weight[:, None] / weights)).argmin(1)
        action = np.zeros(len(episodes), np.intp)
        for index in np.unique(nearest):
            some = np.flatnonzero(nearest == index)
            action[some] = cascades[index].act(replay.pool, replay.estimates, episodes.take(some), mask[some])
        obs = replay.workflow.observe(episodes)._replace(mask=mask)
        # The likeliest answer is a better one to return than the cascade's last.
        action = np.where(action < len(replay.pool.options), action, leading_action(obs))
        target = _SMOOTHING * mask / mask.sum(1, keepdims=True)
        target[np.arange(len(action)), action] += 1 - _SMOOTHING
        shown.append((obs.context, obs.rows, mask, target))
        return np.where(rng.random(len(action)) < _STRAYING, best_action(rng.random(mask.shape), mask), action)

    # These cascades suit the recorded prices. Shown under others, they would teach the network to ignore prices.
    recorded_prices = conditions.model_copy(update={"repriced": 0})
    play(
        replay,
        demonstrate,
        recorded_prices.start(replay, rng.choice(tasks, _EPISODES // (1 + replay.pool.max_calls // 16)), rng),
    )
    *obs, target = (model.tensor(np.concatenate(column)) for column in zip(*shown, strict=True))
    optimizer = torch.optim.Adam(model.network.weights.values(), 5e-3, fused=True)
    for batch in torch.as_tensor(rng.integers(len(target), size=(updates, 512)), device=model.device):
        optimizer.zero_grad()
        log_probs = model.network.log_probs(*(column[batch] for column in obs))
        (-(target[batch] * log_probs).sum(1).mean()).backward()
        optimizer.step()
