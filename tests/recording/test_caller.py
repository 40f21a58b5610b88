import asyncio
import math
import time

import pytest

from puppeteer.models.types import Reply
from puppeteer.pool.agents import load_agents
from puppeteer.recording.caller import Budget, OverBudget, SpendLimit, Store
from puppeteer.router.errors import PuppeteerError
from scripts.loopback import DROP, Loopback, Raw, completion
from tests.live_envs import call, make_env, many, request, served, stored_calls, with_caller


def replies(results):
    return sum(isinstance(result, Reply) for result in results)


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


def test_a_call_is_paid_for_once_in_flight_and_across_runs(tmp_path):
    with Loopback(latency=0.05) as server:
        env = make_env(tmp_path, served(server.url, price={"call": 2}))

        async def use(caller):
            results = await asyncio.gather(*(caller.call("m", request()) for _ in range(20)))
            return {reply.text for reply in results}, caller.calls_made, caller.spent

        assert with_caller(env, use, max_spend=2) == ({"The answer is 4."}, 1, 2)
        assert with_caller(env, use) == ({"The answer is 4."}, 0, 0)
        assert server.requests == 1


def test_address_timeout_and_price_are_not_in_the_key_but_the_version_is(tmp_path):
    def step(model):
        env = make_env(tmp_path, model)
        return with_caller(env, lambda caller: caller.run(load_agents(env)[0].perform("2 + 2")), max_spend=9)

    with Loopback() as first, Loopback() as second:
        assert step(served(first.url)).cost == 0
        assert step(served(second.url, same_model_at=second.url, timeout=5, price={"output": 1e6, "call": 1})).cost == 5
        assert second.requests == 0
        step(served(second.url, version="b"))
        assert [body["model"] for body in second.bodies] == ["m"]


def test_a_store_in_memory_leaves_nothing_on_disk(tmp_path):
    with Loopback() as server, Store() as store:
        env = make_env(tmp_path, served(server.url))
        assert call(env, store=store) == store.get(request())
    assert sorted(file.name for file in tmp_path.iterdir()) == ["env.yaml", "tasks.jsonl"]


def test_concurrency_bounds_all_models_together(tmp_path):
    with Loopback(latency=0.1) as server:
        models = {"m": served(server.url), "n": served(server.url, name="n")}
        env = make_env(tmp_path, models, {"a": {"model": "m"}, "b": {"model": "n"}})
        with_caller(env, lambda c: asyncio.gather(many(c, 8), many(c, 8, "n", top_p=1)), concurrency=5)
        assert (server.requests, server.most_in_flight) == (16, 5)


def test_a_limited_model_does_not_hold_up_the_others(tmp_path):
    with Loopback(latency=0.1) as slow, Loopback() as quick:
        models = {"m": served(slow.url, concurrency=2), "n": served(quick.url, name="n")}
        env = make_env(tmp_path, models, {"a": {"model": "m"}, "b": {"model": "n"}})
        with_caller(env, lambda c: asyncio.gather(many(c, 12), many(c, 4, "n", top_p=1)), concurrency=4)
        assert slow.most_in_flight == 2
        assert quick.arrivals[-1] < slow.arrivals[-1]


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1200}, {"tokens_per_minute": 1200 * 1000}])
def test_a_rate_limit_spaces_calls(tmp_path, limit):
    with Loopback() as server:

        async def use(caller):
            began = time.monotonic()
            await many(caller, 6, max_tokens=1000)
            return began

        began = with_caller(make_env(tmp_path, served(server.url, **limit)), use)
        assert all(arrival - began >= 0.05 * n for n, arrival in enumerate(server.arrivals))
        assert server.requests == 6


def test_a_paid_model_is_refused_without_max_spend(tmp_path):
    with Loopback() as server:
        env = make_env(tmp_path, served(server.url, price={"input": 0.1}))
        with pytest.raises(SpendLimit, match=r"models\.m costs money; give max_spend"):
            call(env)
        assert server.requests == 0
        assert call(env, max_spend=math.inf).text


def test_max_spend_holds_under_concurrency(tmp_path):
    with Loopback(latency=0.02) as server:
        env = make_env(tmp_path, served(server.url, price={"call": 0.1}))
        results = with_caller(env, lambda caller: many(caller, 50), max_spend=0.7)
        assert server.requests == replies(results) == 7
        assert sum(isinstance(result, SpendLimit) for result in results) == 43


def test_what_a_call_reserved_and_did_not_use_is_spent_on_others(tmp_path):
    with Loopback("one two") as server:  # each call reserves 10 and costs 2
        env = make_env(tmp_path, served(server.url, price={"output": 1e6}))
        assert replies(with_caller(env, lambda caller: many(caller, 30, max_tokens=10), max_spend=30)) == 11


def test_attempts_that_may_have_been_billed_count_towards_max_spend(tmp_path):
    with Loopback(DROP) as server:
        server.script += [Raw(429), Raw(503)]  # refusals are free
        env = make_env(tmp_path, served(server.url, price={"call": 1}))

        async def use(caller):
            return *await many(caller, 1), caller.spent, caller.maybe_spent

        failure, spent, maybe_spent = with_caller(env, use, max_spend=2)
        assert (type(failure), spent, maybe_spent, server.requests) == (SpendLimit, 0, 2, 4)


def test_a_budget_holds_under_concurrency_and_charges_stored_calls_alike(tmp_path):
    with Loopback(latency=0.02) as server:
        env = make_env(tmp_path, served(server.url, price={"call": 1}))
        for _ in range(2):
            budget = Budget(3.5)
            results = with_caller(env, lambda caller, budget=budget: many(caller, 10, budget=budget), max_spend=99)
            assert [type(result) for result in results] == [Reply] * 3 + [OverBudget] * 7
            assert budget.spent == server.requests == 3


@pytest.mark.parametrize("limit", [-1, math.nan])
def test_a_budget_must_be_an_amount(limit):
    with pytest.raises(PuppeteerError, match="0 or more"):
        Budget(limit)


def test_leaving_stores_the_calls_in_flight_and_sends_no_others(tmp_path):
    with Loopback(latency=0.3) as server:
        env = make_env(tmp_path, served(server.url, price={"call": 1}))

        async def use(caller):
            waiting = many(caller, 10)
            await until(lambda: server.requests >= 2)
            waiting.cancel()
            await asyncio.gather(waiting, return_exceptions=True)

        with_caller(env, use, concurrency=2, max_spend=99)
        assert stored_calls(env) == server.requests < 10


def test_one_waiter_leaving_does_not_cancel_a_shared_call(tmp_path):
    with Loopback(latency=0.1) as server:

        async def use(caller):
            first, second = (asyncio.create_task(caller.call("m", request())) for _ in range(2))
            await until(lambda: server.requests)
            first.cancel()
            return await second

        assert with_caller(make_env(tmp_path, served(server.url)), use).text
        assert server.requests == 1


def test_half_a_surrogate_pair_does_not_lose_a_paid_reply(tmp_path):
    with Loopback(completion("4 \ud83d", None)) as server:
        assert call(make_env(tmp_path, served(server.url))).text == "4 ?"


def test_answering_needs_no_key_for_the_judge(tmp_path, monkeypatch):
    monkeypatch.delenv("JUDGE_KEY", raising=False)
    with Loopback() as server:
        models = {"m": served(server.url), "j": served(server.url, name="j", api_key_env="JUDGE_KEY")}
        env = make_env(tmp_path, models, grading={"grader": "judge", "judge": {"model": "j", "rubric": "Right"}})
        with pytest.raises(PuppeteerError, match="JUDGE_KEY"):
            call(env)
        assert call(env, grading=False).text
