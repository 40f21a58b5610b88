"""Each way that a server can fail, through the real client."""

import time
from collections import Counter

import pytest

from puppeteer.pool.agents import load_agents
from puppeteer.recording.caller import Down, Outage, Rejected
from puppeteer.router.errors import PuppeteerError
from scripts.loopback import DROP, HANG, Loopback, Raw, completion, error
from tests.live_envs import call, make_env, many, request, served, stored_calls, with_caller

KEY = "sk-test-0123456789"
PASSING = {
    "429": error(429, "slow down"),
    "500": error(500, "oops"),
    "503 in HTML": Raw(503, "<html>Service Unavailable</html>"),
    "dropped": DROP,
    "200 in HTML": Raw(200, "<html>Sign in</html>"),
    "200 with an error": error(200, "upstream failed"),
    "200 with nothing": Raw(200, {}),
    "200 with no choice": Raw(200, {"choices": []}),
    "aborted": completion("The answer", None, finish="abort"),
    "bad compression": Raw(200, "plain", {"content-encoding": "gzip"}),
}


def step(env):
    return with_caller(env, lambda caller: caller.run(load_agents(env)[0].perform("What is 2 + 2?")), max_spend=1e9)


@pytest.mark.parametrize("fault", PASSING)
def test_a_passing_fault_gets_six_attempts_with_one_prompt_and_is_never_stored(tmp_path, fault):
    with Loopback() as server:
        env = make_env(tmp_path, served(server.url))
        server.script += [PASSING[fault]] * 11
        with pytest.raises(Outage, match=r"models\.m gave no reply"):
            call(env)
        assert (server.requests, stored_calls(env)) == (6, 0)
        assert call(env).text == "The answer is 4."
        assert server.bodies == [server.bodies[0]] * 12


def test_a_hang_times_out(tmp_path):
    with Loopback(HANG) as server, pytest.raises(Outage, match=r"no reply from .* in 0\.3 s"):
        call(make_env(tmp_path, served(server.url, timeout=0.3, attempts=2)))
    assert server.requests == 2


def test_retry_after_holds_back_every_call_to_the_model(tmp_path):
    with Loopback() as server:
        server.script.append(Raw(429, headers={"retry-after": "0.3"}))
        with_caller(make_env(tmp_path, served(server.url)), lambda caller: many(caller, 3), concurrency=1)
        assert server.requests == 4
        assert server.arrivals[1] - server.arrivals[0] >= 0.3


def test_a_retry_after_of_hours_is_not_waited_for_nor_ignored(tmp_path):
    with Loopback(Raw(429, headers={"retry-after": "7200"})) as server:
        results = with_caller(make_env(tmp_path, served(server.url)), lambda c: many(c, 5), concurrency=1)
    assert all(isinstance(result, Down) and "7,200 s" in str(result) for result in results)
    assert server.requests == 1


def test_a_server_that_is_not_running_is_named_and_soon_counts_as_down(tmp_path):
    with Loopback() as server:
        env = make_env(tmp_path, served(server.url, attempts=1))
    results = with_caller(env, lambda caller: many(caller, 12), concurrency=1)
    assert [type(result) for result in results] == [Outage] * 9 + [Down] * 3
    assert f"cannot connect to {server.url}" in str(results[0])


@pytest.mark.parametrize(
    ("response", "message"),
    [
        (error(401, "bad key"), "refused the key"),
        (error(404, "The model `m` does not exist."), "does not know the model"),
        (error(400, "m is not a valid model ID"), "does not know the model"),
        (error(429, "You exceeded your quota", code="insufficient_quota"), "out of credit"),
        (error(400, "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead."), "max_tokens_as"),
        (error(400, "Unsupported value: 'temperature'"), "refused a setting"),
        (Raw(307, headers={"location": "/v2/chat/completions"}), "Redirects are not followed"),
    ],
)
def test_a_lasting_fault_stops_at_once_with_its_cause(tmp_path, response, message):
    with Loopback(response) as server:
        results = with_caller(make_env(tmp_path, served(server.url)), lambda c: many(c, 5), concurrency=1)
    assert server.requests == 1
    assert all(isinstance(result, PuppeteerError) and message in str(result) for result in results)
    assert not any(isinstance(result, Outage) for result in results)


@pytest.mark.parametrize(
    "response",
    [
        error(400, "This model's maximum context length is 8192 tokens.", code="context_length_exceeded"),
        error(400, "the request exceeds the available context size", type="exceed_context_size_error"),
    ],
)
def test_an_overflow_fails_that_call_alone(tmp_path, response):
    with Loopback() as server:
        server.script.append(response)
        first, second = with_caller(make_env(tmp_path, served(server.url)), lambda c: many(c, 2), concurrency=1)
    assert isinstance(first, Rejected)
    assert "do not fit the model's context" in str(first)
    assert (second.text, server.requests) == ("The answer is 4.", 2)


def test_a_missing_key_stops_before_any_request(tmp_path, monkeypatch):
    monkeypatch.delenv("MY_KEY", raising=False)
    with Loopback() as server, pytest.raises(PuppeteerError, match="MY_KEY is not set"):
        call(make_env(tmp_path, served(server.url, api_key_env="MY_KEY")))
    assert server.requests == 0


def test_a_key_is_sent_but_never_stored_or_printed(tmp_path, monkeypatch):
    with Loopback(key=KEY) as server:
        env = make_env(tmp_path, served(server.url, api_key_env="MY_KEY"))
        monkeypatch.setenv("MY_KEY", KEY + "-old")
        with pytest.raises(PuppeteerError, match=r"provided: Bearer \[key\]"):
            call(env)
        monkeypatch.setenv("MY_KEY", KEY)
        assert call(env).text
    assert not any(KEY.encode() in file.read_bytes() for file in tmp_path.iterdir())


def test_a_server_gets_no_credentials_that_were_not_configured_for_it(tmp_path, monkeypatch):
    for name in ("OPENAI_API_KEY", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID"):
        monkeypatch.setenv(name, KEY)
    with Loopback() as server, Loopback() as proxy:
        for name in ("http_proxy", "HTTP_PROXY"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/v1"))
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        call(make_env(tmp_path, served(server.url)))
    assert KEY not in str(server.headers)
    assert "authorization" not in server.headers[0]
    assert proxy.requests == 0


@pytest.mark.parametrize("usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": None}])
def test_a_reply_without_usage_is_kept_estimated_and_not_free(tmp_path, usage):
    with Loopback(completion("The answer is 4.", usage)) as server:
        reply = call(make_env(tmp_path, served(server.url)))
    assert (reply.text, reply.estimated, reply.prompt_tokens, reply.completion_tokens) == (
        "The answer is 4.",
        True,
        8,
        4,
    )


@pytest.mark.parametrize(
    "response",
    [
        {"text": None, "reasoning": "So it is 4"},
        {"text": None, "reasoning_content": "So it is 4"},
        {"text": "<think>So it is 4"},
        {"text": "First take 2 and 4", "finish": "length"},
        {"text": "I will not add 4", "finish": "content_filter"},
    ],
)
def test_a_reply_with_no_conclusion_is_billed_and_has_no_answer(tmp_path, response):
    with Loopback(completion(usage={"prompt_tokens": 5, "completion_tokens": 7}, **response)) as server:
        result = step(make_env(tmp_path, served(server.url, price={"input": 1e6, "output": 1e6})))
    assert (result.answer, result.cost, server.requests) == (None, 12, 1)


@pytest.mark.parametrize("counts", [{"completion_tokens": 50}, {"completion_tokens": 20, "total_tokens": 150}])
def test_cached_and_reasoning_tokens_are_billed_once(tmp_path, counts):
    details = {"prompt_tokens_details": {"cached_tokens": 60}, "completion_tokens_details": {"reasoning_tokens": 30}}
    with Loopback(completion("4", {"prompt_tokens": 100, **counts, **details})) as server:
        env = make_env(tmp_path, served(server.url, price={"input": 2e6, "cached": 1e6, "output": 3e6}))
        assert step(env).cost == 40 * 2 + 60 * 1 + 50 * 3


def test_only_the_settings_that_were_given_are_sent(tmp_path):
    with Loopback() as server:
        agents = {"a": {"model": "m", "max_tokens": 9, "extra": {"reasoning_effort": "low"}}}
        step(make_env(tmp_path, served(server.url, max_tokens_as="max_completion_tokens"), agents))
    messages = list(request().messages)
    assert server.bodies == [
        {"model": "m", "messages": messages, "max_completion_tokens": 9, "reasoning_effort": "low", "stream": False}
    ]


def test_replicas_share_the_load_and_a_failing_one_is_passed_over(tmp_path):
    with Loopback(latency=0.05) as first, Loopback(latency=0.05) as second, Loopback(Raw(503)) as broken:
        env = make_env(tmp_path, served([first.url, second.url, broken.url]))
        results = with_caller(env, lambda caller: many(caller, 24), concurrency=6)
    assert all(result.text for result in results)
    assert min(first.requests, second.requests) >= 6
    assert broken.requests <= 3


def test_a_quota_of_a_few_calls_at_a_time_is_waited_out(tmp_path):
    def two_in_each_wait(_):
        if time.monotonic() > opened[-1] + 0.05:
            opened.append(time.monotonic())
        taken[len(opened)] += 1
        return "4" if taken[len(opened)] <= 2 else Raw(429, headers={"retry-after": "0.06"})

    opened, taken = [0.0], Counter()
    with Loopback(two_in_each_wait, latency=0.01) as server:
        results = with_caller(make_env(tmp_path, served(server.url)), lambda caller: many(caller, 24))
    assert [result.text for result in results] == ["4"] * 24
