"""episodes.jsonl: what each policy did on each held-out task, so that anyone can check the figures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from puppeteer.evaluation.trial import Source, Trial, agents_of
from puppeteer.rollout.play import Outcomes
from puppeteer.router.files import replacing


def write_episodes(path: Path, trial: Trial, source: Source, cost_weights: Sequence[float]) -> None:
    steps = source.recorded.steps
    # Each ends with a null, which -1 picks.
    names = pl.Series([*source.pool.agents, None])
    answers = steps["answer"].extend_constant(None, 1).rechunk()
    samples = steps.get_column("sample", default=pl.Series([None] * len(steps), dtype=pl.Int32))
    agent_of, task_ids = agents_of(source), source.recorded.tasks["task_id"].gather(trial.tasks)

    def lines(policy: str, outcomes: Outcomes) -> pl.DataFrame:
        rows = outcomes.rows.reshape(len(task_ids), -1)
        made = rows >= 0
        counts, called = made.sum(1), rows[made]
        caps = np.zeros(len(called), int) if outcomes.caps is None else outcomes.caps.reshape(rows.shape)[made]
        calls = pl.DataFrame({"episode": np.nonzero(made)[0], "agent": names.gather(agent_of[called])})
        calls = calls.with_columns(sample=samples.gather(called), max_tokens=pl.Series(caps).replace(0, None))
        grouped = calls.group_by("episode", maintain_order=True).agg(steps=pl.struct("agent", "sample", "max_tokens"))
        own = grouped["steps"].extend_constant([], 1).gather(np.where(counts > 0, (counts > 0).cumsum() - 1, -1))
        gave = (rows == outcomes.returned[:, None]) & made
        return pl.DataFrame(
            {
                "policy": policy,
                "task_id": task_ids,
                "cost_weight": None,
                "calls": own.list.eval(pl.element().struct.field("agent")),
                "steps": own,
                "answer_step": pl.Series(
                    np.where(gave.any(1), (made.cumsum(1) - 1)[range(len(rows)), gave.argmax(1)], -1)
                ).replace(-1, None),
                "answered_by": names.gather(agent_of[outcomes.returned]),
                "answer": answers.gather(outcomes.returned),
                "score": outcomes.score,
                "cost": outcomes.cost * source.pool.cost_unit,
                **({} if trial.folds is None else {"fold": trial.folds}),
            }
        )

    with replacing(path) as file:
        for policy in trial.outcomes:
            tables: dict[int, pl.DataFrame] = {}  # a fixed policy has one outcome for many weights
            for weight in dict.fromkeys([*cost_weights, trial.choice.weight, *trial.fold_weights]):
                if id(outcomes := trial.at(policy, weight)) not in tables:
                    tables[id(outcomes)] = lines(policy, outcomes)
                tables[id(outcomes)].with_columns(cost_weight=weight).write_ndjson(file)
