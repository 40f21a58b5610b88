"""Choosing the cost weight to recommend. It never reads the tasks on which that weight is then measured."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from puppeteer.rollout.play import Outcomes

MARGIN = 0.01  # the loss of quality that still counts as matching the reference
CONFIDENCE = 0.9  # one-sided, that the loss is within the margin

# How a weight came to be recommended. The last two are for a weight that was not chosen in this evaluation.
MATCHES, BEST_QUALITY, STORED, DEFAULT = "matches", "best quality", "stored", "default"


class WeightChoice(NamedTuple):
    weight: float
    rule: str
    tasks: int = 0  # that it was chosen on


def choose_weight(weights: Sequence[float], played: Sequence[Outcomes], reference: Outcomes) -> WeightChoice | None:
    """The cheapest weight whose quality is credibly no worse than the reference's, or else the one of best quality.

    Weights that cost as much as the reference are considered only if all do. `played` has the outcomes at each weight,
    on the same tasks as `reference`. Returns None if no task was finished at every weight.
    """
    leads = np.array([one.score for one in played]) - reference.score
    finished = ~np.isnan(leads).any(0)
    if not (count := int(finished.sum())):
        return None
    leads, cost = leads[:, finished], np.array([one.cost[finished].mean() for one in played])
    # The added term keeps a handful of tasks on which the two agree from passing for certainty.
    error = np.sqrt((leads.var(1) + 1 / count) / count)
    lead, cheaper = leads.mean(1), cost < reference.cost[finished].mean() * (1 - 1e-6)
    considered = np.flatnonzero(cheaper | ~cheaper.any())
    matching = [at for at in considered if lead[at] - NormalDist().inv_cdf(CONFIDENCE) * error[at] >= -MARGIN]
    if matching:
        return WeightChoice(weights[min(matching, key=lambda at: cost[at])], MATCHES, count)
    return WeightChoice(weights[min(considered, key=lambda at: (-lead[at], cost[at]))], BEST_QUALITY, count)
