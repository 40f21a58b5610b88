"""Training speed beside stock MaskablePPO, in CPU seconds on one thread. The last line printed is JSON.

python scripts/benchmark_speed.py [POOL ...] [--from DIR] [--work DIR] [--tune]

Stock gets our network, starting weights and features on `make_vec_env`. Each side is validated after every update, off
the clock, and stops when its utility first comes within 0.3 of the one that our whole run of that seed ends with.
In a pool whose starting weights come from imitation, its time counts for both sides.
"""

import argparse
import json
import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import geometric_mean, median
from time import process_time
from typing import Any, NamedTuple

import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import Logger

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that this runs as a file too, not only with -m

from puppeteer.rollout.gym.vec_env import make_vec_env
from puppeteer.rollout.play import play
from puppeteer.rollout.replay import Replay
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.training.base import one_thread
from puppeteer.training.policy import RowPolicy
from puppeteer.training.settings import Training
from puppeteer.training.trainer import Trainer
from scripts.studies.bench import WEIGHTS, Bench, acting

MARGIN = 0.3  # of utility
SEEDS, TUNING_SEEDS = (0, 1, 2), (3, 4, 5)
FINALISTS = 5
MOST_SECONDS = 4.0  # a stock run that has not reached the target by then counts as if it had


@dataclass(frozen=True)
class Stock:
    """The settings of stock MaskablePPO. A batch is `copies` × `steps` / `minibatches` decisions."""

    copies: int = 512
    steps: int = 4
    minibatches: int = 2
    epochs: int = 2
    learning_rate: float = 4e-3

    def model(self, replay: Replay, seed: int, start: dict[str, np.ndarray]) -> MaskablePPO:
        layout, batch = replay.workflow.layout, self.copies * self.steps // self.minibatches
        options: dict[str, Any] = {"gamma": 1.0, "policy_kwargs": {"layout": layout}, "seed": seed, "device": "cpu"}
        env = make_vec_env(replay, self.copies)
        model = MaskablePPO(RowPolicy, env, self.learning_rate, self.steps, batch, self.epochs, **options)
        model.policy.mlp_extractor.adopt(start, layout)  # type: ignore[operator]
        model.set_logger(Logger(None, []))
        return model


# The finalists of --tune. The time to a target is noisy, so each is raced, and the fastest counts.
STOCK = {
    "demo": [
        Stock(512, 4, 2, 4, 8e-3),
        Stock(256, 4, 2, 4, 8e-3),
        Stock(512, 4, 2, 8, 8e-3),
        Stock(512, 4, 1, 4, 8e-3),
        Stock(1024, 4, 2, 4, 8e-3),
    ],
    "math-roles": [
        Stock(256, 4, 2, 4, 4e-3),
        Stock(256, 4, 2, 2, 4e-3),
        Stock(128, 4, 2, 2, 4e-3),
        Stock(256, 8, 2, 2, 4e-3),
        Stock(512, 4, 2, 4, 4e-3),
    ],
}


def validation_utility(replay: Replay, model: Any) -> float:
    tasks, choose = replay.tasks("validation", covered=True), Router(replay.workflow, weights_of(model)).choose
    weight = np.repeat(WEIGHTS, len(tasks))
    played = play(replay, acting(replay, choose), replay.start(np.tile(tasks, len(WEIGHTS)), weight))
    return float(100 * (played.score - weight * played.cost).mean())


def weights_of(model: Any) -> dict[str, np.ndarray]:
    return model.policy.mlp_extractor.arrays()


def timed(work: Callable[[], object]) -> float:
    start = process_time()
    work()
    return process_time() - start


class Stopwatch(BaseCallback):
    """It ends our training at the target. Its clock stands still while it validates."""

    def __init__(self, replay: Replay, target: float) -> None:
        super().__init__()
        self.replay, self.target, self.seconds, self._since = replay, target, 0.0, process_time()

    def _on_training_start(self) -> None:
        self.start, self.imitation = weights_of(self.model), process_time() - self._since
        self._since = process_time()

    def _on_step(self) -> bool:
        self.seconds += process_time() - self._since
        reached = validation_utility(self.replay, self.model) >= self.target
        self._since = process_time()
        return not reached


class Ours(NamedTuple):
    seed: int
    start: dict[str, np.ndarray]  # the weights before the first round
    target: float
    seconds: float  # from the first round to the target
    imitation: float  # seconds, before the first round
    steps_per_second: float  # over the whole run, imitation included


def ours(replay: Replay, seed: int, **algorithm: Any) -> Ours:
    """A whole run gives the target. The same run is then repeated up to it."""
    settings = Training.model_validate({"seed": seed, "algorithm": algorithm})
    collector = ReplayCollector(replay, settings.reward, settings.conditions.for_pool(replay))
    whole = Trainer(collector, settings)
    seconds = timed(whole.fit)
    again = Trainer(collector, settings)
    again.fit(callbacks=[watch := Stopwatch(replay, validation_utility(replay, whole.model) - MARGIN)])
    return Ours(seed, watch.start, watch.target, watch.seconds, watch.imitation, whole.model.num_timesteps / seconds)


def stock_seconds(replay: Replay, stock: Stock, run: Ours, most: float = MOST_SECONDS) -> float:
    model, seconds = stock.model(replay, run.seed, run.start), 0.0
    with one_thread():
        while seconds < most:
            seconds += timed(lambda: model.learn(1, reset_num_timesteps=False))
            if validation_utility(replay, model) >= run.target:
                break
    return min(seconds, most)


def tuned(replay: Replay, runs: Sequence[Ours], best: Stock) -> list[Stock]:
    """Halve and double each setting in turn, for as long as that brings the targets of these runs sooner."""
    most, tried = MOST_SECONDS, dict[Stock, float]()

    def seconds(stock: Stock) -> float:
        if stock not in tried:
            tried[stock] = geometric_mean(stock_seconds(replay, stock, run, most) for run in runs)
            print(f"{stock}: {tried[stock]:.2f} s", flush=True)
        return tried[stock]

    before = None
    while best != before:
        before = best
        for name in asdict(best):
            most, value = min(3 * seconds(best), most), getattr(best, name)
            others = (replace(best, **{name: type(value)(value * factor)}) for factor in (0.5, 2))
            best = min([best, *(other for other in others if getattr(other, name))], key=seconds)
    return sorted(tried, key=seconds)[:FINALISTS]


def stock_rate(replay: Replay, run: Ours, rounds: int = 8) -> float:
    """Steps a second on 2,048 copies, with our number of updates on a round of about our size."""
    algorithm = Training().algorithm
    stock = Stock(
        2048, math.ceil(3 * algorithm.groups * algorithm.group_size / 2048), algorithm.minibatches, algorithm.epochs
    )
    model, steps = stock.model(replay, run.seed, run.start), rounds * stock.copies * stock.steps
    with one_thread():
        return steps / timed(lambda: model.learn(steps))


def measure(replay: Replay, finalists: Sequence[Stock]) -> dict[str, Any]:
    runs = [ours(replay, seed) for seed in SEEDS]
    raced = {stock: [stock_seconds(replay, stock, run) for run in runs] for stock in finalists}
    stock, theirs = min(raced.items(), key=lambda entry: median(entry[1]))
    rate, their_rate = median(run.steps_per_second for run in runs), stock_rate(replay, runs[0])
    seconds, imitation = median(run.seconds for run in runs), median(run.imitation for run in runs)
    return {
        "time_to_quality_vs_best_stock": round((imitation + median(theirs)) / (imitation + seconds), 2),
        "steps_vs_batched_stock": round(rate / their_rate, 2),
        "targets": [round(run.target, 2) for run in runs],
        "seconds": [round(run.seconds, 3) for run in runs],
        "stock_seconds": [round(one, 3) for one in theirs],
        "imitation_seconds": round(imitation, 2),
        "steps_per_second": round(rate),
        "stock_steps_per_second": round(their_rate),
        "stock": asdict(stock),
    }


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "pools", nargs="*", default=list(STOCK), help="names or folders; demo and math-roles by default"
    )
    parser.add_argument("--from", dest="sources", type=Path, help="the sources' files; downloaded by default")
    parser.add_argument("--work", type=Path, default=Path("runs/benchmark"))
    parser.add_argument("--tune", action="store_true", help="search for stock's settings first, on other seeds")
    given, figures = parser.parse_args(words), {}
    for pool in given.pools:
        try:
            replay, name = Bench(given.work, given.sources).replay(pool), Path(pool).name
        except PuppeteerError as error:
            print(f"{pool} is left out: {error}", file=sys.stderr)
            continue
        finalists = STOCK.get(name, [Stock()])
        if given.tune or name not in STOCK:
            finalists = tuned(replay, [ours(replay, seed) for seed in TUNING_SEEDS], finalists[0])
        figures[name] = measure(replay, finalists)
    if not figures:
        sys.exit("error: no pool could be measured")
    ratios = ("time_to_quality_vs_best_stock", "steps_vs_batched_stock")
    print(json.dumps({ratio: min(one[ratio] for one in figures.values()) for ratio in ratios} | {"pools": figures}))


if __name__ == "__main__":
    main()
