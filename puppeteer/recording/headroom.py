"""Whether a pool is worth routing, from the tasks recorded so far. Test tasks are left out: this guides choices."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from scipy.special import bdtr, betaincinv

from puppeteer.recording.replay import Recorded

# With less than both of these even in hindsight, a router has nothing to learn.
LEAST_GAIN, LEAST_SAVING = 0.02, 0.1
_TAIL = 0.025
_EQUAL = 1e-9


class Share(NamedTuple):
    """A figure from 0 to 1, and its 95% interval."""

    value: float
    low: float
    high: float


def share(value: float, tasks: float) -> Share:
    """By Clopper and Pearson, whose interval stays wide where a pilot saw nothing: 0 of 70 may be 5%."""
    value = min(max(float(value), 0.0), 1.0)
    hits, misses = value * tasks, (1 - value) * tasks
    low = betaincinv(hits, misses + 1, _TAIL) if hits else 0.0
    high = betaincinv(hits + 1, misses, 1 - _TAIL) if misses else 1.0
    return Share(value, float(low), float(high))


@dataclass(frozen=True)
class AgentFigures:
    score: Share  # the mean over tasks; of a reader, over all that it read
    answered: float  # the share of its steps with an answer
    cost: float  # of one call
    adds: int  # tasks on which it beats every cheaper agent
    idle: bool  # there are none, and it is never right or a cheaper agent is as accurate
    behind: int | None  # an agent that costs no more and is more accurate beyond chance
    guesses: bool  # among few options, it is not shown to beat chance; the headroom does not count it


@dataclass(frozen=True)
class CheckerFigures:
    on_right: Share  # its mean verdict on right drafts
    on_wrong: Share
    decided: float  # the share of its steps with a verdict
    cost: float  # of one call

    @property
    def tells_apart(self) -> bool:
        return self.on_right.low > self.on_wrong.high


@dataclass(frozen=True)
class Headroom:
    tasks: int
    agents: dict[int, AgentFigures]  # by position in env.yaml, cheapest first
    best: int  # the most accurate agent that needs no other
    rival: int | None  # the cheapest such agent that costs less, and is not less accurate beyond chance
    gain: Share  # in score over that agent, if the best step of each task were known in advance
    saving: Share  # of that agent's cost, if the cheapest step that is as right were known
    checkers: dict[int, CheckerFigures]  # by position in env.yaml

    @property
    def verdict(self) -> Literal["has", "may have", "shows no useful"]:
        if self.gain.low >= LEAST_GAIN or self.saving.low >= LEAST_SAVING:
            return "has"
        return "may have" if self.gain.value >= LEAST_GAIN or self.saving.value >= LEAST_SAVING else "shows no useful"


def measure_headroom(recorded: Recorded, over: int | None = None) -> Headroom | None:
    """Over the best agent, or the given one. None if fewer than two tasks outside the test split are fully recorded."""
    usable = recorded.tasks.with_row_index("task").filter("covered", pl.col("split") != "test")["task"]
    if len(usable) < 2:
        return None
    steps = _with_outlay(recorded.steps.drop("text"))
    steps = steps.with_columns(draft_score=pl.col("score").gather(pl.col("read").list.first()))
    steps = steps.filter(pl.col("task").is_in(usable.to_list()))
    checks = steps.filter(pl.col("agent").is_in(recorded.checkers)).sort("agent")
    checkers = {rows["agent"][0]: _checker_figures(rows) for rows in checks.partition_by("agent")}
    steps = steps.filter(~pl.col("agent").is_in(recorded.checkers))
    steps = steps.with_columns(task=pl.col("task").rank("dense") - 1)
    per_task = steps.group_by("agent", "task").agg(
        pl.col("score", "cost", "outlay").mean(),
        top=pl.col("score").max(),
        answered=pl.col("answer").is_not_null().mean(),
        alone=(pl.col("read").list.len() == 0).all(),
    )
    means = per_task.group_by("agent").agg(
        pl.col("score", "cost", "outlay", "answered").mean().round_sig_figs(12), pl.col("alone").all(), tasks=pl.len()
    )
    means = means.sort("outlay", "score", "agent", descending=[False, True, False])
    alone = means.filter("alone") if means["alone"].any() else means  # in logs, one agent may draft and revise
    best = alone.sort("score", descending=True, maintain_order=True)["agent"][0] if over is None else over
    scores = {agent: per_task.filter(agent=agent).sort("task")["score"].to_numpy() for agent in alone["agent"]}
    chances = _chances(steps) if recorded.extractor in ("choice", "yes_no") else {}
    agents = _figures(per_task, means, len(usable), chances | {best: -1.0})
    rivals = [a for a in scores if agents[a].cost < agents[best].cost and not _worse(scores[a], scores[best])]
    counted = steps.filter(pl.col("agent").is_in([agent for agent, own in agents.items() if not own.guesses]))
    baseline = per_task.filter(agent=best).select("task", wanted="score", paid="cost")
    return Headroom(len(usable), agents, best, next(iter(rivals), None), *_hindsight(counted, baseline), checkers)


def _checker_figures(steps: pl.DataFrame) -> CheckerFigures:
    def approval(drafts: pl.Expr) -> Share:
        """Drafts of one task are alike, so the interval counts tasks."""
        tasks = steps.drop_nulls("verdict").filter(drafts).group_by("task").agg(pl.col("verdict").mean())["verdict"]
        return share(float(tasks.sum()) / max(len(tasks), 1), len(tasks))

    right = pl.col("draft_score") >= 0.5
    decided, cost = steps.select(pl.col("verdict").is_not_null().mean(), pl.col("cost").mean()).row(0)
    return CheckerFigures(approval(right), approval(~right), decided, cost)


def _worse(scores: np.ndarray, others: np.ndarray) -> bool:
    """Beyond chance, by a sign test over the tasks."""
    wins, losses = int((scores > others).sum()), int((scores < others).sum())
    return bool(bdtr(wins, wins + losses, 0.5) < _TAIL)


def _hindsight(steps: pl.DataFrame, baseline: pl.DataFrame) -> tuple[Share, Share]:
    """The gain and the saving."""
    # Knowing that all will fail is no saving, or an agent that is cheap and always wrong would count as one.
    as_right = (pl.col("score") >= pl.col("wanted") - _EQUAL) & (pl.col("score") > 0)
    tasks = (
        steps.join(baseline, on="task")
        .group_by("task")
        .agg(
            gain=(pl.col("score") - pl.col("wanted")).max(),
            saved=(pl.col("paid") - pl.col("outlay")).filter(as_right).max().clip(0).fill_null(0),
            paid=pl.col("paid").first(),
        )
    )
    gain, saved, paid = (tasks[name].to_numpy() for name in ("gain", "saved", "paid"))
    # Where a few tasks hold most of the cost, the saving rests on those few.
    saving = share(saved.sum() / paid.sum(), paid.sum() ** 2 / (paid**2).sum()) if paid.any() else Share(0, 0, 0)
    return share(gain.mean(), len(gain)), saving


def _figures(
    per_task: pl.DataFrame, means: pl.DataFrame, count: int, chances: dict[int, float]
) -> dict[int, AgentFigures]:
    reached = np.zeros(count)  # the best score of each task among the agents so far
    leader: int | None = None  # the most accurate of them that needs no other
    leads = np.zeros(count)  # its scores
    agents, rows_of = {}, per_task.partition_by("agent", as_dict=True)
    for own in means.iter_rows(named=True):
        agent, score = own["agent"], share(own["score"], own["tasks"])
        tasks, top, scores = (rows_of[agent,][name].to_numpy() for name in ("task", "top", "score"))
        adds = int((top > reached[tasks]).sum())
        matched = scores.mean() <= leads[tasks].mean() + _EQUAL
        behind = leader if matched and _worse(scores, leads[tasks]) else None
        guesses = score.value > 0 and score.low <= chances.get(agent, -1.0)
        agents[agent] = AgentFigures(
            score, own["answered"], own["cost"], adds, bool(matched and not adds), behind, guesses
        )
        if not guesses:
            reached[tasks] = np.maximum(reached[tasks], top)
        if own["alone"] and not matched:
            leader, leads[tasks] = agent, scores
    return agents


def _chances(steps: pl.DataFrame) -> dict[int, float]:
    """By agent, the score that its answers would get on other tasks than their own."""
    right = steps.filter(score=1).unique("task", keep="first")["answer"].value_counts(normalize=True, name="chance")
    lucky = steps.join(right, on="answer", how="left").group_by("agent").agg(pl.col("chance").fill_null(0).mean())
    return dict(lucky.rows())


def _with_outlay(steps: pl.DataFrame) -> pl.DataFrame:
    """Add `outlay`: a step's cost with that of every step behind it."""
    costs = steps["cost"].to_numpy()
    outlay = costs.copy()
    behind: dict[int, set[int]] = {}
    for row, read in steps.with_row_index("row").filter(pl.col("read").list.len() > 0).select("row", "read").rows():
        behind[row] = set(read).union(*(behind.get(earlier, ()) for earlier in read))
        outlay[row] += costs[list(behind[row])].sum()
    return steps.with_columns(outlay=outlay)
