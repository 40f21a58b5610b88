"""The real default encoder, which is downloaded, from training to serving."""

import httpx2
import pytest

from puppeteer import Router
from puppeteer.export import cases, standalone
from puppeteer.training.run import train
from puppeteer.training.settings import TrainSettings
from tests import pools
from tests.encoders import ordered
from tests.export.pool import serving


@pytest.mark.slow
def test_minilm_trains_exports_and_serves(tmp_path, monkeypatch):
    env = pools.imported(tmp_path / "env", ordered.logs())
    values = {"env": str(tmp_path / "env"), "out": tmp_path / "run", "algorithm": pools.QUICK}
    train(TrainSettings.checked(values | {"policy": {"kind": "transformer"}}, "test"))

    router = Router.load(tmp_path / "run")
    cat, kitten, invoice = router.encoder(["A cat is asleep.", "The kitten naps.", "Pay this invoice."])
    assert cat @ kitten > 0.4 > cat @ invoice
    monkeypatch.setattr(cases, "MADE_UP", 20)
    checked = standalone.export(router, tmp_path / "shipped", env)
    assert checked.episodes > 400 and not checked.different

    with serving(tmp_path / "shipped") as url, httpx2.Client(trust_env=False, timeout=60) as client:
        first = client.post(f"{url}/decide", json={"question": ordered.EASY, "cost_weight": 0.1}).json()

        def called_after(reply):
            body = {"state": first["state"], "replies": [{"agent": "cheap", "reply": reply}]}
            return [call["agent"] for call in client.post(f"{url}/decide", json=body).json()["calls"]]

        assert [call["agent"] for call in first["calls"]] == ["cheap"]
        assert (called_after(ordered.SOUND), called_after(ordered.UNSOUND)) == ([], ["dear"])
