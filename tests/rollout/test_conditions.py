from copy import copy
from dataclasses import replace

import numpy as np
import pytest
from scipy.special import logit

from puppeteer.rollout.conditions import ConditionRanges


@pytest.mark.parametrize(
    ("accuracy", "cost", "highest"), [(0.87, 0.1, 2.0), (0.8, 0.1, 0.4), (0.87, 0.5, 0.4)], ids=["near", "weak", "dear"]
)
def test_weights_reach_higher_only_where_a_cheap_agent_is_nearly_the_best(two_cheap, accuracy, cost, highest):
    replay = copy(two_cheap)
    skill, costs = logit([accuracy, 0.5, 0.9]), np.array([cost, 0.01, 1])
    replay.estimates = replace(replay.estimates, skill=skill, mean_cost=costs)
    assert ConditionRanges().for_pool(replay).weight_range[1] == highest
    assert ConditionRanges(max_weight=0.2).for_pool(replay).weight_range[1] == 0.2
