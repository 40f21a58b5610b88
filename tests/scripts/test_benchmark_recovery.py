import json

import pytest

from scripts import benchmark_recovery
from tests import pools


@pytest.mark.slow
def test_retraining_on_filled_traffic_recovers_what_a_weak_model_cost(tmp_path, capsys):
    env = pools.imported(
        tmp_path / "env", pools.logs({"trusted": (0.02, 0.99), "weak": (0.02, 0.1), "dear": (1, 1.0)}, 400)
    )
    pools.trained(pools.replay_of(env)).save(tmp_path / "router")
    settings = json.dumps({"algorithm": pools.QUICK | {"rounds": 5}})
    benchmark_recovery.main([str(tmp_path / "router"), str(env.folder), "--requests=400", f"--settings={settings}"])
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    assert list(figures["swapped"].values()) == ["weak"]
    assert 0 < figures["tasks"]["explored"] < figures["tasks"]["filled"]
    assert figures["utility"]["old"] < min(figures["utility"]["retrained"], figures["utility"]["reference"])
