"""How busy `puppeteer record` keeps a server of uneven latency, and that a second run asks it for nothing.

    python -m scripts.benchmark_record [--tasks 5000]

The last line is JSON. The exit status is 1 if a target is missed.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import yaml

from scripts.loopback import Loopback, lognormal

SLOTS, MEAN_LATENCY, SIGMA, TARGET = 64, 0.2, 1.0, 0.9


def write_environment(folder: Path, url: str, tasks: int) -> None:
    """Two solvers and a critic of each: four calls a task, of which two wait for others."""
    rows = (json.dumps({"question": f"What is {n} + {n}?", "gold": str(2 * n)}) for n in range(tasks))
    (folder / "tasks.jsonl").write_text("\n".join(rows))
    spec = {
        "tasks": {"path": "tasks.jsonl", "grader": "number"},
        "models": {name: {"kind": "openai", "base_url": url, "name": name, "price": {"output": 1}} for name in "ab"},
        "agents": {
            "small": {"model": "a", "role": "solver"},
            "large": {"model": "b", "role": "solver"},
            "critic": {"model": "b", "role": "critic", "reads": "latest"},
        },
    }
    (folder / "env.yaml").write_text(yaml.safe_dump(spec))


def timed_record(folder: str) -> float:
    began = time.monotonic()
    command = [sys.executable, "-m", "puppeteer", "record", f"env={folder}", f"concurrency={SLOTS}", "max_spend=100"]
    subprocess.run(command, check=True)
    return time.monotonic() - began


def measure(tasks: int) -> dict[str, float]:
    server = Loopback(lambda body: f"{body['model']} says so. Answer: 4", lognormal(MEAN_LATENCY, SIGMA), SLOTS)
    with server, tempfile.TemporaryDirectory() as folder:
        write_environment(Path(folder), server.url, tasks)
        seconds = timed_record(folder)
        used = resource.getrusage(resource.RUSAGE_CHILDREN)
        requests = server.requests
        second_seconds = timed_record(folder)
    return {
        "busy": round(server.busy, 4),  # from the first request to the last reply
        "requests": requests,
        "requests_per_second": round(requests / server.seconds, 1),
        "most_in_flight": server.most_in_flight,
        "seconds": round(seconds, 1),
        "cpu_ms_per_request": round(1000 * (used.ru_utime + used.ru_stime) / requests, 2),
        "second_run_requests": server.requests - requests,
        "second_run_seconds": round(second_seconds, 1),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=5000)
    figures = measure(parser.parse_args().tasks)
    print(json.dumps(figures))
    sys.exit(figures["busy"] < TARGET or figures["second_run_requests"] > 0)
