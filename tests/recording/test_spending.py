"""Caps against servers that overrun or give no usage, budgets that shorten calls, and processes on one recording."""

import asyncio
import itertools
import random
import subprocess
import sys

import pytest

from puppeteer.models.types import Reply
from puppeteer.recording.caller import Budget, OverBudget, SpendLimit
from scripts.loopback import HANG, Loopback, completion
from tests.live_envs import call, make_env, many, request, served, stored_calls, wait_until, with_caller

PRICE = {"input": 2, "output": 10}


def using(prompt, written):
    return completion("4", {"prompt_tokens": prompt, "completion_tokens": written})


@pytest.mark.parametrize("cap", [0.05, 0.5, 3])
@pytest.mark.parametrize("tail", ["always", "late", "random"])
def test_a_server_that_ignores_max_tokens_passes_max_spend_by_one_call_at_most(tmp_path, tail, cap):
    rng, bills = random.Random(0), []
    lengths = {
        "always": itertools.repeat(12_000),
        "late": itertools.chain([50] * 3, itertools.repeat(12_000)),
        "random": (round(rng.lognormvariate(8, 1)) for _ in itertools.count()),
    }[tail]

    def reply(body):
        bills.append((written := next(lengths)) * 1e-5)
        return using(10, written)

    with Loopback(reply, latency=0.01) as server:
        env = make_env(tmp_path, served(server.url, price={"output": 10}))
        results = with_caller(env, lambda caller: many(caller, 200, max_tokens=100), max_spend=cap)
    assert any(isinstance(result, SpendLimit) for result in results)
    assert cap - max(bills) <= sum(bills) <= cap + max(bills)


def test_an_ample_max_spend_does_not_slow_a_models_first_calls(tmp_path):
    with Loopback(latency=0.3) as server:
        with_caller(make_env(tmp_path, served(server.url, price=PRICE)), lambda c: many(c, 16), max_spend=20)
    assert server.most_in_flight == 16


def test_a_paid_call_without_usage_counts_at_its_reservation(tmp_path):
    async def use(caller):
        await many(caller, 30, max_tokens=10_000)
        return caller.spent + caller.maybe_spent

    with Loopback(completion("4", None)) as server:
        counted = with_caller(make_env(tmp_path, served(server.url, price={"output": 10})), use, max_spend=1)
    assert (server.requests, counted) == (10, pytest.approx(1))


def test_a_budget_lowers_max_tokens_and_holds_when_they_are_all_used(tmp_path):
    with Loopback(lambda body: using(20, body["max_tokens"])) as server:
        env, budget = make_env(tmp_path, served(server.url, price=PRICE)), Budget(0.005)
        results = with_caller(env, lambda caller: many(caller, 8, budget=budget), max_spend=0.005)
    assert 450 < server.bodies[0]["max_tokens"] < 500
    assert (type(results[0]), type(results[-1])) == (Reply, OverBudget)
    assert budget.spent <= 0.005


def test_a_budget_of_a_few_calls_pays_for_a_long_prompt(tmp_path):
    prompt = request("the quick brown fox jumps over the lazy dog " * 1000)
    with Loopback(using(9000, 100)) as server:  # it costs 0.019, and 0.088 at a token a byte
        env = make_env(tmp_path, served(server.url, price=PRICE))
        assert with_caller(env, lambda caller: caller.call("m", prompt, Budget(0.057)), max_spend=0.057).text


def test_a_stored_reply_that_fits_the_budget_is_not_paid_for_again(tmp_path):
    with Loopback(using(20, 100)) as server:
        env = make_env(tmp_path, served(server.url, price=PRICE))
        first = call(env, max_spend=1)
        assert with_caller(env, lambda caller: caller.call("m", request(), Budget(0.00104))) == first
        with pytest.raises(OverBudget):
            with_caller(env, lambda caller: caller.call("m", request(), Budget(0.001)))
    assert server.requests == 1


CALLING = """
import sys
from puppeteer.pool.environment import load_environment
from tests.live_envs import many, with_caller

async def use(caller):
    print(flush=True)
    input()
    assert all(reply.text for reply in await many(caller, 40))

with_caller(load_environment(sys.argv[1]), use, concurrency=8)
"""


def ready_processes(env, count):
    command = [sys.executable, "-c", CALLING, env.folder]
    processes = [subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for _ in range(count)]
    for process in processes:
        process.stdout.readline()
    for process in processes:
        process.stdin.write(b"\n")
        process.stdin.flush()
    return processes


def test_two_processes_on_one_recording_pay_for_each_call_once(tmp_path):
    with Loopback(latency=0.1) as server:
        env = make_env(tmp_path, served(server.url))
        for process in ready_processes(env, 2):
            process.communicate()
            assert process.returncode == 0
    assert server.requests == stored_calls(env) == 40


def test_a_call_that_a_killed_process_had_claimed_is_taken_over(tmp_path):
    with Loopback(HANG) as server:
        env = make_env(tmp_path, served(server.url))
        (other,) = ready_processes(env, 1)

        async def use(caller):
            waiting = asyncio.create_task(caller.call("m", request()))
            await asyncio.sleep(0.2)
            assert not waiting.done()
            other.kill()
            return await asyncio.wait_for(waiting, 30)

        try:
            wait_until(lambda: server.requests == 8)
            server.reply = "4"
            assert with_caller(env, use).text == "4"
        finally:
            other.kill()
            other.communicate()
    assert sorted(file.name for file in tmp_path.iterdir()) == ["env.yaml", "recording.sqlite", "tasks.jsonl"]
