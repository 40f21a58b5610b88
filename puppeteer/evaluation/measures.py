"""Utility and saving, with paired bootstrap intervals: every policy is measured on the same resamples of the tasks."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np

RESAMPLES = 1000
K = TypeVar("K")


def resampled_means(columns: Mapping[K, np.ndarray], questions: np.ndarray | None = None) -> dict[K, np.ndarray]:
    """For each column of values per task, [1 + RESAMPLES]: its mean, then its mean in each resample.

    Tasks with the same entry in `questions` are drawn together, as repeats are not independent evidence.
    """
    values, rng = np.array(list(columns.values()), np.float32).T, np.random.default_rng(0)
    distinct, question = np.unique(np.arange(len(values)) if questions is None else questions, return_inverse=True)
    size, means = len(distinct), [np.array([[column.mean() for column in columns.values()]])]
    for _ in range(RESAMPLES // 50):
        drawn = [np.bincount(rng.integers(size, size=size), minlength=size)[question] for _ in range(50)]
        counts = np.array(drawn, np.float32)
        means.append(counts @ values / counts.sum(1, keepdims=True))
    return dict(zip(columns, np.concatenate(means).T, strict=True))


def saving(quality: np.ndarray, cost: np.ndarray, target: np.ndarray, spend: np.ndarray) -> np.ndarray:
    """How many times less than `spend` a curve needs to reach the quality `target`; 0 where it never does.

    `quality` and `cost` are [weights, samples], and the rest [samples]. Between neighbouring weights the curve is a
    line, which mixing the two would achieve.
    """
    reaches = quality >= target - 1e-7
    crosses = reaches[:-1] != reaches[1:]
    share = (target - quality[:-1]) / np.where(crosses, np.diff(quality, axis=0), 1)
    between = cost[:-1] + share.clip(0, 1) * np.diff(cost, axis=0)
    least = np.concatenate([np.where(reaches, cost, np.inf), np.where(crosses, between, np.inf)]).min(0)
    return times_less(least, spend)


def times_less(cost: np.ndarray, spend: np.ndarray) -> np.ndarray:
    """A free policy has no finite saving against a paid one; this reports a million-fold one."""
    return spend / np.maximum(cost, np.maximum(spend * 1e-6, 1e-300))


def with_interval(samples: np.ndarray) -> dict[str, float]:
    """The value and its 95% interval, from the layout of `resampled_means`."""
    low, high = np.percentile(samples[1:], [2.5, 97.5])
    return {"value": float(samples[0]), "low": float(low), "high": float(high)}
