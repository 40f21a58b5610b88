"""Tokens that are passed on as they come, with the bill, the recording and failover."""

import asyncio
import json
import threading

import openai
import pytest

from puppeteer.export import live
from puppeteer.export.streaming import Relay
from puppeteer.models.streams import StreamedBody
from puppeteer.models.types import Delta
from scripts.loopback import DROP, Stream, chunk, completion, error, streamed
from tests.export.pool import DIFFERING, QUESTION, USAGE, WEATHER, by_model, calling, serving
from tests.export.test_chat import ASKED
from tests.export.test_server import client_of, metric
from tests.live_envs import served, wait_until, write_env

ONE_CALL = {"cost_weight": 0.4}
END = [chunk("stop"), {"choices": [], "usage": USAGE}, "[DONE]"]


@pytest.fixture
def env(models, tmp_path):
    specs = {name: served(models.url, name=name, price={"output": 1000}, attempts=2, backoff=0) for name in DIFFERING}
    return write_env(tmp_path / "env", specs, {name: {"model": name, "max_tokens": 50} for name in specs})


@pytest.fixture
def client(cascade_folder, env, tmp_path):
    with serving(cascade_folder, env, record=tmp_path / "kept") as url:
        yield openai.OpenAI(base_url=url, api_key="none", max_retries=0)


def pieces(client, **fields):
    for piece in client.chat.completions.create(**ASKED, stream=True, extra_body=fields):
        if piece.choices and piece.choices[0].delta.content:
            yield piece.choices[0].delta.content


def spent(client):
    return metric(client_of(str(client.base_url).rstrip("/")), "puppeteer_spent")


def test_the_first_token_comes_before_the_last_is_written_and_the_call_is_billed_and_kept(client, models):
    models.reply = Stream([chunk(content="It is"), gate := threading.Event(), chunk(content=" 4."), *END])
    stream = pieces(client, **ONE_CALL)
    assert (next(stream), spent(client)) == ("It is", 0)
    gate.set()
    assert (list(stream), spent(client)) == ([" 4."], pytest.approx(0.007))
    assert (list(pieces(client, **ONE_CALL)), models.requests) == (["It is 4."], 1)


@pytest.mark.parametrize(
    ("fields", "flags"),
    [
        ({}, [False, False, False]),
        ({"one_call": True}, [True]),
        ({"unavailable": ["left", "right"]}, [True]),
        ({"unavailable": ["left"]}, [False, False]),
        ({"tools": [WEATHER]}, [True]),
        ({**ONE_CALL, "decline": True}, [False]),
    ],
)
def test_only_a_reply_that_is_certain_to_be_returned_is_streamed(client, models, fields, flags):
    models.reply = by_model()
    assert "".join(pieces(client, **fields)) == DIFFERING[models.bodies[-1]["model"]]
    assert [body["stream"] for body in models.bodies] == flags


def test_a_learned_router_streams_where_the_masks_leave_it_one_call(router, env, models):
    async def ask(**conditions):
        async with live.connect(router, env, max_spend=9) as service:
            await service.finish(service.start(QUESTION, **conditions), on_delta=(deltas := []).append)
        return "".join(delta.text for delta in deltas)

    models.reply = lambda body: streamed(completion("It is 4.", USAGE)) if body["stream"] else "It is 4."
    asked = ({}, {"unavailable": ["left", "dear"]}, {"one_call": True})
    assert [asyncio.run(ask(**conditions)) for conditions in asked] == ["", "It is 4.", "It is 4."]


def test_a_failure_before_the_first_token_is_tried_again_and_then_goes_to_another_agent(client, models):
    models.script += [Stream([chunk(content="<think>Hm"), DROP]), error(500, "down")]
    models.reply = streamed(completion("It is 4.", USAGE))
    assert list(pieces(client, one_call=True)) == ["It is", " 4."]
    first, again, other = (body["model"] for body in models.bodies)
    assert first == again != other


@pytest.mark.parametrize("ending", [[DROP], [], [{"error": {"message": "overloaded"}}], [chunk("error"), "[DONE]"]])
def test_a_stream_that_breaks_is_an_error_that_counts_and_is_not_kept(client, models, ending):
    models.script.append(Stream([chunk(content="It is 1"), gate := threading.Event(), *ending]))
    stream = pieces(client, **ONE_CALL)
    assert next(stream) == "It is 1"
    gate.set()
    with pytest.raises(openai.APIError, match="broke off"):
        next(stream)
    assert (models.requests, spent(client)) == (1, pytest.approx(0.05))
    assert list(pieces(client, **ONE_CALL)) == [DIFFERING["left"]]


def test_a_client_that_leaves_a_stream_is_billed_for_all_of_it(client, models):
    models.reply = Stream([chunk(content="It is"), gate := threading.Event(), chunk(content=" 4."), *END])
    with client.chat.completions.create(**ASKED, stream=True, extra_body=ONE_CALL) as stream:
        next(stream)
    wait_until(lambda: not metric(client_of(str(client.base_url).rstrip("/")), "puppeteer_requests_held"))
    gate.set()
    wait_until(lambda: spent(client) == pytest.approx(0.007))


def test_a_model_that_refuses_to_stream_is_asked_without(client, models):
    models.reply = lambda body: error(422, "unknown field: stream_options") if body["stream"] else "It is 4."
    for temperature in (0, 1):
        assert list(pieces(client, **ONE_CALL, temperature=temperature)) == ["It is 4."]
    assert [body["stream"] for body in models.bodies] == [True, False, False]


def test_tool_calls_stream_too(client, models):
    models.reply = streamed(calling({"city": "Oslo"}, {"city": "Rome"}, text="Looking."))
    with client.chat.completions.stream(**ASKED, extra_body={"tools": [WEATHER]}) as stream:
        (choice,) = stream.get_final_completion().choices
    calls = [(call.id, json.loads(call.function.arguments)["city"]) for call in choice.message.tool_calls]
    assert (choice.message.content, choice.finish_reason) == ("Looking.", "tool_calls")
    assert calls == [("call-0", "Oslo"), ("call-1", "Rome")]


@pytest.mark.parametrize("size", [1, 4, 99])
@pytest.mark.parametrize(
    ("text", "shown"),
    [("\n<think>It is 1.</think>\n\nIt is\n 4. \n", "It is\n 4."), ("<b>4", "<b>4"), ("[THINK]1", "")],
)
def test_thoughts_and_outer_space_are_held_back(text, shown, size):
    relay = Relay((deltas := []).append)
    for start in range(0, len(text), size):
        relay.add(Delta(text[start : start + size]))
    assert "".join(delta.text for delta in deltas) == shown


def test_calls_that_share_an_index_are_told_apart_by_their_ids():
    body = StreamedBody(Relay(lambda delta: None))
    for name in "ab":
        body.add(
            json.dumps(chunk(tool_calls=[{"index": 0, "id": name, "function": {"name": name, "arguments": "{}"}}]))
        )
    calls = json.loads(body.content())["choices"][0]["message"]["tool_calls"]
    assert [call["function"] for call in calls] == [{"name": name, "arguments": "{}"} for name in "ab"]
