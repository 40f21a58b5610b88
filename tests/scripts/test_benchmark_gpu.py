import json

import pytest

from scripts import benchmark_gpu


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_the_benchmark_runs_at_toy_size(device, capsys, monkeypatch, tmp_path):
    monkeypatch.setenv("PUPPETEER_CACHE", str(tmp_path))  # so that what the script sets is undone
    words = f"--device {device} --training toy --encoding toy --tasks 100 --rounds 3 --no-compile".split()
    assert benchmark_gpu.main(words) == 0
    figures = json.loads(capsys.readouterr().out.splitlines()[-1])
    compared = {"bf16 vectors", "ONNX vectors"} if device == "cpu" else set(benchmark_gpu.LIMITS)
    assert figures["agrees"] and set(figures["differences"]) == compared
    assert figures["differences"]["bf16 vectors"] > 0
    assert min(figures["training"].values()) > 0 and 0 < figures["encoding"]["share_of_matrix_rate"] < 1
    assert not list(tmp_path.iterdir())
