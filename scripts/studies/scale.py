"""The time and memory of a default `puppeteer train`: on each pool, and on simulated tables of growing size."""

import shutil
from collections.abc import Iterator

import numpy as np
import polars as pl
from scipy.special import expit

from puppeteer.recording.importing import import_calls
from scripts.studies.bench import POOLS, Bench, Row, timed_command


def simulated_calls(tasks: int, agents: int) -> pl.DataFrame:
    """Dearer agents are better, tasks vary in difficulty, and replies are 60 words drawn as unevenly as real ones."""
    rng = np.random.default_rng(0)

    def prose(count: int, words: int) -> pl.Series:
        drawn = pl.Series(np.minimum(rng.zipf(1.2, count * words), 50_000)).cast(pl.String)
        return ("w" + drawn).reshape((count, words)).arr.join(" ")

    task, agent = np.divmod(np.arange(tasks * agents), agents)
    skill = agent / (agents - 1)
    right = rng.random(len(task)) < expit(2 * skill + 1.5 * rng.normal(size=tasks)[task])
    answers = pl.Series(np.where(right, task, task + rng.integers(1, 6, len(task)))).cast(pl.String)
    phrases = prose(100_000, 20)
    sentences = [phrases.gather(rng.integers(len(phrases), size=len(task))) for _ in range(3)]
    return pl.DataFrame(
        {
            "question": (prose(tasks, 40) + " " + pl.Series(np.arange(tasks)).cast(pl.String)).gather(task),
            "agent": "agent-" + pl.Series(agent).cast(pl.String),
            "response": sentences[0] + " " + sentences[1] + " " + sentences[2] + ". The answer is " + answers,
            "gold": task,
            "cost": 50.0**skill * rng.uniform(0.7, 1.3, len(task)),
        }
    )


def timing(bench: Bench) -> Iterator[Row]:
    for name in ("demo", *POOLS):
        yield {"pool": name} | _timed(bench, bench.env(name))


def scale(bench: Bench) -> Iterator[Row]:
    for tasks, agents in ((12_000, 10), (120_000, 10), (12_000, 50)):
        folder = bench.work / "envs" / f"simulated-{tasks}-{agents}"
        if not (folder / "env.yaml").exists():
            import_calls(simulated_calls(tasks, agents), folder, "number")
        yield {"tasks": f"{tasks:,}", "agents": agents} | _timed(bench, str(folder))


def _timed(bench: Bench, env: str) -> Row:
    out = bench.work / "runs" / "timed"
    shutil.rmtree(out, ignore_errors=True)
    return {key: f"{value:.1f}" for key, value in timed_command("train", f"env={env}", f"out={out}").items()}
