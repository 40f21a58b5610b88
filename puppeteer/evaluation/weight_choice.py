"""Choosing the cost weight to recommend. It never reads the tasks on which that weight is then measured."""

from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from puppeteer.rollout.play import Outcomes

MARGIN = 0.01  # the loss of quality that still counts as matching the reference
CONFIDENCE = 0.9  # one-sided, that the loss is within the margin
ALIKE = 1.1  # costs within this factor of each other count as the same

# How a weight came to be recommended. The last two are for a weight that was not chosen in this evaluation.
MATCHES, IMPROVES, BEST_QUALITY, STORED, DEFAULT = "matches", "improves", "best quality", "stored", "default"


class Figures(NamedTuple):
    """All that the choice reads of some `Outcomes`."""

    score: np.ndarray  # [tasks]; NaN for an episode that was not finished
    cost: np.ndarray  # [tasks]


Played = Outcomes | Figures
Validation = tuple[Sequence[Played], Played]  # the policy at each weight, and the reference


class WeightChoice(NamedTuple):
    weight: float
    rule: str
    tasks: int = 0  # that it was chosen on


def choose_weight(weights: Sequence[float], played: Sequence[Played], reference: Played) -> WeightChoice | None:
    """Choose by the first of these rules that finds a weight. Returns None if no task was finished at every weight.

    1. The cheapest that saves money, with a quality that is credibly no worse than the reference's.
    2. Of those that save money and were not seen to be worse, the one of best quality.
    3. The cheapest whose quality is credibly better, for a router whose use is quality rather than savings.
    4. Of those that cost no more than the reference, or than the cheapest weight, the one of best quality.

    `weights` rise, and `played` has the outcomes at each, on the same tasks as `reference`.
    """
    leads = np.array([one.score for one in played]) - reference.score
    finished = ~np.isnan(leads).any(0)
    if not (count := int(finished.sum())):
        return None
    leads, cost = leads[:, finished], np.array([one.cost[finished].mean() for one in played])
    # The added term keeps a handful of tasks on which the two agree from passing for certainty.
    error = np.sqrt((leads.var(1) + 1 / count) / count)
    lead, spend = leads.mean(1), reference.cost[finished].mean()
    assured, saves = lead - NormalDist().inv_cdf(CONFIDENCE) * error, cost * ALIKE < spend

    def cheapest(among: np.ndarray, rule: str) -> WeightChoice:
        """Of weights that cost about the same, the lowest, as it risks the least quality."""
        return WeightChoice(weights[int(np.argmax(among & (cost <= ALIKE * cost[among].min())))], rule, count)

    def best(among: np.ndarray) -> WeightChoice:
        return cheapest(among & (lead >= lead[among].max() - 1e-9), BEST_QUALITY)

    if (matching := saves & (assured >= -MARGIN)).any():
        return cheapest(matching, MATCHES)
    if (likely := saves & (lead >= -MARGIN)).any():
        return best(likely)
    if (better := assured > 0).any():
        return cheapest(better, IMPROVES)
    return best(cost <= ALIKE * max(spend, cost.min()))
