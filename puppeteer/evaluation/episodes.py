"""episodes.jsonl: what each policy did on each held-out task, so that anyone can check the figures."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import polars as pl

from puppeteer.evaluation.trial import Source, Trial
from puppeteer.rollout.play import Outcomes
from puppeteer.router.files import replacing


def write_episodes(path: Path, trial: Trial, replay: Source, cost_weights: Sequence[float]) -> None:
    # With a null at the end, which row -1 picks.
    steps = replay.recorded.steps
    agents = pl.Series(replay.pool.agents).gather(steps["agent"]).extend_constant(None, 1)
    answers = steps["answer"].extend_constant(None, 1)
    task_ids = replay.recorded.tasks["task_id"].gather(trial.tasks)

    def lines(policy: str, weight: float, outcomes: Outcomes) -> pl.DataFrame:
        calls = agents.gather(outcomes.rows.ravel().astype(np.int64)).reshape((len(task_ids), -1))
        return pl.DataFrame(
            {
                "policy": policy,
                "task_id": task_ids,
                "cost_weight": weight,
                "calls": calls.arr.to_list().list.drop_nulls(),
                "answered_by": agents.gather(outcomes.returned),
                "answer": answers.gather(outcomes.returned),
                "score": outcomes.score,
                "cost": outcomes.cost * replay.pool.cost_unit,
            }
        )

    with replacing(path) as file:
        for policy, outcomes in trial.outcomes.items():
            for weight in cost_weights:
                file.write(lines(policy, weight, outcomes[trial.weights.index(weight)]).write_ndjson().encode())
