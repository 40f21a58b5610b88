"""What a call and a task cost the driver and the workers, and what follows for a million tasks.

    python -m scripts.benchmark_scaling [--tasks 10000] [--loaded 1000000] [--no-ray]

A task has four calls, a question of 400 characters and replies of 1,000. The server is a loopback stand-in, so these
are the limits of Puppeteer's own side. The last line is JSON.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psutil

from scripts.benchmark_record import write_environment
from scripts.local_cluster import LocalCluster
from scripts.loopback import Body, Loopback

CALLS, QUESTION, REPLY, CONCURRENCY, LATENCY = 4, 400, 1000, 256, 0.05
READ = (
    "import sys; from puppeteer.pool.environment import load_environment; "
    "from puppeteer.recording.replay import read_recorded; read_recorded(load_environment(sys.argv[1]))"
)


@dataclass
class Meter:
    """Replies, and reads the CPU time and memory of processes after 20% and 90% of the calls: start-up is left out."""

    calls: int
    cluster: LocalCluster | None = None
    driver: int = 0
    seen: int = 0
    readings: list[dict[str, float]] = field(default_factory=list)

    def __call__(self, body: Body) -> str:
        self.seen += 1
        if self.seen in (self.calls // 5, self.calls * 9 // 10):
            workers, driver = self.cluster.workers() if self.cluster else [], psutil.Process(self.driver)
            self.readings.append(
                {
                    "calls": self.seen,
                    "driver": sum(driver.cpu_times()[:2]),
                    "workers": sum(sum(worker.cpu_times()[:2]) for worker in workers),
                    "driver_bytes": driver.memory_info().rss,
                    "worker_bytes": max((worker.memory_info().rss for worker in workers), default=0),
                }
            )
        return f"{body['model']} says so".ljust(REPLY - 10, ".") + " Answer: 4"

    def per_call(self, name: str) -> float:
        first, last = self.readings
        return (last[name] - first[name]) / (last["calls"] - first["calls"])


def write(folder: Path, url: str, tasks: int) -> Path:
    folder.mkdir()
    write_environment(folder, url, 0)
    with (folder / "tasks.jsonl").open("w") as file:
        for n in range(tasks):
            print(json.dumps({"question": f"What is {n} + {n}?".rjust(QUESTION, "."), "gold": str(2 * n)}), file=file)
    return folder


def run(*arguments: object, meter: Meter | None = None, variables: Mapping[str, str] = {}) -> tuple[float, float]:
    """The CPU seconds and peak bytes of a Python process."""
    process = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=sys.stderr, env={**os.environ, **variables}
    )
    if meter:
        meter.driver = process.pid
    _, status, used = os.wait4(process.pid, 0)
    process.returncode = status
    if status:
        sys.exit(f"{arguments} failed")
    return used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def recording(folder: Path, *settings: str) -> tuple[str, ...]:
    return "-m", "puppeteer", "record", f"env={folder}", f"concurrency={CONCURRENCY}", "max_spend=1e9", *settings


def locally(root: Path, server: Loopback, tasks: int, loaded: int) -> dict[str, float]:
    server.reply = Meter(0)
    one, folder = write(root / "one", server.url, 1), write(root / "local", server.url, tasks)
    (start, base), (read_start, read_base) = run(*recording(one)), run("-c", READ, one)
    loading, peak = run(*recording(write(root / "loaded", server.url, loaded), "limit=1"))
    meter = server.reply = Meter(CALLS * tasks)
    run(*recording(folder), meter=meter)
    (again, _), (reading, read_peak) = run(*recording(folder)), run("-c", READ, folder)
    return {
        "driver_ms_per_call": 1000 * meter.per_call("driver"),
        "driver_growth_bytes_per_call": meter.per_call("driver_bytes"),
        "disk_bytes_per_call": (folder / "recording.sqlite").stat().st_size / meter.calls,
        "driver_base_mb": base / 1e6,
        "loading_ms_per_task": 1000 * (loading - start) / loaded,
        "loading_peak_bytes_per_task": (peak - base) / loaded,
        "resuming_ms_per_call": 1000 * (again - start) / meter.calls,
        "reading_ms_per_call": 1000 * (reading - read_start) / meter.calls,
        "reading_peak_bytes_per_call": (read_peak - read_base) / meter.calls,
    }


def over_ray(root: Path, server: Loopback, tasks: int) -> dict[str, float]:
    with LocalCluster() as cluster:
        cluster.add()
        cluster.add()
        folder = write(root / "spread", server.url, tasks)
        with (folder / "env.yaml").open("a") as file:
            print(f"cluster: {{address: '{cluster.address}'}}", file=file)
        meter = server.reply = Meter(CALLS * tasks, cluster)
        run(*recording(folder), meter=meter, variables=cluster.variables)
    return {
        "ray_driver_ms_per_call": 1000 * meter.per_call("driver"),
        "ray_driver_growth_bytes_per_call": meter.per_call("driver_bytes"),
        "ray_driver_mb": meter.readings[-1]["driver_bytes"] / 1e6,
        "ray_worker_ms_per_call": 1000 * meter.per_call("workers"),
        "ray_worker_mb": meter.readings[-1]["worker_bytes"] / 1e6,
    }


def measure(tasks: int, loaded: int, ray: bool) -> dict[str, float]:
    server: Any = Loopback(latency=LATENCY)
    server.bodies = server.headers = deque(maxlen=0)  # a child's peak memory starts from its parent's
    with server, tempfile.TemporaryDirectory() as root:
        found = locally(Path(root), server, tasks, loaded) | (over_ray(Path(root), server, tasks) if ray else {})
    calls = CALLS * 1e6
    found |= {
        f"million_{name.removesuffix('_ms_per_call')}_minutes": found[name] * calls / 60e3
        for name in found
        if name.endswith("_ms_per_call")
    }
    found["million_disk_gb"] = found["disk_bytes_per_call"] * calls / 1e9
    found["million_record_gb"] = found["driver_base_mb"] / 1e3 + found["loading_peak_bytes_per_task"] / 1e3
    found["million_reading_gb"] = found["reading_peak_bytes_per_call"] * calls / 1e9
    return {name: float(f"{value:.3g}") for name, value in found.items()}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", type=int, default=10_000, help="to record")
    parser.add_argument("--loaded", type=int, default=1_000_000, help="tasks in the file that is only loaded")
    parser.add_argument("--ray", action=argparse.BooleanOptionalAction, default=True)
    print(json.dumps(measure(**vars(parser.parse_args()))))
