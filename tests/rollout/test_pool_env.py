import math

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from sb3_contrib import MaskablePPO

from puppeteer.rollout.play import play
from puppeteer.router.policy.network import best_action
from tests import pools


def test_it_passes_the_checker(readers_env):
    check_env(gymnasium.make("Puppeteer-v0", env=readers_env.folder).unwrapped, skip_render_check=True)


@pytest.mark.parametrize(
    ("reward", "expected"),
    [
        ({}, [-0.2 * 0.25, -0.2 * 1, 1]),
        ({"alpha": 3}, [-0.6 * 0.25, -0.6 * 1, 3]),
        ({"step_cost": "log", "phi": 2}, [-0.2 * 0.25 * math.log(1.5), -0.2 * 1 * math.log(2), 1]),
    ],
)
def test_rewards_worked_out_by_hand(tmp_path, reward, expected):
    folder = pools.imported(tmp_path, pools.logs({"wrong": (2, 0), "right": (8, 1)}, 30)).folder
    env = gymnasium.make("Puppeteer-v0", env=folder, cost_weight=0.2, reward=reward)
    env.reset(seed=0)
    steps = [env.step(action) for action in (0, 1, 3)]
    assert [step[1] for step in steps] == pytest.approx(expected)
    assert [step[2:4] for step in steps] == [(False, False), (False, False), (True, False)]
    env.reset()
    assert [env.step(action)[1] for action in (0, 2)] == pytest.approx([expected[0], 0])


def test_a_masked_action_ends_the_episode_with_nothing(two_cheap):
    env = gymnasium.make("Puppeteer-v0", env=two_cheap)
    _, info = env.reset(options={"task_id": "t3", "unavailable": ["dear"]})
    assert info["task_id"] == "t3"
    assert info["action_mask"].tolist() == env.action_masks().tolist() == [1, 1, 0, 0, 0, 0, 0]
    _, reward, terminated, _, info = env.step(2)
    assert (reward, terminated, info["illegal"], info["answer"]) == (0, True, True, None)


def test_single_and_batched_stepping_agree(readers):
    """Under a policy that follows every digit of its observation."""
    env = gymnasium.make("Puppeteer-v0", env=readers, cost_weight=0.1)
    turn = np.random.default_rng(0).normal(size=(env.observation_space.shape[0], env.action_space.n))

    def choose(observations, mask):
        return best_action(np.sin(observations @ turn) + (np.arange(mask.shape[1]) < 4), mask)

    def batched(episodes, mask):
        return choose(readers.workflow.observe(episodes).flat(), mask)

    tasks = readers.tasks("train")
    outcomes = play(readers, batched, readers.start(tasks, 0.1))
    assert {"critic", "closer"} < {agent for agents in pools.agents_called(readers, outcomes) for agent in agents}
    for index, task in enumerate(tasks):
        (observation, info), total, over = env.reset(options={"task_id": f"t{task}"}), 0, False
        while not over:
            observation, reward, over, _, info = env.step(choose(observation[None], info["action_mask"][None])[0])
            total += reward
        assert total == pytest.approx(outcomes.score[index] - 0.1 * outcomes.cost[index])


def test_a_prefetched_episode_is_as_if_played_alone(readers):
    dealt, alone = (gymnasium.make("Puppeteer-v0", env=readers) for _ in range(2))
    rng, tasks = np.random.default_rng(0), set()
    for number in range(150):
        observation, info = dealt.reset(seed=None if number else 0)
        expected, own = alone.reset(options={key: info[key] for key in ("task_id", "cost_weight")})
        tasks.add((info["task_id"], info["cost_weight"]))
        over = False
        while not over:
            assert observation == pytest.approx(expected, abs=1e-4)
            assert (info["action_mask"] == own["action_mask"]).all()
            action = rng.choice(np.flatnonzero(info["action_mask"]))
            (observation, reward, over, _, info), (expected, wanted, *_, own) = dealt.step(action), alone.step(action)
            assert reward == pytest.approx(wanted)
        assert info["answer"] == own["answer"]
    assert len(tasks) == 150


def test_stock_maskable_ppo_learns_on_it(tmp_path):
    folder = pools.imported(tmp_path, pools.logs({"bad": (1, 0), "good": (1, 1), "worse": (2, 0)}, 60)).folder
    env = gymnasium.make("Puppeteer-v0", env=folder, cost_weight=0.3)
    model = MaskablePPO("MlpPolicy", env, n_steps=512, n_epochs=5, learning_rate=3e-3, seed=0).learn(3072)
    (observation, info), total, over = env.reset(), 0, False
    while not over:
        action, _ = model.predict(observation, deterministic=True, action_masks=info["action_mask"])
        observation, reward, over, _, info = env.step(action)
        total += reward
    assert total == pytest.approx(0.7)
