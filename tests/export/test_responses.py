"""The Responses API, through OpenAI's own client and checked against its types."""

import json

import httpx2
import openai
import pytest
from openai.types.responses import Response, ResponseStreamEvent
from pydantic import TypeAdapter

from scripts.loopback import DROP, Loopback, Stream, chunk, completion, streamed
from tests.export.pool import CITY, QUESTION, USAGE, WEATHER, by_model, calling, serving, write_pool

TOOL = {"type": "function", "name": "weather", "parameters": CITY, "strict": None}
EVENT = TypeAdapter(ResponseStreamEvent)


@pytest.fixture(scope="module")
def stack(cascade_folder, tmp_path_factory):
    with Loopback() as models, serving(cascade_folder, write_pool(tmp_path_factory.mktemp("env"), models.url)) as url:
        yield models, openai.OpenAI(base_url=url, api_key="none", max_retries=0)


@pytest.fixture
def models(stack):
    stack[0].reply = by_model()
    stack[0].bodies.clear()
    return stack[0]


@pytest.fixture
def client(stack, models):
    return stack[1]


def post(client, **fields):
    body = {"model": "any", "input": QUESTION, **fields}
    return httpx2.post(f"{client.base_url}responses", json=body, trust_env=False)


def events(client, **fields):
    lines = post(client, stream=True, **fields).text.splitlines()
    return [EVENT.validate_json(line[6:]) for line in lines if line.startswith("data: ")]


def test_a_question_is_routed_as_in_a_chat(client, models):
    response = Response.model_validate(post(client, instructions="Be brief.", max_output_tokens=9).json())
    assert (response.output_text, response.status, response.model) == ("The answer is 5555.", "completed", "puppeteer")
    assert (response.usage.output_tokens, response.puppeteer["calls"]) == (12, ["left", "right", "dear"])
    assert (models.bodies[0]["messages"][0]["content"], models.bodies[0]["max_tokens"]) == ("Be brief.", 9)


def test_function_calls_and_their_outputs_become_chat_turns(client, models):
    models.reply = whole = calling({"city": "Oslo"}, {"city": "Rome"}, text="Looking.")
    first = client.responses.create(model="any", input=QUESTION, tools=[TOOL])
    results = [{"type": "function_call_output", "call_id": call.call_id, "output": "mild"} for call in first.output[1:]]
    choice = {"type": "function", "name": "weather"}
    items = [{"role": "user", "content": QUESTION}, *first.output, *results]
    client.responses.create(model="any", input=items, tools=[TOOL], tool_choice=choice)
    sent = models.bodies[1]
    assert (sent["tools"], sent["tool_choice"]) == ([WEATHER], {"type": "function", "function": {"name": "weather"}})
    assert sent["messages"][1:] == [
        whole.body["choices"][0]["message"],
        *({"role": "tool", "content": "mild", "tool_call_id": f"call-{index}"} for index in range(2)),
    ]


@pytest.mark.parametrize("as_they_come", [False, True])
def test_a_streams_events_add_up_to_its_response(client, models, as_they_come):
    whole = calling({"city": "Oslo"}, text="Looking.")
    models.reply = streamed(whole) if as_they_come else whole
    found = events(client, tools=[TOOL])
    assert [event.sequence_number for event in found] == list(range(len(found)))
    message, call = found[-1].response.output
    for item, kind, text in (
        (message, "output_text", "Looking."),
        (call, "function_call_arguments", '{"city": "Oslo"}'),
    ):
        deltas = [event for event in found if event.type == f"response.{kind}.delta"]
        assert ("".join(event.delta for event in deltas), len(deltas) > 1) == (text, as_they_come)
        assert {event.item_id for event in deltas} == {item.id}
    assert (found[0].type, found[-1].type, json.loads(call.arguments)) == (
        "response.created",
        "response.completed",
        {"city": "Oslo"},
    )


def test_a_cut_off_reply_is_incomplete_and_a_broken_one_fails(client, models):
    models.reply = completion("First, 3", USAGE, "length")
    last = events(client, one_call=True)[-1]
    assert (last.type, last.response.incomplete_details.reason) == ("response.incomplete", "max_output_tokens")
    models.reply = Stream([chunk(content="It is"), chunk("error"), DROP])
    with pytest.raises(openai.APIError, match="broke off"):
        list(client.responses.create(model="any", input=QUESTION, stream=True, extra_body={"one_call": True}))


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id"),
        ({"input": [{"id": "msg_1"}]}, "input[0]"),
        ({"input": [{"type": "computer_call"}]}, "input[0]"),
        ({"input": [{"role": "user", "content": [{"type": "input_audio"}]}]}, "input"),
        ({"input": []}, "messages"),
        ({"tools": [{"type": "web_search"}]}, "tools[0]"),
        ({"prompt": {"id": "p"}}, "prompt"),
        ({"top_logprobs": 2}, "top_logprobs"),
    ],
)
def test_what_needs_state_or_hosted_tools_is_refused(client, models, fields, param):
    refusal = post(client, **fields)
    assert (refusal.status_code, refusal.json()["error"]["param"], models.requests) == (400, param, 0)
