"""How well pilots foretell a whole recording: `python -m scripts.studies.pilots ENV ...`."""

import sys
from dataclasses import replace

import numpy as np
import polars as pl

from puppeteer.cli.check import PILOT_TASKS
from puppeteer.pool.environment import load_environment
from puppeteer.recording.estimate import cost_margin
from puppeteer.recording.headroom import measure_headroom, share
from puppeteer.recording.replay import read_recorded

PILOTS = 400


def row(name: str) -> str:
    env = load_environment(name)
    recorded, rng = read_recorded(env), np.random.default_rng(0)
    recorded = replace(recorded, steps=recorded.steps.with_columns(text=pl.lit("")))
    truth = measure_headroom(recorded)
    covered = np.flatnonzero(recorded.tasks["covered"])
    costs = np.bincount(recorded.steps["task"], recorded.steps["cost"])
    held, errors, idle = [], [], []
    for _ in range(PILOTS):
        drawn = rng.choice(covered, PILOT_TASKS, replace=False)
        tasks = recorded.tasks.with_columns(covered=pl.int_range(pl.len()).is_in(drawn.tolist()))
        pilot = measure_headroom(replace(recorded, tasks=tasks))
        rest, owed = len(covered) - PILOT_TASKS, costs[covered].sum() - costs[drawn].sum()
        cost = costs[drawn].mean() * rest
        errors.append(abs(cost / owed - 1))
        held.append(
            (
                pilot.verdict == truth.verdict,
                pilot.gain.low <= truth.gain.value <= pilot.gain.high,
                pilot.saving.low <= truth.saving.value <= pilot.saving.high,
                abs(cost - owed) <= cost_margin(costs[drawn].tolist(), rest, cost),
            )
        )
        most = share(0, pilot.tasks).high
        idle += [truth.agents[agent].adds / truth.tasks <= most for agent, own in pilot.agents.items() if own.idle]
    shares = " | ".join(f"{figure:.0%}" for figure in (*np.mean(held, axis=0), np.mean(idle)))
    return f"| {env.name} | {truth.verdict} | {shares} | {np.median(errors):.1%} |"


if __name__ == "__main__":
    print(
        "| Pool | Verdict | Same verdict | Gain held | Saving held | Cost held | Idle bound held | Median cost error |"
    )
    for name in sys.argv[1:]:
        print(row(name), flush=True)
