"""Training speed beside stock MaskablePPO, in CPU seconds on one thread. The last line printed is JSON.

python scripts/benchmark_speed.py
"""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from sb3_contrib import MaskablePPO

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that this runs as a file too, not only with -m

from puppeteer.rollout.gym.vec_env import make_vec_env
from puppeteer.rollout.replay import Replay
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.training.base import one_thread
from puppeteer.training.policy import RowPolicy
from puppeteer.training.settings import Training
from puppeteer.training.trainer import Trainer
from scripts.studies.bench import Bench

COPIES = 2048


def timed(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def measure(replay: Replay) -> dict[str, Any]:
    """A whole default training, against stock rounds with the same size, network, minibatches and epochs."""
    trainer = Trainer(ReplayCollector(replay), Training())
    seconds, algorithm, steps = timed(trainer.fit), trainer.settings.algorithm, trainer.model.num_timesteps
    per_copy = round(steps / algorithm.rounds / COPIES)
    stock = MaskablePPO(
        RowPolicy,
        make_vec_env(replay, COPIES),
        n_steps=per_copy,
        batch_size=per_copy * COPIES // algorithm.minibatches,
        n_epochs=algorithm.epochs,
        gamma=1.0,
        policy_kwargs={"layout": replay.workflow.layout},
        seed=0,
        device="cpu",
    )
    with one_thread():
        theirs = 10 * per_copy * COPIES / timed(lambda: stock.learn(10 * per_copy * COPIES))
    return {"steps_per_second": steps / seconds, "steps_vs_batched_stock": steps / seconds / theirs}


if __name__ == "__main__":
    print(json.dumps(measure(Bench(Path("runs/benchmark")).replay("demo"))))
