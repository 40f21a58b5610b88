"""What the studies share: the converted pools, runs of the command, and leads over the strongest baseline."""

import json
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from puppeteer.evaluation.baselines.tuning import Tuner
from puppeteer.evaluation.curves import measured
from puppeteer.evaluation.measures import resampled_means, with_interval
from puppeteer.evaluation.settings import EvalSettings
from puppeteer.evaluation.trial import CASCADE, THRESHOLD, UNTRAINED
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.rollout.play import Policy, play
from puppeteer.rollout.prepare import fit_replay, pool_of
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.policy.network import untrained_action
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.protocol import Choose
from puppeteer.training.pool import fit_pool, selected
from puppeteer.training.settings import Training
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
        if name == "demo" or (Path(name) / "env.yaml").exists():
            return name
        folder = self.work / "envs" / name
        if not (folder / "env.yaml").exists():
            convert(name, folder, self.sources)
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
    training = Training.model_validate(settings)
    return measured(selected(fit_pool(replay, training)[0].router(), replay, training)[0], replay)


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


def acting(replay: Replay, choose: Choose | Router) -> Policy:
    return (
        partial(choose.workflow.act, choose.policy)
        if isinstance(choose, Router)
        else partial(replay.workflow.act, choose)
    )


def utility_of(replay: Replay, choose: Choose | Router, **conditions: Any) -> np.ndarray:
    """[test tasks]: the mean over WEIGHTS."""
    return utilities(replay, [acting(replay, choose)] * len(WEIGHTS), **conditions)


class Comparison(NamedTuple):
    ours: np.ndarray  # [test tasks]: utilities
    theirs: np.ndarray
    baseline: str


def from_files(run: Path) -> Comparison:
    """A run's router beside the baseline that its verdict is against."""
    results = json.loads((run / "eval.json").read_text())
    utility = 100 * (pl.col("score") - pl.col("cost_weight") * pl.col("cost") / results["cost_unit"])
    columns = {"policy": pl.String, "task_id": pl.String} | dict.fromkeys(("cost_weight", "score", "cost"), pl.Float64)
    episodes = pl.read_ndjson(run / "episodes.jsonl", schema=columns).filter(
        pl.col("cost_weight").is_in(results["cost_weights"])
    )
    means, rival = episodes.group_by("policy", "task_id").agg(utility=utility.mean()), results["verdict"]["against"]
    ours, theirs = (means.filter(policy=policy).sort("task_id")["utility"].to_numpy() for policy in ("learned", rival))
    return Comparison(ours, theirs, rival)


def against_best(replay: Replay, choose: Choose | Router, **conditions: Any) -> Comparison:
    """A policy beside the baseline that does best on the test tasks, each being tuned for the same conditions."""
    pool, tuner = replay.pool, Tuner(replay, replay.tasks("train", "validation", covered=True), **conditions)
    cascades, by_belief = tuner.plans(WEIGHTS)
    tuned: dict[str, list[Cascade]] = {
        CASCADE: cascades,
        THRESHOLD: by_belief,
        "one-shot": [Cascade(())] * len(WEIGHTS),
        "best single": list(map(tuner.best_single, WEIGHTS)),
        "majority vote": list(map(tuner.majority_vote, WEIGHTS)),
    }
    for agent in (agent for agent in pool.answerers if tuner.available[agent]):
        tuned[f"single:{pool.agents[agent]}"] = [tuner.single(agent, weight) for weight in WEIGHTS]
    baselines = {
        name: utilities(replay, [partial(cascade.act, pool, replay.estimates) for cascade in chosen], **conditions)
        for name, chosen in tuned.items()
    }
    baselines[UNTRAINED] = utility_of(replay, partial(untrained_action, replay.workflow.layout), **conditions)
    best = max(baselines, key=lambda name: baselines[name].mean())
    return Comparison(utility_of(replay, choose, **conditions), baselines[best], best)


def compared(*comparisons: Comparison) -> Row:
    """The mean of some comparisons on the same tasks."""
    ours, theirs = np.mean([(one.ours, one.theirs) for one in comparisons], 0)
    lead = with_interval(resampled_means({"lead": ours - theirs})["lead"])
    return {
        "router": f"{ours.mean():.2f}",
        "best baseline": f"{theirs.mean():.2f}",
        "which": ", ".join(dict.fromkeys(one.baseline for one in comparisons)),
        "lead (95%)": "{value:+.2f} ({low:+.2f}, {high:+.2f})".format(**lead),
    }
