"""How well pilots foretell a whole recording: `python -m scripts.studies.pilots ENV ...`."""

import sys
from dataclasses import replace
from functools import cache, partial

import numpy as np
import polars as pl

from puppeteer.cli.check import PILOT_TASKS
from puppeteer.pool.environment import load_environment
from puppeteer.recording.estimate import cost_margin
from puppeteer.recording.headroom import Headroom, measure_headroom, share
from puppeteer.recording.replay import Recorded, read_recorded

PILOTS = 400


def measured(recorded: Recorded, over: int | None = None) -> Headroom:
    return measure_headroom(recorded, over) or sys.exit("too few tasks are fully recorded")


def row(name: str) -> str:
    env = load_environment(name)
    recorded, rng = read_recorded(env), np.random.default_rng(0)
    recorded = replace(recorded, steps=recorded.steps.with_columns(text=pl.lit("")))
    truth, over = measured(recorded), cache(partial(measured, recorded))
    covered = np.flatnonzero(recorded.tasks["covered"])
    costs = np.bincount(recorded.steps["task"], recorded.steps["cost"])
    held, errors, idle = [], [], []
    for _ in range(PILOTS):
        drawn = rng.choice(covered, PILOT_TASKS, replace=False)
        tasks = recorded.tasks.with_columns(covered=pl.int_range(pl.len()).is_in(drawn.tolist()))
        pilot = measured(replace(recorded, tasks=tasks))
        rest, owed = len(covered) - PILOT_TASKS, costs[covered].sum() - costs[drawn].sum()
        cost = costs[drawn].mean() * rest
        errors.append(abs(cost / owed - 1))
        held.append(
            (
                pilot.verdict == truth.verdict,
                pilot.best == truth.best,
                pilot.gain.low <= over(pilot.best).gain.value <= pilot.gain.high,
                pilot.saving.low <= over(pilot.best).saving.value <= pilot.saving.high,
                abs(cost - owed) <= cost_margin(costs[drawn].tolist(), rest, cost),
            )
        )
        most = share(0, pilot.tasks).high
        idle += [truth.agents[agent].adds / truth.tasks <= most for agent, own in pilot.agents.items() if own.idle]
    shares = " | ".join(f"{figure:.0%}" for figure in np.mean(held, axis=0))
    return f"| {env.name} | {truth.verdict} | {shares} | {sum(idle):,} of {len(idle):,} | {np.median(errors):.1%} |"


if __name__ == "__main__":
    print("| Pool | Verdict | Same verdict | Same best | Gain | Saving | Cost | Adds nothing | Median cost error |")
    for name in sys.argv[1:]:
        print(row(name), flush=True)
