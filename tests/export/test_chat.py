"""The chat endpoint, through OpenAI's own client."""

import json
import os
import subprocess
import sys

import httpx2
import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from puppeteer.serving import app
from scripts.loopback import Loopback, completion, error
from tests.export.pool import DIFFERING, QUESTION, by_model, serving, write_pool

ASKED = {"model": "puppeteer", "messages": [{"role": "user", "content": QUESTION}]}


@pytest.fixture(scope="module")
def stack(cascade_folder, tmp_path_factory):
    with Loopback() as models:
        env = write_pool(tmp_path_factory.mktemp("env"), models.url, role="solver", max_tokens=100)
        with (
            serving(cascade_folder, env, ignore=["seed"], budget=3) as url,
            openai.OpenAI(base_url=url, api_key="none", max_retries=0) as client,
        ):
            yield models, client


@pytest.fixture
def models(stack):
    stack[0].reply, stack[0].latency = by_model(), 0
    stack[0].bodies.clear()
    return stack[0]


@pytest.fixture
def client(stack, models):
    return stack[1]


def ask(client, **fields):
    return client.chat.completions.create(**ASKED, extra_body=fields)


def test_the_reply_is_the_chosen_one_and_the_usage_is_of_all_calls(client, models):
    details = {"prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens_details": {"reasoning_tokens": 2}}
    usage = {"prompt_tokens": 10, "completion_tokens": 7, **details}
    models.reply = lambda body: completion(f"<think>Hm, 1.</think> {DIFFERING[body['model']]}", usage)
    reply = ChatCompletion.model_validate(ask(client).model_dump())
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("The answer is 5555.", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (30, 21, 51)
    assert reply.usage.prompt_tokens_details.cached_tokens == 12
    assert reply.usage.completion_tokens_details.reasoning_tokens == 6
    assert reply.puppeteer == {"answer": "5555", "answered_by": "dear", "calls": list(DIFFERING), "cost": 1.04}


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({"cost_weight": 0.4}, ["left"]),
        ({"budget": 0.5}, ["left", "right"]),
        ({"unavailable": ["left"]}, ["right", "dear"]),
        ({"seed": 1, "n": 1, "user": "me", "temperature": None, "tools": []}, ["left", "right", "dear"]),
    ],
)
def test_a_request_sets_its_conditions(client, models, fields, calls):
    assert ask(client, **fields).puppeteer["calls"] == [body["model"] for body in models.bodies] == calls


def test_system_prompts_and_earlier_turns_reach_every_agent(client, models):
    earlier = [{"role": "user", "content": "Costs $question."}, {"role": "assistant", "content": "Noted."}]
    last = {"role": "user", "content": [{"type": "text", "text": QUESTION}]}
    ask(client, messages=[{"role": "developer", "content": "Be brief."}, *earlier, last])
    assert len(models.bodies) == 3
    for system, *between, question in (body["messages"] for body in models.bodies):
        assert (system["role"], system["content"][:9], between) == ("system", "Be brief.", earlier)
        assert QUESTION in question["content"]


def test_max_tokens_caps_each_call_and_a_cut_off_reply_says_so(client, models):
    ask(client, max_tokens=5000, cost_weight=0.4)
    models.reply = completion("First, 3", None, "length")
    reply = ask(client, max_completion_tokens=3, cost_weight=0.4)
    assert [body["max_tokens"] for body in models.bodies] == [100, 3]
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("First, 3", "length")
    assert reply.puppeteer["answer"] is None


def test_half_an_emoji_in_a_reply_is_passed_on(client, models):
    models.reply = "\ud83d It is 4."
    assert ask(client).puppeteer["answer"] == "4"


@pytest.mark.parametrize("waits", [False, True])
def test_a_stream_has_the_same_reply_and_usage(client, models, monkeypatch, waits):
    whole = ask(client)
    if waits:
        monkeypatch.setattr(app, "KEEP_ALIVE_SECONDS", 0)
    with client.chat.completions.stream(**ASKED, stream_options={"include_usage": True}) as stream:
        final = stream.get_final_completion()
    assert (final.choices[0].message.content, final.usage) == (whole.choices[0].message.content, whole.usage)
    text = httpx2.post(f"{client.base_url}chat/completions", json=ASKED | {"stream": True}, trust_env=False).text
    *events, end = (line[6:] for line in text.splitlines() if line.startswith("data: "))
    assert (end, text.startswith(": working")) == ("[DONE]", waits)
    assert [ChatCompletionChunk.model_validate_json(e).choices[0].finish_reason for e in events] == [None, None, "stop"]


@pytest.mark.parametrize("fault", [error(500, "broken"), error(401, "bad key"), error(400, "context length")])
def test_a_failing_agent_is_masked_for_that_request_alone(client, models, fault):
    models.reply = by_model(left=fault)
    assert ask(client).puppeteer["calls"] == ["right", "dear"]
    models.reply = by_model()
    assert ask(client).puppeteer["calls"] == ["left", "right", "dear"]


def test_with_no_reply_at_all_the_error_keeps_the_models_words_private(client, models, monkeypatch):
    models.reply = error(500, "db.internal is down")
    with pytest.raises(openai.InternalServerError) as failure:
        client.chat.completions.create(**ASKED, stream=True)
    assert (failure.value.status_code, failure.value.code) == (502, "agents_failed")
    assert "internal" not in failure.value.response.text
    monkeypatch.setattr(app, "KEEP_ALIVE_SECONDS", 0)
    stream = client.chat.completions.create(**ASKED, stream=True)
    with pytest.raises(openai.APIError, match="no agent replied"):
        list(stream)
    models.reply = error(400, "context length exceeded")
    with pytest.raises(openai.BadRequestError, match="may be too long"):
        ask(client)


@pytest.mark.parametrize(
    ("fields", "status", "param", "words"),
    [
        ({"model": "gpt-4"}, 404, "model", 'only the model "puppeteer"'),
        ({"temperature": 0.2}, 400, "temperature", "ignore="),
        ({"n": 2}, 400, "n", "cannot be honoured"),
        ({"tools": [{"type": "function"}]}, 400, "tools", "cannot be honoured"),
        ({"response_format": {"type": "json_object"}}, 400, "response_format", "cannot be honoured"),
        ({"cost_wieght": 0.1}, 400, "cost_wieght", "cannot be honoured"),
        ({"cost_weight": 2}, 400, None, "trained for 0.007 to 0.4"),
        ({"budget": "1"}, 400, "budget", "valid number"),
        ({"budget": 0.001}, 400, "budget", "raise budget"),
        ({"unavailable": ["lfet"]}, 400, None, 'no agent "lfet"'),
        ({"messages": []}, 400, "messages", "at least 1"),
        ({"messages": [{"role": "user", "content": " "}]}, 400, "messages", "user's question"),
        ({"messages": [{"role": "assistant", "content": "So"}]}, 400, "messages", "user's question"),
        ({"messages": [{"role": "tool", "content": "7"}]}, 400, "messages.0.role", "'user'"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, "messages.0.content", "only text"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_call(client, models, fields, status, param, words):
    with pytest.raises(openai.APIStatusError) as refusal:
        ask(client, **fields)
    assert (refusal.value.status_code, refusal.value.param, models.requests) == (status, param, 0)
    assert words in refusal.value.body["message"]


def test_the_model_is_listed(client):
    assert [model.id for model in client.models.list()] == [client.models.retrieve("puppeteer").id] == ["puppeteer"]
    with pytest.raises(openai.NotFoundError, match="no such endpoint"):
        client.embeddings.create(model="puppeteer", input="x")


LITELLM = """
import json, sys, litellm
call = dict(json.loads(sys.argv[2]), model="openai/puppeteer", api_base=sys.argv[1], api_key="none")
whole = litellm.completion(**call, extra_body={"cost_weight": 0.4})
chunks = list(litellm.completion(**call, stream=True, stream_options={"include_usage": True}))
try:
    litellm.completion(**call, n=2)
except litellm.BadRequestError as error:
    refused = "cannot be honoured" in str(error)
streamed = "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices)
print(json.dumps([whole.choices[0].message.content, streamed, chunks[-1].usage.completion_tokens, refused]))
"""


@pytest.mark.slow
def test_litellm_takes_the_server_as_an_upstream(client):
    environment = os.environ | {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "LITELLM_MODE": "PRODUCTION"}
    command = [sys.executable, "-c", LITELLM, str(client.base_url), json.dumps(ASKED)]
    printed = subprocess.check_output(command, env=environment, text=True)
    assert json.loads(printed.splitlines()[-1]) == [DIFFERING["left"], DIFFERING["dear"], 12, True]
