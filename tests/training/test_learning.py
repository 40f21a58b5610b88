"""What training must learn, on simulated pools whose best policies are known."""

from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
import pytest

from puppeteer.rollout.play import play
from puppeteer.rollout.prepare import fit_replay
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.training.pool import fit_pool
from puppeteer.training.settings import Training
from puppeteer.training.trainer import Trainer
from tests import pools

UNAIDED = {"imitation": 0, "rounds": 100, "learning_rate": 5e-3}


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_a_known_optimum_is_reached_without_imitation(two_cheap, seed):
    """Ask both cheap agents, and the dear one if they differ: always right, at 0.04 + 0.36."""
    outcomes = pools.on_test(two_cheap, pools.trained(two_cheap, seed, UNAIDED), 0.1)
    cheap = two_cheap.signature[two_cheap.first[two_cheap.tasks("test"), :2, 0]]
    assert outcomes.utility(0.1) >= 100 * (1 - 0.1 * (0.04 + (cheap[:, 0] != cheap[:, 1]).mean())) - 0.4


def test_two_specialists_are_both_used(tmp_path):
    pool = {"poet": (1, lambda n: 0.95 if n % 2 else 0.2), "chemist": (1, lambda n: 0.2 if n % 2 else 0.95)}
    calls = pools.logs(pool, question=lambda n: f"About {'rhyming' if n % 2 else 'benzene'}, what is item {n}?")
    replay = pools.replay_of(pools.imported(tmp_path, calls))
    tasks = replay.tasks("test")
    router = pools.trained(replay, algorithm={"rounds": 100})
    for policy in (
        partial(router.workflow.act, router.policy),
        partial(Cascade(()).act, replay.pool, replay.estimates),
    ):
        called = pools.agents_called(replay, play(replay, policy, replay.start(tasks, 0.1)))
        assert (
            np.mean([agents == ["poet" if task % 2 else "chemist"] for task, agents in zip(tasks, called, strict=True)])
            > 0.95
        )


def test_one_policy_spends_less_as_the_weight_rises(tmp_path):
    replay = pools.replay_of(pools.imported(tmp_path, pools.logs({"cheap": (0.05, 0.85), "dear": (1, 0.97)}, 1500)))
    router = pools.trained(replay)
    assert pools.on_test(replay, router, 0.01).cost.mean() > 0.9
    assert pools.on_test(replay, router, 0.4).cost.mean() < 0.15


def test_changing_held_out_labels_changes_no_decision(two_cheap):
    recorded = two_cheap.recorded
    held_out = pl.col("task").is_in(two_cheap.tasks("validation", "test"))
    flipped = recorded.steps.with_columns(score=pl.when(held_out).then(1 - pl.col("score")).otherwise("score"))
    other = fit_replay(two_cheap.pool, replace(recorded, steps=flipped))
    first, second = (pools.on_test(replay, pools.trained(replay), 0.1) for replay in (two_cheap, other))
    np.testing.assert_equal((first.rows, first.returned), (second.rows, second.returned))
    assert (first.score == 1 - second.score).all()


def test_the_seed_decides_the_router(two_cheap):
    first, again, other = (pools.trained(two_cheap, seed, {"rounds": 5}).network for seed in (0, 0, 1))
    np.testing.assert_equal(first, again)
    assert not np.array_equal(first["emphasis"], other["emphasis"])


def test_no_masked_action_is_ever_sampled(readers):
    settings = Training.checked({"conditions": {"dropped": 1, "budgeted": 0.5}, "algorithm": pools.QUICK}, "test")
    model = Trainer(ReplayCollector(readers, conditions=settings.conditions), settings).model
    for _ in range(10):
        played = model.learn(1, reset_num_timesteps=False).rollout
        mask = played.observations.mask
        assert played.counts[~mask].sum() == 0 < (~mask[:, :4]).sum()


def test_a_warm_start_carries_the_policy_over_to_a_larger_pool(router, tmp_path):
    router.save(tmp_path / "router")
    larger = pools.replay_of(pools.imported(tmp_path / "env", pools.logs({"new": (0.5, 0.3)} | pools.TWO_CHEAP, 1000)))
    barely = {"rounds": 1, "imitation": 0, "learning_rate": 1e-9}
    warm, cold = (pools.trained(larger, 0, barely, warm_start=start) for start in (tmp_path / "router", None))
    assert pools.on_test(larger, warm, 0.1).utility(0.1) > 95 > pools.on_test(larger, cold, 0.1).utility(0.1)


def test_parallel_paths_learn_to_vote(tmp_path):
    """Three independent agents at 80% are right together on 90% of tasks or more."""
    one = pools.replay_of(pools.imported(tmp_path, pools.logs(dict.fromkeys("abc", (1, 0.8)) | {"d": (1, 0.1)})))
    replay = fit_replay(replace(one.pool, paths=3, max_steps=1), one.recorded)
    outcomes = pools.on_test(replay, pools.trained(replay, algorithm={"rounds": 15}), 0.01)
    assert {tuple(sorted(agents)) for agents in pools.agents_called(replay, outcomes)} == {("a", "b", "c")}
    assert outcomes.score.mean() > 0.88
    assert outcomes.cost == pytest.approx(3)


@pytest.mark.slow
def test_default_settings_leave_the_cascade_behind_even_on_few_tasks(tmp_path):
    pool = {"poet": (1, lambda n: n % 2), "chemist": (1, lambda n: 1 - n % 2), "dear": (4, 0.9)}
    calls = pools.logs(pool, 150, question=lambda n: f"About {'rhyming' if n % 2 else 'benzene'}, what is item {n}?")
    replay = pools.replay_of(pools.imported(tmp_path, calls))
    router = fit_pool(replay, Training())[0].router()
    for weight in (0.03, 0.3):
        assert pools.on_test(replay, router, weight).utility(weight) > 100 * (1 - weight / 4) - 1
