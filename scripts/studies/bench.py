"""What the studies share: the converted pools, runs of the command, and leads over the tuned cascade."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from puppeteer.evaluation.baselines.tuning import Tuner
from puppeteer.evaluation.measures import resampled_means, with_interval
from puppeteer.evaluation.settings import EvalSettings
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.rollout.play import Policy, play
from puppeteer.rollout.prepare import fit_replay, pool_of
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.training.settings import Training
from puppeteer.training.trainer import Trainer
from scripts.convert import convert

POOLS = ("math-roles", "mmlu-pro", "mixed")
WEIGHTS = EvalSettings().cost_weights
Row = dict[str, Any]
# A child's peak memory starts from its parent's, so the parent must be small.
_LAUNCHER = """
import resource, subprocess, sys, time
start = time.monotonic()
subprocess.run([sys.executable, "-m", "puppeteer", *sys.argv[1:]], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print([time.monotonic() - start, used.ru_utime + used.ru_stime, used.ru_maxrss / 2**20])
"""


@dataclass(frozen=True)
class Bench:
    work: Path
    sources: Path | None = None

    def env(self, name: str) -> str:
        if name == "demo":
            return name
        folder = self.work / "envs" / name
        if not (folder / "env.yaml").exists():
            convert(name.removesuffix("-reference"), folder, self.sources, name.endswith("-reference"))
        return str(folder)

    def run(self, name: str, seed: int = 0, *settings: str) -> Path:
        """The folder of `puppeteer train`, with its time and peak memory in timing.json."""
        out = self.work / "runs" / f"{name}-{seed}"
        if not (out / "timing.json").exists():
            timing = timed_command("train", f"env={self.env(name)}", f"out={out}", f"seed={seed}", *settings)
            (out / "timing.json").write_text(json.dumps(timing))
        return out

    def replay(self, name: str) -> Replay:
        return _fitted(self.env(name))


@lru_cache(maxsize=1)
def _fitted(folder: str) -> Replay:
    env = load_environment(folder)
    recorded = read_recorded(env)
    return fit_replay(pool_of(env, recorded), recorded)


def timed_command(*arguments: str) -> dict[str, float]:
    used = json.loads(subprocess.check_output([sys.executable, "-S", "-c", _LAUNCHER, *arguments]))
    return dict(zip(("seconds", "CPU seconds", "GB"), used, strict=True))


def trained(replay: Replay, **settings: Any) -> Router:
    return Trainer(replay, Training.model_validate(settings)).fit()


def with_agents(whole: Replay, kept: Sequence[int]) -> Replay:
    pool, recorded = whole.pool, whole.recorded
    agents, reads, calls = zip(*((pool.agents[a], pool.reads[a], pool.calls[a]) for a in kept), strict=True)
    renumbered = pl.col("agent").replace_strict(kept, range(len(kept)), return_dtype=pl.Int32)
    steps = recorded.steps.filter(pl.col("agent").is_in(kept)).with_columns(renumbered)
    return fit_replay(
        replace(pool, agents=agents, reads=reads, calls=calls), replace(recorded, steps=steps, calls=calls)
    )


def resplit(recorded: Recorded, splits: np.ndarray) -> Recorded:
    return replace(recorded, tasks=recorded.tasks.with_columns(split=splits))


def utilities(replay: Replay, policies: Sequence[Policy], **conditions: Any) -> np.ndarray:
    """[test tasks]: the mean over WEIGHTS, with a policy for each."""
    tasks = replay.tasks("test", covered=True)
    played = [play(replay, p, replay.start(tasks, w, **conditions)) for p, w in zip(policies, WEIGHTS, strict=True)]
    return np.mean([100 * (one.score - weight * one.cost) for one, weight in zip(played, WEIGHTS, strict=True)], 0)


def against_cascade(replay: Replay, policy: Policy, **conditions: Any) -> np.ndarray:
    """[2, test tasks]: the utilities of a policy, and of the cascade that is tuned for the same conditions."""
    tuner = Tuner(replay, replay.tasks("train", "validation", covered=True), **conditions)
    pairs = ([policy] * len(WEIGHTS), tuner.cascades(WEIGHTS))
    return np.array([utilities(replay, policies, **conditions) for policies in pairs])


def compared(*pairs: np.ndarray) -> Row:
    """The mean of some results of `against_cascade` on the same tasks."""
    ours, cascade = np.mean(pairs, 0)
    lead = with_interval(resampled_means({"lead": ours - cascade})["lead"])
    return {
        "router": f"{ours.mean():.2f}",
        "cascade": f"{cascade.mean():.2f}",
        "lead (95%)": "{value:+.2f} ({low:+.2f}, {high:+.2f})".format(**lead),
    }
