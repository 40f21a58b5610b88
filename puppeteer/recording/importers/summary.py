"""What an import found: each agent's calls, the tasks that are fully covered, and advice."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from puppeteer.recording.logged_steps import covered_tasks, replayable, usual_calls
from puppeteer.tasks.tables import listed
from puppeteer.tasks.task import SPLITS

MAX_CALLS = 32


@dataclass(frozen=True)
class Imported:
    """What an import made. Printed, it is the summary for the user."""

    folder: Path
    grader: str | None  # None if the logs' own scores were enough
    extractor: str | None
    agents: pl.DataFrame  # agent, tasks, calls (per episode), accuracy, unanswered, approved, reads
    tasks: dict[str, int]  # by split
    covered: dict[str, int]  # by split: the tasks that hold every call that a policy could make
    notes: tuple[str, ...]

    def __str__(self) -> str:
        total, covered = sum(self.tasks.values()), sum(self.covered.values())
        width = max(map(len, ["agent", *self.agents["agent"]]))
        scores = f"the {self.grader} grader" if self.grader else "the table"
        answers = f"read as {self.extractor}" if self.extractor else "as given"
        return "\n".join(
            [
                f"{self.folder}: {total:,} tasks ({_by_split(self.tasks)}); scores from {scores}, answers {answers}.",
                f"{'agent':<{width}}  coverage  calls  accuracy  no answer",
                *(
                    f"{agent:<{width}}  {tasks / total:>8.1%}  {calls:>5}  "
                    + (f"{_share(accuracy):>8}  {unanswered:>9.1%}" if approved is None else f"approves {approved:.1%}")
                    for agent, tasks, calls, accuracy, unanswered, approved, _ in self.agents.rows()
                ),
                f"Fully covered: {covered:,} of {total:,} tasks ({_by_split(self.covered)}).",
                *self.notes,
            ]
        )


def agent_figures(calls: pl.DataFrame) -> pl.DataFrame:
    """An agent that reads others keeps all its calls, since each may be the only one that read its draft."""
    calls = calls.select(
        "agent", "sample", "score", "verdict", pl.col("answer").is_null(), pl.col("reads").list.len() > 0
    )
    reads = pl.col("reads").any()
    usual = pl.col("agent").replace_strict(usual_calls(calls)).clip(upper_bound=MAX_CALLS)
    most = pl.when(reads.over("agent")).then(pl.col("sample").max().over("agent") + 1).otherwise(usual)
    return (
        calls.with_columns(calls=most)
        .filter(pl.col("sample") < pl.col("calls"))
        .group_by("agent", maintain_order=True)
        .agg(
            tasks=(pl.col("sample") == 0).sum(),
            calls=pl.col("calls").first(),
            accuracy=pl.col("score").mean(),
            unanswered=pl.col("answer").mean(),
            approved=pl.col("verdict").mean(),
            reads=reads,
        )
    )


def coverage(calls: pl.DataFrame, agents: pl.DataFrame) -> tuple[dict[str, int], dict[str, int]]:
    """By split, the tasks, and those of them that are fully covered."""
    most = dict(agents.select("agent", "calls").rows())
    tasks = calls.select("task_id", "split").unique()
    chosen = pl.col("routed").all().over("task_id") if calls["routed"].any() else pl.lit(False)
    held = replayable(calls.select("task_id", "agent", "sample", "reads", score=pl.when(~chosen).then("score")), most)
    covered = tasks.filter(pl.col("task_id").is_in(covered_tasks(held, most).implode()))
    every, full = ({split: int((part["split"] == split).sum()) for split in SPLITS} for part in (tasks, covered))
    return every, full


def advice(calls: pl.DataFrame, agents: pl.DataFrame, tasks: dict[str, int], covered: dict[str, int]) -> list[str]:
    notes = []
    if unscored := calls["score"].null_count():
        notes.append(f"{unscored:,} calls have no score or gold answer. They are stored, and used once they have one.")
        notes.append("`puppeteer record` can have a judge score them, and add other agents' calls; see from-logs.md.")
    if (
        spare := calls.select("agent", "sample")
        .join(agents, on="agent")
        .filter(pl.col("sample") >= pl.col("calls"))
        .height
    ):
        notes.append(
            f"{spare:,} repeats that few tasks have are stored but unused; raise `calls` in env.yaml to use them."
        )
    if empty := [split for split in SPLITS if not tasks[split]]:
        notes.append(f"No task is in {' or '.join(empty)}; log more tasks, or change the split column.")
    if tasks["test"] and not covered["test"] and unscored < calls.height:
        notes.append(
            "Policies are compared on fully covered test tasks, and there are none; log every agent on some tasks, or "
            "remove the rarest agents from env.yaml."
        )
    return notes


def estimated_note(calls: pl.DataFrame) -> str:
    """What the summary and env.yaml say of estimated tokens; empty if there are none."""
    names = calls.select("agent", "estimated_tokens").filter("estimated_tokens")["agent"]
    if names.is_empty():
        return ""
    return (
        f"The tokens of {len(names):,} calls by {listed(names.unique(maintain_order=True).to_list())} are estimated "
        "from the question and the reply, so they leave out prompts and hidden reasoning."
    )


def _share(accuracy: float | None) -> str:
    return "unknown" if accuracy is None else f"{accuracy:.1%}"


def _by_split(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {split}" for split, count in counts.items())
