"""`puppeteer record` as a process that is killed, interrupted, short of disk, or not alone."""

import asyncio
import resource
import signal

import pytest

from puppeteer.recording.record import record
from scripts.loopback import Loopback
from tests.live_envs import make_env, rightly, served, start, stored_calls, wait_until

TASKS, SLOTS = 120, 4


def recording(env, **settings):
    return start("record", f"env={env.folder}", f"concurrency={SLOTS}", "max_spend=1000", **settings)


def finish(env, server):
    server.latency = 0
    assert asyncio.run(record(env, max_spend=1000)).covered == stored_calls(env) == TASKS


@pytest.mark.parametrize(("stop", "status", "lost"), [(signal.SIGKILL, -9, SLOTS), (signal.SIGINT, 130, 0)])
def test_a_stopped_run_pays_again_for_no_more_than_was_in_flight(tmp_path, stop, status, lost):
    with Loopback(rightly, latency=0.1) as server:
        env = make_env(tmp_path, served(server.url, price={"call": 1}), tasks=TASKS)
        process = recording(env, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
        wait_until(lambda: server.requests >= 14)
        process.send_signal(stop)
        assert "Traceback" not in process.communicate()[0]
        assert process.returncode == status
        assert 10 <= stored_calls(env) < TASKS
        finish(env, server)
        assert server.requests <= TASKS + lost


def test_a_full_disk_stops_the_spending_and_keeps_what_was_stored(tmp_path):
    with Loopback(lambda body: "so " * 2000 + rightly(body)) as server:
        env = make_env(tmp_path, served(server.url, price={"call": 1}), tasks=TASKS)
        process = recording(env, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000)))
        output = process.communicate()[0]
        assert process.returncode == 1
        assert "The calls stored so far are safe" in output
        assert "Traceback" not in output
        assert 0 < stored_calls(env) < TASKS
        finish(env, server)
        assert server.requests <= TASKS + SLOTS


def test_two_recorders_pay_for_each_call_once(tmp_path):
    with Loopback(rightly, latency=0.05) as server:
        env = make_env(tmp_path, served(server.url), tasks=TASKS)
        processes = [recording(env), recording(env)]
        assert all(f"{TASKS} of {TASKS} tasks" in process.communicate()[0] for process in processes)
        assert server.requests == stored_calls(env) == TASKS
