"""The chat endpoint, through OpenAI's own client."""

import json

import httpx2
import openai
import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from puppeteer.serving import answering
from scripts.loopback import Loopback, completion, error
from tests.export.pool import DIFFERING, QUESTION, WEATHER, by_model, calling, of_schema, serving, write_pool

ASKED = {"model": "puppeteer", "messages": [{"role": "user", "content": QUESTION}]}


@pytest.fixture(scope="module")
def stack(cascade_folder, tmp_path_factory):
    with Loopback() as models:
        env = write_pool(tmp_path_factory.mktemp("env"), models.url, role="solver", max_tokens=100)
        with (
            serving(cascade_folder, env, ignore=["seed", "top_k"], budget=3, name=["puppeteer", "gpt-4o"]) as url,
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


def test_the_reply_is_the_chosen_one_and_the_usage_is_of_all_calls(client, models, cascade):
    details = {"prompt_tokens_details": {"cached_tokens": 4}, "completion_tokens_details": {"reasoning_tokens": 2}}
    usage = {"prompt_tokens": 10, "completion_tokens": 7, **details}
    models.reply = lambda body: completion(f"<think>Hm, 1.</think> {DIFFERING[body['model']]}", usage)
    reply = ChatCompletion.model_validate(ask(client).model_dump())
    assert (reply.choices[0].message.content, reply.choices[0].finish_reason) == ("The answer is 5555.", "stop")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (30, 21, 51)
    assert reply.usage.prompt_tokens_details.cached_tokens == 12
    assert reply.usage.completion_tokens_details.reasoning_tokens == 6
    account = {"answer": "5555", "answered_by": "dear", "calls": list(DIFFERING), "cost": 1.04}
    assert reply.puppeteer == account | {"version": cascade.fingerprint}


@pytest.mark.parametrize(
    ("fields", "calls"),
    [
        ({"cost_weight": 0.4}, ["left"]),
        ({"budget": 0.5}, ["left", "right"]),
        ({"unavailable": ["left"]}, ["right", "dear"]),
        ({"one_call": True}, ["dear"]),
        ({"model": "gpt-4o", "top_k": 3, "reasoning_effort": "low", "store": True}, ["left", "right", "dear"]),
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


def test_sampling_fields_go_to_the_agents(client, models):
    sent = {"temperature": 0, "top_p": 0.5, "frequency_penalty": 1}
    models.reply = "It is 4. END It is 5."
    reply = ask(client, **sent, stop="END", seed=1, presence_penalty=0, parallel_tool_calls=False, verbosity="low")
    assert reply.choices[0].message.content == "It is 4."
    for body in models.bodies:
        assert body.keys() == {*sent, "stop", "model", "messages", "max_tokens", "stream"}
        assert body == body | sent | {"stop": ["END"]}


def test_a_setting_that_no_model_takes_is_the_clients_error(client, models):
    models.reply = error(400, "Unsupported value: 'temperature'")
    with pytest.raises(openai.BadRequestError, match="sampling settings"):
        ask(client, temperature=0.2)


def test_tools_go_to_the_most_accurate_agent_of_a_router_that_saw_none(client, models):
    models.reply = calling({"city": "Oslo"})
    settings = {"tools": [WEATHER], "tool_choice": "required", "parallel_tool_calls": False}
    reply = ask(client, **settings)
    (choice,), (body,) = reply.choices, models.bodies
    assert (choice.finish_reason, choice.message.content) == ("tool_calls", None)
    assert choice.message.tool_calls[0].function.arguments == '{"city": "Oslo"}'
    assert (body["model"], body, reply.puppeteer["unlike"]) == ("dear", body | settings, ["tools"])
    metrics = httpx2.get(client.base_url.join("/metrics"), trust_env=False).text
    assert 'puppeteer_unlike_total{need="tools"} 1.0' in metrics


def test_json_is_taken_out_of_its_code_fence(client, models):
    models.reply = 'Here:\n```json\n{"n": 4}\n```'
    reply = ask(client, response_format=(wanted := of_schema({"type": "object"})))
    assert (json.loads(reply.choices[0].message.content), models.bodies[0]["response_format"]) == ({"n": 4}, wanted)


def test_an_image_passes_through_under_a_budget(client, models):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    ask(client, messages=[{"role": "user", "content": [{"type": "text", "text": QUESTION}, image]}])
    assert models.bodies[0]["messages"][-1]["content"][-1] == image


def test_half_an_emoji_in_a_reply_is_passed_on(client, models):
    models.reply = "\ud83d It is 4."
    assert ask(client).puppeteer["answer"] == "4"


@pytest.mark.parametrize("waits", [False, True])
def test_a_stream_has_the_same_reply_and_usage(client, models, monkeypatch, waits):
    whole = ask(client)
    if waits:
        monkeypatch.setattr(answering, "KEEP_ALIVE_SECONDS", 0)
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
    monkeypatch.setattr(answering, "KEEP_ALIVE_SECONDS", 0)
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
        ({"temperature": 3}, 400, "temperature", "less than or equal to 2"),
        ({"logprobs": True}, 400, "logprobs", "ignore="),
        ({"n": 2}, 400, "n", "cannot be honoured"),
        ({"tools": [{"type": "function"}]}, 400, None, "tools[0] must be"),
        ({"tools": [WEATHER] * 257}, 400, None, "the limit is 256"),
        ({"tools": [WEATHER], "tool_choice": "any"}, 400, None, "tool_choice must be"),
        ({"messages": ASKED["messages"] * 4097}, 400, None, "the limit is 4,096"),
        ({"response_format": of_schema({"title": "x" * 100_000})}, 400, None, "the limit is 100,000"),
        ({"response_format": of_schema(json.loads('{"not":' * 70 + "{}" + "}" * 70))}, 400, None, "64 levels"),
        ({"deadline": 0}, 400, "deadline", "greater than 0"),
        ({"cost_wieght": 0.1}, 400, "cost_wieght", "cannot be honoured"),
        ({"cost_weight": 2}, 400, None, "trained for 0.007 to 0.4"),
        ({"budget": "1"}, 400, "budget", "valid number"),
        ({"budget": 0.001}, 400, "budget", "raise budget"),
        ({"unavailable": ["lfet"]}, 400, None, 'no agent "lfet"'),
        ({"messages": []}, 400, "messages", "at least 1"),
        ({"messages": [{"role": "user", "content": " "}]}, 400, "messages", "user's question"),
        ({"messages": [{"role": "assistant", "content": "So"}]}, 400, "messages", "user's question"),
        ({"messages": [{"role": "tool", "content": "7"}]}, 400, None, "tool_call_id"),
        ({"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, 400, None, "messages[0].content"),
    ],
)
def test_what_cannot_be_honoured_is_refused_before_any_call(client, models, fields, status, param, words):
    with pytest.raises(openai.APIStatusError) as refusal:
        ask(client, **fields)
    assert (refusal.value.status_code, refusal.value.param, models.requests) == (status, param, 0)
    assert words in refusal.value.body["message"]


def test_the_model_is_listed(client):
    assert [model.id for model in client.models.list()] == ["puppeteer", "gpt-4o"]
    assert client.models.retrieve("gpt-4o").id == ask(client, model="gpt-4o").model == "gpt-4o"
    with pytest.raises(openai.NotFoundError, match="no such endpoint"):
        client.embeddings.create(model="puppeteer", input="x")
