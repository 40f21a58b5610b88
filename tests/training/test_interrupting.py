"""Ctrl-C in a run that makes calls."""

import json
import signal
import threading

import pytest

from puppeteer.cli.main import main
from scripts.loopback import Loopback
from tests.live_envs import start, stored_calls, wait_until
from tests.pipeline.test_commands import SHORT, on, scripted
from tests.training.test_live import by_model, served_pool

POOL = ["live=true", "online.pilot=8", "online.test_tasks=8", "online.groups=4"]
POOL += ["algorithm.rounds=1", "algorithm.groups=8", "algorithm.imitation=0"]


@pytest.mark.parametrize("kind", ["pool", "maven"])
def test_ctrl_c_stores_the_calls_in_flight_and_the_run_resumes(tmp_path, kind):
    metrics, waiting, pressed = tmp_path / "run" / "metrics.jsonl", threading.Event(), threading.Event()
    answer, before = (by_model, 1) if kind == "pool" else (scripted(kind), 0)

    def rounds():
        return [json.loads(line)["round"] for line in metrics.read_text().splitlines()] if metrics.exists() else []

    def latency(body):
        """Once a live round has been learned from, calls stay in flight for long enough to be interrupted."""
        if pressed.is_set() or len(rounds()) <= before:
            return 0
        waiting.set()
        return 1

    with Loopback(answer, latency=latency) as server:
        env = served_pool(tmp_path / "env", server) if kind == "pool" else on(server, tmp_path / "env", kind)
        command = ["train", f"env={env.folder}", f"out={tmp_path}/run", "max_spend=1000", "concurrency=2"]
        command += [*(POOL if kind == "pool" else [one for one in SHORT if "rounds" not in one]), "online.rounds=12"]
        # A shell that starts the tests in the background has them ignore the signal.
        with start(*command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)) as process:
            wait_until(waiting.is_set)
            process.send_signal(signal.SIGINT)
            pressed.set()
            shown = process.communicate(timeout=60)[0]
        assert (process.returncode, "Traceback" in shown, "never" in shown) == (130, False, False), shown
        assert stored_calls(env) == server.requests
        done = metrics.read_text()
        assert before < len(rounds()) < before + 12

        assert main(command) == 0
        assert stored_calls(env) == server.requests
    assert (metrics.read_text().startswith(done), rounds()) == (True, list(range(1, before + 13)))
