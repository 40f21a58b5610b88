from statistics import fmean

import pytest

from scripts.benchmark_record import SLOTS, measure
from scripts.loopback import Loopback, lognormal
from tests.live_envs import make_env, many, served, with_caller


def test_lognormal_latency_has_the_mean_that_was_asked_for():
    draw = lognormal(0.2)
    assert fmean(draw({}) for _ in range(20_000)) == pytest.approx(0.2, rel=0.03)


def test_requests_beyond_the_slots_wait_and_are_not_counted_as_work(tmp_path):
    with Loopback(latency=0.1, slots=2) as server:
        with_caller(make_env(tmp_path, served(server.url)), lambda caller: many(caller, 6))
    assert server.busy_seconds == pytest.approx(0.6)
    assert server.seconds >= 0.3


@pytest.mark.slow
def test_the_benchmark_fills_the_slots_and_its_second_run_makes_no_request():
    figures = measure(200)
    assert (figures["requests"], figures["second_run_requests"]) == (800, 0)
    assert SLOTS // 2 < figures["most_in_flight"] <= SLOTS
