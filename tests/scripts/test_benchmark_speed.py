import json
from itertools import count

import numpy as np
import pytest

from scripts import benchmark_speed as speed
from scripts.benchmark_speed import Ours, Stock


def test_both_sides_start_from_the_same_weights_and_stop_at_the_same_target(two_cheap, monkeypatch):
    run = speed.ours(two_cheap, 1, rounds=8, groups=32, imitation=5)
    assert run.start["preference"].any()
    np.testing.assert_equal(speed.weights_of(Stock(8).model(two_cheap, 2, run.start)), run.start)

    # Each reading of this clock is a second after the last, so an update takes one, and validation would take 100.
    ticks, utilities = count(), iter([run.target - 1, run.target - 0.01, run.target] * 2)

    def validation_utility(*_):
        for _ in range(100):
            next(ticks)
        return next(utilities)

    monkeypatch.setattr(speed, "process_time", lambda: next(ticks))
    monkeypatch.setattr(speed, "validation_utility", validation_utility)
    assert speed.stock_seconds(two_cheap, Stock(8), run) == 3
    watch = speed.Stopwatch(two_cheap, run.target)
    speed.Trainer(speed.ReplayCollector(two_cheap), speed.Training()).fit(callbacks=[watch])
    assert watch.seconds == 3


def test_tuning_climbs_to_the_fastest_settings(monkeypatch):
    def seconds(_replay, stock, _run, most):
        return min(1 + abs(np.log2(stock.copies / 128)) + abs(np.log2(stock.learning_rate / 0.016)), most)

    monkeypatch.setattr(speed, "stock_seconds", seconds)
    found = speed.tuned(None, [Ours(0, {}, 0, 0, 0, 0)], Stock(256, learning_rate=0.008))
    assert found[0] == Stock(128, learning_rate=0.016)


@pytest.mark.parametrize(("pools", "wanted"), [(["demo", "math-roles"], 3), (["demo", "mine"], 2)])
def test_the_smaller_ratio_is_printed_of_the_pools_that_can_be_had(pools, wanted, tmp_path, monkeypatch, capsys):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "env.yaml").touch()
    ratios = {"demo": 3, "mine": 2}
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(speed.STOCK, "mine", [Stock()])
    monkeypatch.setattr(speed.Bench, "replay", speed.Bench.env)
    names = ("time_to_quality_vs_best_stock", "steps_vs_batched_stock")
    monkeypatch.setattr(speed, "measure", lambda pool, _: dict.fromkeys(names, ratios[pool]))
    speed.main([*pools, "--from", str(tmp_path)])
    printed = capsys.readouterr()
    assert json.loads(printed.out)["time_to_quality_vs_best_stock"] == wanted
    assert ("math-roles is left out" in printed.err) == ("math-roles" in pools)
