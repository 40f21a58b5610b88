"""Training speed beside stock MaskablePPO, in one process on one thread. The last line printed is JSON.

python scripts/benchmark_speed.py [ENV] [--stock-steps N]
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that this runs as a file too, not only with -m

from puppeteer.evaluation.settings import EvalSettings
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.play import Policy, play
from puppeteer.rollout.prepare import fit_replay, pool_of
from puppeteer.rollout.replay import Replay
from puppeteer.router.workflows.pool.features import layout
from puppeteer.training.policy import RowPolicy
from puppeteer.training.settings import Training
from puppeteer.training.trainer import Trainer, one_thread
from scripts.stock import BatchedEnv, greedy

COPIES = 64
STOCK_STEPS = 300_000


def timed(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def validation_utility(replay: Replay, policy: Policy) -> float:
    tasks, weights = replay.tasks("validation", covered=True), EvalSettings().cost_weights
    return float(np.mean([play(replay, policy, replay.start(tasks, weight)).utility(weight) for weight in weights]))


def rates(replay: Replay) -> dict[str, float]:
    """A whole default training, against stock rounds with the same size, network, minibatches and epochs."""
    settings, rounds = Training(), []
    trainer, algorithm = Trainer(replay, settings), settings.algorithm
    seconds = timed(trainer.begin)
    for _ in range(algorithm.rounds):
        seconds += timed(lambda: rounds.append(trainer.learner.play_round(trainer.collect)))
    steps = trainer.learner.num_timesteps
    per_copy = round(steps / algorithm.rounds / COPIES)

    def stock_rate(env: VecEnv, count: int) -> float:
        model = MaskablePPO(
            RowPolicy,
            env,
            n_steps=per_copy,
            batch_size=per_copy * COPIES // algorithm.minibatches,
            n_epochs=algorithm.epochs,
            gamma=1.0,
            policy_kwargs={"layout": layout(replay.pool), "width": settings.policy.width},
            seed=0,
            device="cpu",
        )
        return count * per_copy * COPIES / timed(lambda: model.learn(count * per_copy * COPIES))

    copies = DummyVecEnv([lambda: gymnasium.make("Puppeteer-v0", env=replay)] * COPIES)
    return {
        "steps_per_second": steps / seconds,
        "distinct_states_per_second": sum(metrics["distinct_states"] for metrics in rounds) / seconds,
        "tuned_stock_steps_per_second": stock_rate(copies, 3),
        "batched_stock_steps_per_second": stock_rate(BatchedEnv(replay, COPIES), 6),
        "single_env_steps_per_second": single_rate(replay),
    }


def single_rate(replay: Replay, steps: int = 5000) -> float:
    env, luck = gymnasium.make("Puppeteer-v0", env=replay), np.random.default_rng(0).random(steps)

    def walk() -> None:
        _, info = env.reset(seed=0)
        for draw in luck:
            legal = np.flatnonzero(info["action_mask"])
            *_, over, _, info = env.step(legal[int(draw * len(legal))])
            if over:
                _, info = env.reset()

    return steps / timed(walk)


def seconds_to(replay: Replay, target: float, settings: Training) -> float | None:
    """Of training alone, imitation included, until the validation utility first reaches `target`."""
    trainer = Trainer(replay, settings)
    seconds = timed(trainer.begin)
    while validation_utility(replay, trainer.router().act) < target:
        if trainer.learner.round == settings.algorithm.rounds:
            return None
        seconds += timed(lambda: trainer.learner.play_round(trainer.collect))
    return seconds


def measure(replay: Replay, stock_steps: int = STOCK_STEPS) -> dict[str, Any]:
    with one_thread():
        figures: dict[str, Any] = rates(replay)
        stock = MaskablePPO("MlpPolicy", gymnasium.make("Puppeteer-v0", env=replay), seed=0, device="cpu")
        stock_seconds = timed(lambda: stock.learn(stock_steps))
        target = validation_utility(replay, greedy(stock, replay))
        ours = seconds_to(replay, target, Training())
        unaided = seconds_to(replay, target, Training.model_validate({"algorithm": {"imitation": 0}}))
    return {
        "steps_vs_tuned_stock": figures["steps_per_second"] / figures["tuned_stock_steps_per_second"],
        "distinct_states_vs_tuned_stock": figures["distinct_states_per_second"]
        / figures["tuned_stock_steps_per_second"],
        "steps_vs_batched_stock": figures["steps_per_second"] / figures["batched_stock_steps_per_second"],
        "time_to_quality_vs_stock": stock_seconds / ours if ours else 0.0,
        **figures,
        "stock_steps": stock_steps,
        "stock_seconds": stock_seconds,
        "stock_validation_utility": target,
        "seconds_to_that_utility": ours,
        "seconds_to_that_utility_without_imitation": unaided,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("env", nargs="?", default="demo")
    parser.add_argument(
        "--stock-steps", type=int, default=STOCK_STEPS, help="given to stock defaults, to set the target"
    )
    arguments = parser.parse_args()
    env = load_environment(arguments.env.removeprefix("env="))
    recorded = read_recorded(env)
    print(json.dumps({"env": env.name, **measure(fit_replay(pool_of(env, recorded), recorded), arguments.stock_steps)}))


if __name__ == "__main__":
    main()
