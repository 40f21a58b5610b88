"""episodes.jsonl: what each policy did on each held-out task, so that anyone can check the figures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from puppeteer.evaluation.trial import Source, Trial, agents_of
from puppeteer.rollout.play import Outcomes
from puppeteer.router.files import replacing


def write_episodes(path: Path, trial: Trial, replay: Source, cost_weights: Sequence[float]) -> None:
    # Both end with a null, which -1 picks.
    names = pl.Series([*replay.pool.agents, None])
    answers = replay.recorded.steps["answer"].extend_constant(None, 1).rechunk()
    agent_of, task_ids = agents_of(replay), replay.recorded.tasks["task_id"].gather(trial.tasks)

    def lines(policy: str, outcomes: Outcomes) -> pl.DataFrame:
        longest = max(np.count_nonzero((outcomes.rows >= 0).any((0, 1))), 1)  # most baselines make one call
        rows = outcomes.rows[:, :, :longest].reshape(len(task_ids), -1)
        calls = names.gather(agent_of[rows.ravel()]).reshape(rows.shape)
        return pl.DataFrame(
            {
                "policy": policy,
                "task_id": task_ids,
                "cost_weight": None,
                "calls": calls.arr.to_list().list.drop_nulls(),
                "answered_by": names.gather(agent_of[outcomes.returned]),
                "answer": answers.gather(outcomes.returned),
                "score": outcomes.score,
                "cost": outcomes.cost * replay.pool.cost_unit,
            }
        )

    with replacing(path) as file:
        for policy in trial.outcomes:
            tables: dict[int, pl.DataFrame] = {}  # a fixed policy has one outcome for many weights
            for weight in cost_weights:
                if id(outcomes := trial.at(policy, weight)) not in tables:
                    tables[id(outcomes)] = lines(policy, outcomes)
                tables[id(outcomes)].with_columns(cost_weight=weight).write_ndjson(file)
