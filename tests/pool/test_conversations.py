"""What agents are sent for a conversation, and agents that call tools of their own."""

import asyncio
import json

import pytest

from puppeteer.models.types import Reply
from puppeteer.pool.agents import load_agents
from puppeteer.pool.pipelines import rules_router
from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded, replay
from puppeteer.router import Call, PuppeteerError, Question, Step
from scripts.loopback import Loopback, completion
from tests.conversations import AS_CITY, IMAGE, SECOND_TURN, WEATHER, tool_call, user
from tests.live_envs import make_env, served, stored_calls

URL = "http://127.0.0.1/v1"
OSLO = (tool_call(city="Oslo"),)
NOTES = {"notes": {"kind": "files", "folder": "notes", "description": "Read a note."}}


def agent_of(folder, agent, **model):
    (folder / "notes").mkdir()
    (folder / "notes" / "a.txt").write_text("The number is 42.")
    agents = {"first": {"model": "m"}, "it": {"model": "m", **agent}}
    return load_agents(make_env(folder, served(URL, price={"call": 1}, **model), agents, tools=NOTES))[1]


def run(performance, *replies):
    """The step, and the requests to the model. It repeats its last reply, and a tool repeats what it is given."""
    sent = []

    def reply(backend, request):
        if backend.startswith("tool:"):
            return Reply(f"{backend} got {request.messages[-1]['content']}")
        sent.append(request)
        return replies[min(len(sent), len(replies)) - 1]

    return replay(performance, reply), sent


def test_an_agent_without_a_role_is_sent_the_request_as_it_is(tmp_path):
    question = Question(SECOND_TURN, [WEATHER], AS_CITY, "required")
    step, (sent,) = run(agent_of(tmp_path, {}).perform(question), Reply("", tool_calls=OSLO, seconds=2))
    assert (list(sent.messages), sent.sampling) == (SECOND_TURN, question.settings)
    assert (step.tool_calls, step.seconds, json.loads(step.answer)[0]["name"]) == (OSLO, 2, "weather")


def test_a_role_keeps_the_turns_and_their_images_in_place(tmp_path):
    turns = [SECOND_TURN[0], user([{"type": "text", "text": "Where?"}, IMAGE]), *SECOND_TURN[2:]]
    _, (sent,) = run(agent_of(tmp_path, {"role": "solver"}).perform(Question(turns)), Reply("4"))
    assert list(sent.messages[1:]) == turns[1:]
    assert sent.messages[0]["content"].startswith("Be brief.\n\nSolve the problem.")


def test_readers_and_checkers_see_the_tool_calls_of_a_draft(tmp_path_factory):
    question, draft = Question(SECOND_TURN, [WEATHER]), Step("first", "", "[…]", 0, tool_calls=OSLO)
    critic, checker = (
        run(agent_of(tmp_path_factory.mktemp("env"), agent).perform(question, [draft]), Reply("4"))[1][0]
        for agent in ({"role": "critic", "reads": "latest"}, {"gives": "verdict"})
    )
    assert (list(critic.messages[1:-1]), critic.sampling) == (SECOND_TURN[1:], {"tools": [WEATHER]})
    assert critic.messages[-1]["content"].endswith('weather({"city": "Oslo"})')
    assert checker.sampling == {}
    assert all(text in checker.messages[-1]["content"] for text in ("Today's weather", "4 degrees"))


def test_a_model_that_cannot_decode_to_a_schema_is_asked_for_it(tmp_path):
    _, (sent,) = run(agent_of(tmp_path, {}, constrained=False).perform(Question("Where?", None, AS_CITY)), Reply("4"))
    assert (sent.sampling, sent.messages[1]) == ({}, user("Where?"))
    assert '"required": ["city"]' in sent.messages[0]["content"]


def test_no_image_is_sent_to_a_model_that_takes_none(tmp_path):
    step, sent = run(agent_of(tmp_path, {}, takes=["tools"]).perform(Question([user([IMAGE])])), Reply("4"))
    assert (sent, step.answer, step.cost) == ([], None, 0)


def test_a_cut_off_tool_call_is_no_answer(tmp_path):
    performance = agent_of(tmp_path, {}).perform(Question("?", [WEATHER]))
    step, _ = run(performance, Reply("", finish="length", tool_calls=OSLO))
    assert (step.answer, step.tool_calls) == (None, ())


def test_an_agent_calls_its_tools_and_is_told_of_its_mistakes(tmp_path):
    calls = [tool_call("notes", "a", path="a.txt"), tool_call("python", "b", code="1")]
    calls += [tool_call("shell", "c", code="1"), tool_call("python", "d", program="1")]
    agent = agent_of(tmp_path, {"tools": ["notes", "python"]})
    step, (first, second) = run(agent.perform("Which?"), Reply("", 5, 1, tool_calls=tuple(calls)), Reply("42", 9, 2))
    assert [tool["function"]["name"] for tool in first.sampling["tools"]] == ["notes", "python"]
    assert first.sampling["tools"][0]["function"]["description"] == "Read a note."
    assert {turn["tool_call_id"]: turn["content"] for turn in second.messages[2:]} == {
        "a": "tool:notes got a.txt",
        "b": "tool:python got 1",
        "c": "There is no such tool. The tools are: notes, python.",
        "d": 'The arguments must be JSON such as {"code": "..."}.',
    }
    assert (step.text, step.answer, step.cost, step.tokens, step.tool_calls) == ("42", "42", 2, 17, ())


@pytest.mark.parametrize(
    ("limit", "turns"), [({"max_turns": 3}, 3), ({"loop_tokens": 2000}, 2), ({"loop_tokens": 9}, 1)]
)
def test_the_loop_is_bounded(tmp_path, limit, turns):
    endless = Reply("7", 100, 10, tool_calls=(tool_call("python", code="1"),) * 10)
    step, sent = run(agent_of(tmp_path, {"tools": ["python"], "max_tokens": 50, **limit}).perform("?"), endless)
    assert (len(sent), step.cost, step.answer, step.tool_calls) == (turns, turns, None, ())
    if turns > 1:
        assert sent[-1].sampling["tool_choice"] == "none"
        assert sum("got" in turn["content"] for turn in sent[1].messages) == 8


def test_a_pipelines_agent_calls_tools_before_it_is_held_to_a_schema(tmp_path):
    agent = agent_of(tmp_path, {"tools": ["python"], "max_turns": 2})
    call = Call("it", "?", role="plan", prompt=(("user", "Plan."),), schema={"type": "object"})
    step, sent = run(agent.reply_to(call), Reply("", tool_calls=(tool_call("python", code="1"),)), Reply("{}"))
    assert ["response_format" in request.sampling | request.wire for request in sent] == [False, True]
    assert (step.text, step.cost) == ("{}", 2)


def test_a_pipelines_token_limit_counts_on_the_whole_loop(tmp_path):
    agents = {"it": {"model": "m", "tools": ["python"], "max_tokens": 50, "loop_tokens": 1000}}
    env = make_env(tmp_path, served(URL), agents, workflow={"kind": "maven"})
    assert rules_router(env).workflow.info["it"].max_tokens == 1050


@pytest.mark.parametrize(
    ("agent", "model", "cause"),
    [
        ({"tools": ["note"]}, {}, 'no tool "note"; did you mean notes'),
        ({"tools": ["python"], "tool": "python"}, {}, "leave out `tool`"),
        ({"tools": ["python"]}, {"takes": []}, "takes no tools"),
        ({"max_turns": 3}, {}, "go with `tools`"),
    ],
)
def test_mistakes_in_an_agents_tools_are_named(tmp_path, agent, model, cause):
    with pytest.raises(PuppeteerError, match=cause):
        agent_of(tmp_path, agent, **model)


def test_every_turn_of_a_loop_is_recorded_billed_and_replayed(tmp_path):
    def model(body):
        if (last := body["messages"][-1])["role"] == "tool":
            return last["content"]
        usage = {"prompt_tokens": 9, "completion_tokens": 3}
        return completion(None, usage, "tool_calls", tool_calls=[tool_call("notes", path="a.txt")])

    agent_of(tmp_path, {})
    with Loopback(model) as server:
        agents = {"it": {"model": "m", "tools": ["notes"], "max_turns": 3}}
        env = make_env(tmp_path, served(server.url, price={"call": 1}), agents, tools=NOTES)
        assert estimate_recording(env).cost == 4 * 3
        for _ in range(2):
            asyncio.run(record(env, max_spend=20))
    assert (server.requests, stored_calls(env)) == (8, 9)
    assert read_recorded(env).steps.select("answer", "cost").rows() == [("42", 2)] * 4
