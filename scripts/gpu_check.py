"""`make gpu-check`: the GPU tests and the benchmark, with a table of the results for docs/gpu.md.

Without a GPU it runs a few of those tests' twins and a toy benchmark on the CPU, which shows only that the check works.
"""

import json
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from puppeteer.estimators.encoders.devices import chosen_device
from puppeteer.router.files import write_text
from scripts import benchmark_gpu
from scripts.benchmark import markdown

_CPU_TESTS = ["tests/encoders/test_devices.py", "-m", "not gpu", "-k", "llama or allocator"]
_TOY = ["--training=toy", "--encoding=toy", "--tasks=100", "--rounds=3"]


def table(figures: dict[str, Any]) -> str:
    training, gpu = figures["training"], figures["device"] != "cpu"
    rows = [("Tests", "passed" if figures["tests_passed"] else "FAILED", "pass")]
    rows += [
        (f"Difference from the CPU in fp32: {name}", f"{difference:.1e}", f"under {benchmark_gpu.LIMITS[name]:g}")
        for name, difference in figures["differences"].items()
    ]
    for name, label in (("encoding", "Encoding"), ("compiled_encoding", "Encoding, compiled")):
        if one := figures.get(name):
            share = f"{one['share_of_matrix_rate']:.0%} of {one['matrix_tflops']:.3g} TFLOPS"
            rows.append((label, f"{one['tokens_per_second']:,.0f} tokens a second, {share}", "40%"))
    stock = f"{training['lora_stock_steps_per_second']:,.0f} at a batch of {training['lora_stock_batch']}"
    lora = f"{training['lora_steps_per_second']:,.0f} steps a second, {training['lora_vs_stock']:.1f}× stock's {stock}"
    rows += [("LoRA training", lora, "5×"), ("The whole check", f"{figures['seconds']:.0f} s", "under 480 s")]
    where = figures["device"] if gpu else "the CPU at toy size, which says nothing about a GPU"
    header = ("Measure", "Result", "Target on an H100")
    libraries = ", ".join(f"{name} {version(name)}" for name in ("torch", "transformers"))
    return f"On {where}; {libraries}.\n\n{markdown([dict(zip(header, row, strict=True)) for row in rows])}\n"


def main(out: Path) -> int:
    start, gpu = time.monotonic(), chosen_device("auto", encoder=True) != "cpu"
    tests = ["tests/encoders", "tests/training/test_ppo.py", "-m", "gpu"] if gpu else _CPU_TESTS
    passed = subprocess.run([sys.executable, "-m", "pytest", "-q", *tests], check=False).returncode == 0
    figures = benchmark_gpu.measure([] if gpu else _TOY) | {"tests_passed": passed, "seconds": time.monotonic() - start}
    write_text(out / "figures.json", json.dumps(figures, indent=1))
    write_text(out / "table.md", text := table(figures))
    print(f"\n{text}\nThis table is in {out / 'table.md'}.")
    return 0 if passed and figures["agrees"] else 1


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
