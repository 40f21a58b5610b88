"""Replies in the shapes that providers' documentation and public bug reports give, through the real client."""

import json

import pytest

from puppeteer.models.failures import Rejected
from puppeteer.pool.agents import load_agents
from puppeteer.router import Call
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pipeline.gate import PERCENT, Invalid, admit, listing, one_of, record, text
from scripts.loopback import Loopback, Raw, completion, error
from tests.live_envs import call, make_env, many, request, served, stored_calls, with_caller

USAGE = {"prompt_tokens": 5, "completion_tokens": 7}
GOOD = "The answer is 4."


def steps(folder, server, count=1, **settings):
    """The same step, in separate runs."""
    env = make_env(folder, served(server.url, **settings), {"a": {"model": "m", "max_tokens": 50}})
    (agent,) = load_agents(env)
    return [with_caller(env, lambda c: c.run(agent.perform("What is 2 + 2?")), max_spend=1e9) for _ in range(count)]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (error(403, 'm requires moderation on OpenAI. Your input was flagged for "violence"', code=403), "moderation"),
        (error(403, "Forbidden", metadata={"reasons": ["violence"], "flagged_input": "..."}), "moderation"),
        (Raw(403, {"code": "denied", "error": "Content violates usage guidelines. API key ID: 1"}), "moderation"),
        (Raw(400, {"code": "invalid", "error": "Content violates usage guidelines. API key ID: 1"}), "moderation"),
        (error(403, "Input token count + `max_tokens` parameter must be less than the context length"), "do not fit"),
        (error(422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 4097"), "do not fit"),
    ],
)
def test_a_flagged_or_long_prompt_is_refused_alone(tmp_path, response, cause):
    with Loopback() as server:
        server.script.append(response)
        first, second = with_caller(make_env(tmp_path, served(server.url)), lambda c: many(c, 2), concurrency=1)
    assert isinstance(first, Rejected)
    assert cause in str(first)
    assert (second.text, server.requests) == (GOOD, 2)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (error(400, "Your credit balance is too low to access the Anthropic API."), "out of credit"),
        (error(402, "Insufficient credits"), "out of credit"),
        (error(403, "Budget limit exceeded"), "out of credit"),
        (error(403, "Forbidden"), "refused the key"),
        (Raw(400, [{"error": {"code": 400, "message": "API key not valid."}}]), "refused the key"),
    ],
)
def test_a_fault_of_the_account_stops_at_once(tmp_path, response, cause):
    with Loopback(response) as server:
        results = with_caller(make_env(tmp_path, served(server.url)), lambda c: many(c, 5), concurrency=1)
    assert all(type(result) is PuppeteerError and cause in str(result) for result in results)
    assert server.requests == 1


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        *((reason, "stop") for reason in ("stop", "STOP", "eos", "end_turn", None)),
        *((reason, "length") for reason in ("length", "model_length", "max_tokens", "MAX_TOKENS")),
        *((reason, "error") for reason in ("content_filter: RECITATION", "SAFETY", "something_new")),
    ],
)
def test_only_a_known_finish_reason_is_complete(tmp_path, reason, finish):
    with Loopback(completion(GOOD, USAGE, reason)) as server:
        assert call(make_env(tmp_path, served(server.url))).finish == finish
        assert steps(tmp_path, server)[0].answer == ("4" if finish == "stop" else None)


def test_a_reply_with_no_reason_that_fills_its_cap_is_cut_off(tmp_path):
    with Loopback(completion(GOOD, USAGE, None)) as server:
        assert call(make_env(tmp_path, served(server.url)), request(max_tokens=7)).finish == "length"


@pytest.mark.parametrize(
    "response",
    [
        completion("The answer is 1", USAGE, "insufficient_system_resource"),
        completion("", {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}),
        completion(None, None, None),
    ],
)
def test_an_interrupted_or_empty_reply_is_tried_again(tmp_path, response):
    with Loopback() as server:
        server.script.append(response)
        assert (call(make_env(tmp_path, served(server.url))).text, server.requests) == (GOOD, 2)


FILTERED = {"choices": [{"index": 0, "finish_reason": "content_filter: PROHIBITED_CONTENT"}]}
UNFINISHED = "Could not finish the message because max_tokens or model output limit was reached."


@pytest.mark.parametrize(
    ("response", "output_tokens"),
    [
        (Raw(200, FILTERED | {"usage": {"prompt_tokens": 5, "completion_tokens": 0}}), 0),
        (Raw(200, {"choices": [{"finish_reason": "length"}], "usage": {"prompt_tokens": 5, "total_tokens": 54}}), 49),
        (error(400, UNFINISHED), 50),
        (error(400, "Failed to generate JSON.", code="json_validate_failed", failed_generation='{"answer": 4'), 3),
    ],
)
def test_a_call_that_ran_without_a_result_is_billed_once_and_has_no_answer(tmp_path, response, output_tokens):
    with Loopback(response) as server:
        first, again = steps(tmp_path, server, 2, price={"output": 1e6})
    assert (first.answer, first.cost, again, server.requests) == (None, output_tokens, first, 1)


SCHEMA = record(notes=listing(text(90), 2, 1), score=PERCENT, verdict=one_of(["yes", "no"]))


def pipeline_call(env):
    asked = Call("quick", "What is 2 + 2?", role="judge", prompt=(("user", "Judge."),), schema=SCHEMA)
    return load_agents(env)[0].reply_to(asked)


def test_json_that_the_provider_refused_reaches_the_gate(tmp_path):
    with Loopback(error(400, "Bad JSON", code="json_validate_failed", failed_generation='{"notes": ["a"]}')) as server:
        env = make_env(tmp_path, served(server.url))
        step = with_caller(env, lambda caller: caller.run(pipeline_call(env)))
    with pytest.raises(Invalid, match="score is missing"):
        admit(step.text, SCHEMA)


def test_a_schema_is_sent_without_limits_and_keeps_the_key_of_earlier_recordings(tmp_path):
    with Loopback() as server:
        env = make_env(tmp_path, served(server.url))
        with_caller(env, lambda caller: caller.run(pipeline_call(env)))
    assert server.bodies[0]["response_format"]["json_schema"]["schema"] == {
        "type": "object",
        "properties": {
            "notes": {"type": "array", "items": {"type": "string"}},
            "score": {"type": "integer"},
            "verdict": {"type": "string", "enum": ["yes", "no"]},
        },
        "required": ["notes", "score", "verdict"],
        "additionalProperties": False,
    }
    assert next(pipeline_call(env))[1].key.hex() == "017c402cbdfcbab1dc27f2c0cf34bf60"


def test_a_users_own_schema_is_sent_as_it_is(tmp_path):
    wanted = {"type": "json_schema", "json_schema": {"name": "own", "schema": SCHEMA}}
    with Loopback() as server:
        call(make_env(tmp_path, served(server.url)), request(response_format=wanted))
    assert server.bodies[0]["response_format"] == json.loads(json.dumps(wanted))


def test_a_gateway_that_streams_by_default_is_told_not_to(tmp_path):
    with Loopback(lambda body: Raw(200, "data: {}\n\n") if body.get("stream", True) else GOOD) as server:
        assert (call(make_env(tmp_path, served(server.url))).text, server.requests) == (GOOD, 1)


RETRY_INFO = [{"@type": "type.googleapis.com/google.rpc.Help"}, {"retryDelay": "0.2s"}]


@pytest.mark.parametrize(
    "response",
    [
        Raw(429, [{"error": {"code": 429, "message": "You exceeded your current quota", "details": RETRY_INFO}}]),
        error(429, "You exceeded your current quota", details=RETRY_INFO),
        Raw(402, {"error": {"code": 402, "message": "The in-flight budget is used up"}}, {"retry-after": "0.2"}),
    ],
)
def test_a_wait_that_the_provider_asks_for_is_kept(tmp_path, response):
    with Loopback() as server:
        server.script.append(response)
        assert call(make_env(tmp_path, served(server.url))).text == GOOD
    assert server.arrivals[1] - server.arrivals[0] >= 0.2


@pytest.mark.parametrize(
    "usage",
    [
        {"prompt_tokens": 100, "prompt_tokens_details": {"cached_tokens": 60, "cache_write_tokens": 30}},
        {"prompt_tokens": 100, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30},
        {"prompt_tokens": 10, "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30},
    ],
)
def test_cache_writes_are_billed_at_their_own_price(tmp_path, usage):
    price = {"input": 2e6, "cached": 1e6, "cache_write": 5e6, "output": 3e6}
    with Loopback(completion("4", usage | {"completion_tokens": 7, "total_tokens": 107})) as server:
        costs = [step.cost for step in steps(tmp_path, server, 2, price=price)]
    assert costs == [10 * 2 + 60 * 1 + 30 * 5 + 7 * 3] * 2


def test_tool_calls_and_latency_are_kept(tmp_path):
    listed = [
        {"id": "a", "type": "function", "index": 0, "function": {"name": "add", "arguments": '{"x": 2}'}},
        {"function": {"name": "add", "arguments": {"x": 3}}},
    ]
    with Loopback(completion(None, None, "tool_calls", tool_calls=listed), latency=0.05) as server:
        env = make_env(tmp_path, served(server.url))
        call(env)
    stored = call(env)
    assert stored.tool_calls == (
        {"id": "a", "type": "function", "function": {"name": "add", "arguments": '{"x": 2}'}},
        {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": '{"x": 3}'}},
    )
    assert (stored.finish, stored_calls(env)) == ("stop", 1)
    assert stored.seconds >= 0.05
