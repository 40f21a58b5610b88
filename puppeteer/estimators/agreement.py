"""Choosing how free-text answers are compared: as whole texts, or by their key words."""

from dataclasses import replace

import numpy as np
import polars as pl

from puppeteer.recording.replay import Recorded
from puppeteer.router.workflows.pool.pool import Pool
from puppeteer.router.workflows.pool.state import agree

_TASKS, _REPLIES = 400, 8  # that are compared


def prefers_key_words(pool: Pool, recorded: Recorded, train: np.ndarray) -> bool:
    """Whether agreement by key words tells better, on training tasks, that two replies are both right."""
    if pool.extractor != "text":
        return False
    steps = recorded.steps.filter(pl.col("task").is_in(np.flatnonzero(train)[:_TASKS]), pl.col("answer").is_not_null())
    steps = (
        steps.filter(pl.int_range(pl.len()).over("task") < _REPLIES).select("task", "answer", "score").with_row_index()
    )
    pairs = steps.join(steps, on="task").filter(pl.col("index") < pl.col("index_right")).sort("index", "index_right")
    both = np.minimum(pairs["score"].to_numpy(), pairs["score_right"].to_numpy())
    questions = recorded.tasks["question"].gather(steps["task"])

    def telling(compared: Pool) -> float:
        signed = np.array(list(map(compared.signature, steps["answer"], questions)), np.uint64)
        same = agree(compared, signed[pairs["index"].to_numpy()], signed[pairs["index_right"].to_numpy()])
        return float(np.corrcoef(same, both)[0, 1]) if len(both) > 1 and same.std() * both.std() else 0.0

    return telling(replace(pool, key_words=True)) > telling(replace(pool, key_words=False)) + 0.05
