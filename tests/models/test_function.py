import asyncio
import threading

import pytest

from puppeteer.models.types import Reply
from puppeteer.recording.caller import Outage
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import call, make_env, many, rightly, stored_calls, with_caller


@pytest.fixture
def env(tmp_path):
    return make_env(tmp_path, {"kind": "callable", "name": "mine", "price": {"parameters": 1e6}})


def test_a_function_is_recorded_and_replays_without_it(env):
    async def solve(messages):
        return Reply(rightly({"messages": messages}), 3, 4)

    asyncio.run(record(env, callables={"m": solve}))
    assert read_recorded(env).steps.select("score", "cost").rows() == [(1, 7)] * 4


def test_plain_functions_run_side_by_side_and_their_tokens_are_estimated(env):
    together = threading.Barrier(8, timeout=20)
    replies = with_caller(env, lambda caller: many(caller, 8), callables={"m": lambda _: str(together.wait())})
    assert sorted(reply.text for reply in replies) == list("01234567")
    assert all(reply.estimated and reply.completion_tokens for reply in replies)


def test_an_exception_is_an_outage(env):
    with pytest.raises(Outage, match="ZeroDivisionError"):
        call(env, callables={"m": lambda _: 1 / 0})
    assert stored_calls(env) == 0


@pytest.mark.parametrize(("callables", "message"), [({}, "pass callables="), ({"m": lambda _: 4}, "returned int")])
def test_a_missing_or_mistaken_function_is_explained(env, callables, message):
    with pytest.raises(PuppeteerError, match=message):
        call(env, callables=callables)
