from functools import partial
from itertools import permutations

import numpy as np
import polars as pl
import pytest

from puppeteer.evaluation.baselines.beam_search import THRESHOLDS
from puppeteer.evaluation.baselines.fixed import Oracle, random_policy
from puppeteer.evaluation.baselines.tuning import Tuner
from puppeteer.rollout.play import play
from puppeteer.router.workflows.pool.cascade import Cascade
from tests import pools

WEIGHTS = [0.001, 0.03, 0.1, 0.3, 1]


@pytest.mark.parametrize(
    ("answers", "settings", "calls", "returned"),
    [
        ("1123", {"agree": 2}, 2, "1"),
        ("1213", {"agree": 2}, 3, "1"),
        ("1234", {"agree": 2}, 4, "4"),
        ("--12", {"agree": 2}, 4, "2"),
        ("123-", {"agree": 2}, 4, None),
        ("1123", {"agree": 3}, 4, "3"),
        ("1223", {"vote": True}, 4, "2"),
        ("-234", {"vote": True}, 4, "2"),
    ],
)
def test_a_cascade_stops_and_answers_by_its_rule(tmp_path, answers, settings, calls, returned):
    logs = pl.DataFrame({"question": "q", "agent": list("abcd"), "response": list(answers), "gold": "1", "cost": 1.0})
    replay = pools.replay_of(pools.imported(tmp_path, logs.with_columns(split=pl.lit("train"))))
    outcomes = play(
        replay,
        pools.as_policy(replay, Cascade((0, 1, 2, 3), **settings)),
        replay.start(np.array([0]), 0.1, decline=True),
    )
    assert outcomes.cost.tolist() == [calls]
    assert [*replay.recorded.steps["answer"], None][outcomes.returned[0]] == returned


@pytest.mark.parametrize(("seed", "agents", "samples"), [(0, 5, 1), (1, 5, 1), (2, 3, 3)])
def test_the_search_finds_what_playing_every_cascade_finds(tmp_path, seed, agents, samples):
    rng = np.random.default_rng(seed)
    pool = {f"a{n}": (3.0**n * rng.uniform(0.5, 1), 0.6 + 0.05 * n) for n in range(agents)}
    # Few different answers, so that wrong ones agree too.
    calls = pools.logs(pool, 200, seed, samples=samples).with_columns(
        pl.col("response", "gold").str.extract(r"\d{4}", 0).cast(int) % 3
    )
    replay = pools.replay_of(pools.imported(tmp_path, calls))
    tuner = Tuner(replay, replay.tasks("train"))
    every = {
        Cascade(order, agree)
        for length, agree in ((1, None), (3, 2), (4, 2), (4, 3))
        for order in permutations([*range(agents)] * samples, length)
    }
    # The exact search takes an agent's samples in their recorded order, while the tuner's own utility shuffles them.
    played = {one: play(replay, pools.as_policy(replay, one), replay.start(tuner.tasks, 1.0)) for one in every}
    for weight, found in zip(WEIGHTS, tuner.cascades(WEIGHTS), strict=True):
        best = max(outcomes.utility(weight) for outcomes in played.values())
        assert played[found].utility(weight) == pytest.approx(best, abs=1e-3)


def test_a_cascade_is_retuned_for_missing_agents_and_new_prices(two_cheap):
    def tuned(**conditions):
        return Tuner(two_cheap, two_cheap.tasks("train"), **conditions).cascades([0.1])[0].describe(two_cheap.pool)

    assert tuned() == "left → right → dear, until 2 agree"
    assert tuned(available=np.array([False, True, True])) == tuned(price=np.array([50, 50, 1])) == "dear"


def test_cascades_may_use_readers_and_nothing_beats_the_oracle(readers):
    tasks = readers.tasks("train")
    tuner, oracle = Tuner(readers, tasks), Oracle(readers, tasks)
    found = tuner.cascades(WEIGHTS)
    assert any(readers.pool.readers[list(cascade.order)].any() for cascade in found)
    for weight, cascade in zip(WEIGHTS, found, strict=True):
        assert tuner.utility(cascade, weight) >= tuner.utility(tuner.best_single(weight), weight)
        best = play(readers, oracle.at(weight), readers.start(tasks, weight))
        fixed = [pools.as_policy(readers, one) for one in (cascade, tuner.majority_vote(weight))]
        for policy in (*fixed, partial(Cascade(()).act, readers.pool, readers.estimates), random_policy(0)):
            other = play(readers, policy, readers.start(tasks, weight))
            assert (best.score - weight * best.cost >= other.score - weight * other.cost - 1e-9).all()


def test_a_cascade_is_retuned_for_a_budget(tmp_path):
    """The budget never reaches the dear agent, so the third of the cheap ones should settle a tie instead."""
    replay = pools.replay_of(pools.imported(tmp_path, pools.logs(pools.TWO_CHEAP | {"third": (0.3, 0.7)})))
    tasks = replay.tasks("train")
    tuner, (unlimited,) = Tuner(replay, tasks, budget=0.5), Tuner(replay, tasks).cascades([0.01])
    assert tuner.utility(tuner.cascades([0.01])[0], 0.01) > tuner.utility(unlimited, 0.01) + 0.02


@pytest.mark.parametrize("seed", [0, 1])
def test_the_beam_search_comes_within_a_tenth_of_a_point_of_playing_every_order_and_threshold(tmp_path, seed):
    agents = {"a": (0.05, 0.6), "b": (0.1, 0.7), "c": (0.4, 0.8), "d": (1, 0.9)}
    replay = pools.replay_of(pools.imported(tmp_path, pools.logs(agents, 150, seed)))
    tuner = Tuner(replay, replay.tasks("train"))
    orders = [order for length in range(1, 5) for order in permutations(range(4), length)]
    every = [Cascade(order, threshold=float(threshold)) for order in orders for threshold in THRESHOLDS]
    found = tuner.plans(WEIGHTS)[1]
    assert len(found[0].order) > 1
    for weight, cascade in zip(WEIGHTS, found, strict=True):
        best = tuner.utility(tuner.best(every, weight), weight)
        assert tuner.utility(cascade, weight) == pytest.approx(best, abs=1e-3)
