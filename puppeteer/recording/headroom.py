"""Whether a pool is worth routing, from the tasks recorded so far. Test tasks are left out: this guides choices."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from puppeteer.recording.replay import Recorded


@dataclass(frozen=True)
class AgentFigures:
    score: float  # the mean over tasks; of a reader, over all that it read
    answered: float  # the share of its steps with an answer
    cost: float  # of one call
    adds: int  # tasks on which it beats every cheaper agent


@dataclass(frozen=True)
class Headroom:
    tasks: int
    agents: dict[int, AgentFigures]  # by position in env.yaml, cheapest first
    best: int  # the most accurate agent that needs no other
    gain: float  # in score over that agent, if the best step of each task were known in advance
    gain_margin: float  # half the width of its 95% interval
    saving: float  # the share of that agent's cost, if the cheapest step that is as good were known


def measure_headroom(recorded: Recorded) -> Headroom | None:
    """None if fewer than two tasks outside the test split are fully recorded."""
    usable = recorded.tasks.with_row_index("task").filter("covered", pl.col("split") != "test")
    if usable.height < 2:
        return None
    steps = _with_outlay(recorded.steps).filter(pl.col("task").is_in(usable["task"].to_list()))
    per_task = steps.group_by("agent", "task").agg(
        pl.col("score", "cost", "outlay").mean(),
        top=pl.col("score").max(),
        answered=pl.col("answer").is_not_null().mean(),
        alone=(pl.col("read").list.len() == 0).all(),
    )
    means = per_task.group_by("agent").agg(pl.col("score", "cost", "outlay", "answered").mean(), pl.col("alone").all())
    means = means.sort("outlay", "agent")
    reached = np.zeros(recorded.tasks.height)  # the best score of each task among the agents so far
    agents = {}
    for agent, score, answered, cost in means.select("agent", "score", "answered", "cost").rows():
        rows = per_task.filter(agent=agent)
        tasks, top = rows["task"].to_numpy(), rows["top"].to_numpy()
        agents[agent] = AgentFigures(score, answered, cost, int((top > reached[tasks]).sum()))
        reached[tasks] = np.maximum(reached[tasks], top)

    best = means.filter("alone").sort("score", descending=True, maintain_order=True)["agent"][0]
    baseline = per_task.filter(agent=best).select("task", wanted="score")
    gains = reached[baseline["task"].to_numpy()] - baseline["wanted"].to_numpy()
    as_good = steps.join(baseline, on="task").filter(pl.col("score") >= pl.col("wanted") - 1e-9)
    least = as_good.group_by("task").agg(pl.col("outlay").min())["outlay"].to_numpy().mean()
    saving = 1 - least / agents[best].cost if agents[best].cost else 0.0
    margin = 1.96 * gains.std(ddof=1) / np.sqrt(len(gains))
    return Headroom(usable.height, agents, best, float(gains.mean()), float(margin), float(saving))


def _with_outlay(steps: pl.DataFrame) -> pl.DataFrame:
    """Add `outlay`: a step's cost with that of every step behind it."""
    costs = steps["cost"].to_numpy()
    outlay = costs.copy()
    behind: dict[int, set[int]] = {}
    for row, read in steps.with_row_index("row").filter(pl.col("read").list.len() > 0).select("row", "read").rows():
        behind[row] = set(read).union(*(behind.get(earlier, ()) for earlier in read))
        outlay[row] += costs[list(behind[row])].sum()
    return steps.with_columns(outlay=outlay)
