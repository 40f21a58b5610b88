"""Trees of decisions and their advantages, against values worked out by hand."""

import numpy as np
import pytest

from puppeteer.rollout.buffer import Trajectories
from puppeteer.router.policy.network import Observation
from puppeteer.training.ppo import group_advantages

LEFT, RIGHT = 0.1, 0.9  # the draws with which a fair coin takes action 0, and action 1


def rollout_of(episodes, returns):
    """Each episode is a list of decisions: the number that it observes, and its draw. They decide one at a time."""
    luck = np.array([[draw for _, draw in episode] + [0] * (3 - len(episode)) for episode in episodes])
    made = Trajectories(lambda obs: np.full(obs.mask.shape, 0.5), luck)
    for index in reversed(range(len(episodes))):
        for number, draw in episodes[index]:
            obs = Observation(np.float32([[number]]), np.zeros((1, 1, 2), np.float32), np.ones((1, 2), bool))
            assert made.choose(obs, np.array([index])).tolist() == [draw == RIGHT]
    returns = np.array(returns, float)
    return made.rollout(returns, returns, 2 * returns)


def test_a_group_becomes_a_tree_and_each_action_is_compared_within_its_state():
    episodes = [[(1.1, LEFT), (2.1, LEFT)], [(1.1, LEFT), (2.1, RIGHT), (3.1, LEFT)], [(1.1, RIGHT)], [(1.1, RIGHT)]]
    rollout = rollout_of(episodes, [[1, 0.5, 0, 0.5]])
    assert rollout.observations.context[:, 0] == pytest.approx([1.1, 2.1, 3.1])
    assert (rollout.counts.tolist(), rollout.parent.tolist()) == ([[2, 2], [1, 1], [1, 0]], [0, 0, 1])
    assert rollout.returns.tolist() == [[0.75, 0.25], [1, 0.5], [0.5, 0]]
    assert (rollout.episodes, rollout.score, rollout.cost) == (4, 0.5, 1)
    # The first two states are worth 0.5 and 0.75. The third has one episode, so it borrows the second's value.
    # All seven steps are then 0.25 from their baseline, which makes that the scale.
    assert group_advantages(rollout)[rollout.counts > 0] == pytest.approx([1, -1, 1, -1, -1])


def test_groups_are_never_compared_with_each_other():
    rollout = rollout_of([[(1.1, LEFT)], [(1.1, RIGHT)]] * 2, [[10, 9], [0, 7]])
    assert (rollout.counts.tolist(), rollout.parent.tolist()) == ([[1, 1], [1, 1]], [0, 1])
    assert group_advantages(rollout) * 2.5 == pytest.approx(np.array([[0.5, -0.5], [-3.5, 3.5]]))


@pytest.mark.parametrize("other", [[(1.1, RIGHT), (2.1, LEFT)], [(1.1, LEFT), (2.2, LEFT)], [(1.1, LEFT), (4.2, LEFT)]])
def test_episodes_part_once_they_have_acted_or_observed_otherwise(other):
    rollout = rollout_of([[(1.1, LEFT), (2.1, LEFT)], other], [[1, 0]])
    assert (rollout.counts[1:].tolist(), rollout.parent.tolist()) == ([[1, 0], [1, 0]], [0, 0, 0])


def test_a_dropped_episode_leaves_no_trace():
    rollout = rollout_of([[(1.1, LEFT)], [(1.1, RIGHT), (2.1, LEFT)], [(1.1, RIGHT)]], [[1, np.nan, 0]])
    assert (rollout.counts.tolist(), rollout.returns.tolist()) == ([[1, 1]], [[1, 0]])
    assert (rollout.episodes, rollout.score) == (2, 0.5)
    assert rollout_of([[(1.1, LEFT)]] * 2, [[np.nan, np.nan]]) is None


def test_episodes_that_did_equally_well_teach_nothing():
    rollout = rollout_of([[(1.1, LEFT)], [(1.1, RIGHT)], [(1.1, RIGHT)]], [[0.1] * 3])
    assert group_advantages(rollout) == pytest.approx(np.zeros((1, 2)), abs=1e-6)
