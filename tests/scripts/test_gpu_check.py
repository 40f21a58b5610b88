import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("make"), reason="make is not installed")
def test_without_a_gpu_the_check_runs_at_toy_size_and_says_so(tmp_path):
    command = ["make", "gpu-check", f"GPU_OUT={tmp_path / 'out'}", "BIN=none", f"PYTHON={sys.executable}"]
    variables = os.environ | {"CUDA_VISIBLE_DEVICES": "", "PUPPETEER_CACHE": str(tmp_path / "cache")}
    subprocess.run(command, cwd=Path(__file__).parents[2], env=variables, check=True)

    figures = json.loads((tmp_path / "out" / "figures.json").read_text())
    assert figures["tests_passed"] and figures["agrees"]
    assert (
        set(figures["differences"]) == {"bf16 vectors", "ONNX vectors"} and figures["differences"]["bf16 vectors"] > 0
    )
    assert min(figures["training"].values()) > 0 and 0 < figures["encoding"]["share_of_matrix_rate"] < 1
    table = (tmp_path / "out" / "table.md").read_text("utf-8")
    assert "says nothing about a GPU" in table and f"{figures['training']['lora_vs_stock']:.1f}× stock" in table
    assert not (tmp_path / "cache").exists()
