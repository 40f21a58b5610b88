"""Whether exports decide as the evaluated routers do, how fast they are, and how the server bears a load.

    python -m scripts.benchmark_ship ROUTER ENV [ROUTER ENV ...] [--seconds 10] [--clients 200]

Each pair is a pool's router and its recorded environment; the server is measured with the first.
The last line is JSON. The exit status is 1 if a target is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from puppeteer.export import cases
from puppeteer.export.checking import agreement
from puppeteer.export.standalone import export, on_test_tasks
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.prepare import replay_for
from puppeteer.router import Router
from scripts.benchmark_ship_load import measure_server

TIMED_EPISODES, STARTS = 1000, 3

# Run in the export's folder. A decision is all the work between two calls: reading the question or the reply, the
# features, the masks and the network.
TIMING = """
import json, sys, time
from router import Router
router, seconds = Router.load("."), []
for case in json.load(sys.stdin):
    began = time.perf_counter()
    episode = router.start(case["question"], **case["conditions"])
    for agent, *_, said in [*case["replies"], (None, None)]:
        asked = episode.next_agent()
        seconds.append(time.perf_counter() - began)
        if asked is None or asked != agent:
            break
        began = time.perf_counter()
        episode.observe(agent, **said)
print(json.dumps(seconds))
"""
# VmHWM, because ru_maxrss would start from the parent's peak.
STARTING = """
from router import Router
Router.load(".").start("What is 17 times 6?").next_agent()
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


def in_export(folder: Path, program: str, given: Any = None) -> Any:
    return json.loads(
        subprocess.check_output([sys.executable, "-c", program], input=json.dumps(given).encode(), cwd=folder)
    )


def measure_export(router: Router, episodes: list[cases.Case], folder: Path) -> dict[str, Any]:
    export(router, folder)
    checked = agreement(folder, episodes)
    seconds = in_export(folder, TIMING, episodes[:: max(1, len(episodes) // TIMED_EPISODES)])
    starts, kilobytes = [], 0
    for _ in range(STARTS):
        began = time.perf_counter()
        kilobytes = max(kilobytes, in_export(folder, STARTING))
        starts.append(time.perf_counter() - began)
    figures = vars(checked) | {
        "decision_ms_median": round(1000 * statistics.median(seconds), 3),
        "decision_ms_p99": round(1000 * statistics.quantiles(seconds, n=100)[-1], 3),
        "start_seconds": round(statistics.median(starts), 3),  # from the interpreter's launch to a first decision
        "start_mb": round(kilobytes * 1024 / 1e6),
    }
    met = figures["decision_ms_median"] < 1 and figures["start_seconds"] < 1 and figures["start_mb"] < 200
    return figures | {"met": met and checked.holds}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", metavar="ROUTER ENV")
    parser.add_argument("--seconds", type=float, default=10, help="of load in each turn")
    parser.add_argument("--clients", type=int, default=200)
    given = parser.parse_args()
    if len(given.folders) % 2:
        parser.error("give each router with its environment")
    exports: dict[str, Any] = {}
    server: dict[str, Any] = {}
    for folder, name in zip(given.folders[::2], given.folders[1::2], strict=True):
        router, env = Router.load(folder), load_environment(name)
        replay = replay_for(router, env, read_recorded(env))
        tested = on_test_tasks(router, replay, most=None)
        # Every test task, at each of the evaluation's cost weights in turn.
        episodes = [tested.cases[task % len(tested.figures) * tested.tasks + task] for task in range(tested.tasks)]
        with tempfile.TemporaryDirectory() as scratch:
            exports[env.name] = {"tasks": tested.tasks} | measure_export(router, episodes, Path(scratch) / "export")
            print(env.name, exports[env.name], flush=True)
            server = server or measure_server(folder, replay, Path(scratch), given.clients, given.seconds)
    print(json.dumps({"exports": exports, "server": server}))
    return not all(figures["met"] for figures in (server, *exports.values()))


if __name__ == "__main__":
    sys.exit(main())
