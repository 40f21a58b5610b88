import asyncio
import shutil

import httpx2
import pytest

from puppeteer.cli import ask as command
from puppeteer.export import live
from puppeteer.export.graph import build_graph
from puppeteer.pool.environment import load_environment
from puppeteer.rollout import cut_offs
from puppeteer.router import Result
from puppeteer.router.reports import report_all
from scripts.loopback import error
from tests import thinking
from tests.export.pool import serving
from tests.live_envs import stored_calls
from tests.thinking import LONG, SHORT


def ask(capsys, router, env, question, **settings):
    given = {"router": router, "env": str(env.folder), "question": question, "max_spend": 100} | settings
    command.run(command.Settings.checked(given, "test"))
    return capsys.readouterr().out


def caps_sent(server):
    return [body["max_tokens"] for body in server.bodies if body["model"] == "thinker"]


def test_a_live_call_that_hits_its_cap_is_billed_to_there_and_another_agent_answers(capped, cap, env, server):
    episode = live.run(capped, env, LONG, max_spend=100)
    cut, plain = episode.steps
    assert (cut.cut_off, cut.text, cut.answer, cut.output_tokens) == (True, "", None, cap)
    assert (episode.answered_by, episode.answer, caps_sent(server)) == (plain, "6006", [cap])
    assert episode.cost == pytest.approx(0.01 + cap / 1000 + 1)
    assert capped.resume(episode.state()).steps == episode.steps


def test_a_reply_within_its_cap_is_the_answer(capped, env):
    episode = live.run(capped, env, SHORT, max_spend=100)
    assert (episode.answer, episode.cost, episode.steps[0].output_tokens) == ("6002", pytest.approx(0.061), 51)


def test_cut_offs_can_be_turned_off(capped, env, server, folder, capsys):
    assert live.run(capped, env, LONG, max_spend=100, cut_offs=False).cost == pytest.approx(2.01)
    assert "cut off" not in ask(capsys, folder, env, LONG, cut_offs=False)
    assert caps_sent(server) == [2048, 2048]


def test_a_capped_call_is_answered_from_the_stored_uncapped_one(
    thinking_env, recording_server, folder, cap, tmp_path, capsys
):
    env, before = load_environment(shutil.copytree(thinking_env.folder, tmp_path / "copy")), recording_server.requests
    printed = ask(capsys, folder, env, "What is 3 + 3?")
    assert f"(cut off after {cap} tokens)" in printed
    assert f"The calls cost {1.01 + cap / 1000:.3g}, of which 0 was paid now.\nAnswer, from plain: 6" in printed
    assert "Answer, from thinker: 2" in ask(capsys, folder, env, "What is 1 + 1?")
    assert (recording_server.requests, stored_calls(env)) == (before, stored_calls(thinking_env))


def test_a_capped_reply_that_ended_serves_the_uncapped_call_and_one_that_was_cut_does_not(
    env, server, folder, cap, capsys
):
    for question in (SHORT, LONG):
        for on in (True, False):
            ask(capsys, folder, env, question, cut_offs=on)
    assert caps_sent(server) == [cap, cap, 2048]


@pytest.mark.parametrize("honours", ["none", "visible", "uncounted"])
def test_a_server_that_does_not_honour_a_cap_gets_no_second_one(capped, cap, env, server, honours, caplog):
    server.reply = thinking.model(honours)
    first, second = (live.run(capped, env, LONG, max_spend=100) for _ in range(2))
    assert first.answer == "6007"  # it is whole, and paid for
    assert (caps_sent(server), second.conditions.cut_offs) == ([cap, 2048], False)
    assert caplog.text.count("gets no more cut-offs") == 1


def test_ask_remembers_a_server_that_ignores_caps(env, server, folder, cap, capsys):
    server.reply = thinking.model("none")
    ask(capsys, folder, env, LONG)
    cut_offs._ignoring.clear()  # as in a new process
    ask(capsys, folder, env, SHORT)
    (env.folder / cut_offs.NOTES).unlink()
    ask(capsys, folder, env, "What is 5 + 5?")
    assert caps_sent(server) == [cap, 2048, cap]


def test_there_are_no_cut_offs_where_they_could_save_nothing(capped, cap, server, tmp_path, env):
    by_the_call = thinking.thinking_env(tmp_path / "flat", server.url, price={"call": 0.5})
    assert cut_offs.CutOffs(capped, by_the_call).agents() is False
    assert cut_offs.CutOffs(capped, env).agents(max_tokens=cap) is False
    assert cut_offs.CutOffs(capped, env).agents() is True


@pytest.mark.parametrize(("on", "weight"), [(True, 0.01), (False, 0.04)])
def test_ask_aims_at_a_spend_by_the_figures_that_it_will_get(capped, env, tmp_path, capsys, monkeypatch, on, weight):
    curves = {"curve": ((0.01, 0.9, 8), (0.04, 0.8, 4)), "curve_with_cut_offs": ((0.01, 0.9, 4), (0.04, 0.8, 2))}
    capped.changed(**curves).save(tmp_path / "curved")
    monkeypatch.setattr(command, "_account", lambda episode, *_: episode.conditions.cost_weight)
    assert float(ask(capsys, tmp_path / "curved", env, SHORT, spend=4, cut_offs=on)) == pytest.approx(weight)


def test_a_client_never_gets_a_reply_that_the_policy_cut_off(folder, env, server, cap):
    def chat(**more):
        body = {"model": "puppeteer", "messages": [{"role": "user", "content": LONG}], **more}
        return httpx2.post(f"{url}/chat/completions", json=body, timeout=60, trust_env=False)

    with serving(folder, env.folder) as url:
        whole, short = chat().json(), chat(max_tokens=20).json()
        streamed = chat(stream=True).text
        server.reply = lambda body: error(500, "down") if body["model"] == "plain" else thinking.model()(body)
        failed = chat()
    assert (whole["choices"][0]["message"]["content"], whole["choices"][0]["finish_reason"]) == ("Answer: 6006", "stop")
    assert ("6006" in streamed, "So far" in streamed) == (True, False)
    assert (whole["usage"]["completion_tokens"], short["usage"]["completion_tokens"]) == (cap + 5, 25)
    assert (failed.status_code >= 500, "77" in failed.json()["error"]["message"]) == (True, False)


def test_decide_sets_a_cap_only_for_a_client_that_asks_for_it(folder, cap):
    def decide(**body):
        return httpx2.post(f"{url}/decide", json=body, timeout=60, trust_env=False).json()

    with serving(folder) as url:
        plain, first = decide(question=LONG), decide(question=LONG, cut_offs=True)
        second = decide(state=first["state"], replies=[{"call": 0, "reply": "I have 77", "output_tokens": cap}])
    assert [one["calls"][0]["max_tokens"] for one in (plain, first, second)] == [None, cap, None]
    assert second["calls"][0]["agent"] == "plain"


def test_decide_takes_a_conversation_with_tools_and_a_reply_that_calls_one(folder):
    tools = [{"type": "function", "function": {"name": "add", "parameters": {"type": "object"}}}]
    called = [{"id": "c", "type": "function", "function": {"name": "add", "arguments": "{}"}}]
    with serving(folder) as url, httpx2.Client(base_url=url, timeout=60, trust_env=False) as client:
        first = client.post("/decide", json={"messages": [{"role": "user", "content": LONG}], "tools": tools}).json()
        replies = [{"call": 0, "reply": None, "tool_calls": called, "seconds": 2}]
        last = client.post("/decide", json={"state": first["state"], "replies": replies}).json()
        assert client.post("/decide", json={"messages": [7]}).status_code == 400
    assert (first["calls"][0]["settings"], last["done"], last["tool_calls"]) == ({"tools": tools}, True, called)


def functions():
    def thinker(call):
        return Result("I have 77", output_tokens=call.max_tokens) if call.max_tokens else Result("Answer: 6007")

    return {"thinker": thinker, "plain": lambda call: "Answer: 6006"}


def test_the_users_own_agents_get_cut_offs_only_if_they_ask(capped, cap):
    graph = build_graph(capped, functions())
    assert capped.run(LONG, functions()).answer == graph.invoke({"question": LONG})["answer"] == "6007"
    assert capped.run(LONG, functions(), cut_offs=True).answer == "6006"
    assert asyncio.run(graph.ainvoke({"question": LONG, "cut_offs": True}))["answer"] == "6006"
    assert capped.start(LONG, cut_offs=["plain"]).next_calls()[0].max_tokens is None
    episode = capped.start(LONG, cut_offs=["thinker"])
    report_all(episode, [{"agent": "thinker", "reply": "I have 77", "output_tokens": cap}])
    assert (episode.steps[0].cut_off, episode.next_agent()) == (True, "plain")


def test_an_error_is_raised_where_only_a_cut_off_reply_came(capped):
    def broken(call):
        raise ConnectionError

    with pytest.raises(ConnectionError):
        capped.run(LONG, functions() | {"plain": broken}, cut_offs=True)
