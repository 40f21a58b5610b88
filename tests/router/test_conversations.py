import asyncio
import json
import re
import zlib
from pathlib import Path

import numpy as np
import pytest

import puppeteer
from puppeteer.evaluation.summary import summary
from puppeteer.export import live, standalone
from puppeteer.models.types import Reply
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.prepare import replay_for
from puppeteer.router import Question, Result, Router
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.protocol import Conditions
from tests import pools
from tests.conversations import AS_CITY, IMAGE, SECOND_TURN, WEATHER, tool_call, user
from tests.live_envs import make_env, served, write_env

DEMO = Path(__file__).parents[2] / "checkpoints" / "demo"
OSLO = [tool_call(city="Oslo")]


@pytest.fixture(scope="module")
def router():
    return Router.load(DEMO)


def test_a_call_holds_the_request_and_a_state_holds_the_tool_calls(router):
    episode = router.start(messages=SECOND_TURN, tools=[WEATHER])
    while calls := episode.next_calls():
        assert (calls[0].messages[:4], calls[0].settings) == (SECOND_TURN, {"tools": [WEATHER]})
        episode.observe(calls[0], None, tool_calls=OSLO, seconds=0.5)
    resumed = router.resume(json.dumps(episode.state()))
    assert (resumed.state(), resumed.question.tools) == (episode.state(), [WEATHER])
    assert list(resumed.answered_by.tool_calls) == OSLO
    assert resumed.answer == '[{"arguments":{"city":"Oslo"},"name":"weather"}]'


def test_functions_and_graphs_return_tool_calls(router):
    from langchain_core.messages import convert_to_messages

    from puppeteer.export.graph import build_graph

    def agent(call):
        assert (call.messages[:4], call.settings) == (SECOND_TURN, {"tools": [WEATHER]})
        return Result(None, tool_calls=OSLO)

    agents = dict.fromkeys(router.agents, agent)
    assert list(router.run(SECOND_TURN, agents, tools=[WEATHER]).answered_by.tool_calls) == OSLO
    for messages in (SECOND_TURN, convert_to_messages(SECOND_TURN)):
        assert build_graph(router, agents).invoke({"messages": messages, "tools": [WEATHER]})["tool_calls"] == OSLO


def calling(name, seconds, slips):
    """A simulated model. It calls the tool for the right town, or slips: no town, a wrong one, or no call."""

    def reply(messages, tools=None):
        town = re.search(r"Town\d+", str(messages))[0]
        slip = zlib.crc32(f"{name} {town}".encode()) % 100 // slips
        calls = [(tool_call(town=town),), (tool_call(city=name),), (), (tool_call(city=town),)][min(slip, 3)]
        return Reply("" if calls else "I cannot say.", 100, 10, tool_calls=calls, seconds=seconds)

    return reply


MODELS = {"left": calling("left", 1, 10), "right": calling("right", 2, 10), "dear": calling("dear", 5, 1)}


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    prices = {"left": {"input": 1, "cached": 0.1}, "right": {"input": 1}, "dear": {"input": 30}}
    models = {name: {"kind": "callable", "name": name, "price": price} for name, price in prices.items()}
    models["dear"]["takes"] = ["tools"]
    agents = {name: {"model": name} for name in models}
    folder = write_env(tmp_path_factory.mktemp("tools"), models, agents, grading={"grader": "tool_calls"})
    rows = [
        {"messages": [user(f"Is it warm in Town{n}?")], "tools": [WEATHER], "gold": [tool_call(city=f"Town{n}")]}
        for n in range(300)
    ]
    (folder / "tasks.jsonl").write_text("\n".join(map(json.dumps, rows)))
    asyncio.run(record(env := load_environment(folder), max_spend=100, callables=MODELS))
    return env


@pytest.fixture(scope="module")
def run(env, tmp_path_factory):
    return puppeteer.train(env.folder, tmp_path_factory.mktemp("run"), algorithm=pools.QUICK)


@pytest.fixture(scope="module")
def trained(run):
    return Router.load(run.folder)


def as_function(name):
    def function(call):
        reply = MODELS[name](call.messages, **call.settings)
        return Result(reply.text, tool_calls=reply.tool_calls, output_tokens=10)

    return function


def in_order(router, **rule):
    """It calls left, right and dear."""
    return router.changed(network={}).with_workflow(cascades=((0.1, Cascade((0, 1, 2), **rule)),))


def test_a_router_learns_which_tool_calls_to_doubt(run):
    learned = run.results["policies"]["learned"]
    assert learned["curve"][-1]["cost_weight"] == run.router.weight_range[1]
    assert learned["quality"]["value"] > 0.9
    assert learned["cost"]["value"] < 0.3 * run.results["reference"]["cost"]


def test_episodes_in_use_do_what_their_replay_does(env, trained):
    replay = replay_for(trained, env, read_recorded(env))
    played, functions = pools.on_test(replay, trained, 0.1), {name: as_function(name) for name in MODELS}
    episodes = [
        trained.run(question, functions, cost_weight=0.1)
        for question in replay.recorded.questions(replay.tasks("test"))
    ]
    assert [[step.agent for step in one.steps] for one in episodes] == pools.agents_called(replay, played)
    assert [one.answer for one in episodes] == replay.recorded.steps["answer"].gather(played.returned).to_list()


def test_an_export_repeats_the_evaluated_conversations(env, trained, tmp_path):
    standalone.export(trained, tmp_path / "out", env=env)  # which refuses a copy that decides otherwise
    assert Router.load(tmp_path / "out").start("Oslo?", tools=[WEATHER]).unlike == ()


@pytest.mark.parametrize("rule", [{}, {"vote": True}, {"threshold": 2.0}])
@pytest.mark.parametrize("place", range(3))
def test_a_reply_that_does_not_fit_is_not_returned_beside_one_that_does(trained, rule, place):
    episode = in_order(trained, **rule).start("Oslo?", tools=[WEATHER])
    for step in range(3):
        episode.observe(episode.next_agent(), None, tool_calls=OSLO if step == place else [tool_call(city=3)])
    assert list(episode.answered_by.tool_calls) == OSLO
    assert "does not fit the tools or the format" in episode.explain()[-1].masked.values()


def test_parallel_paths_do_not_outvote_the_reply_that_fits(trained):
    def first_legal(obs):
        return (obs.mask * (1 + (obs.mask[:, 3:-1].any(1, keepdims=True) & (np.arange(obs.mask.shape[1]) > 2)))).argmax(
            1
        )

    episode = trained.workflow.start(Question("Oslo?", [WEATHER]), Conditions(0.1, paths=3), first_legal)
    for call in episode.next_calls():
        episode.observe(call, None, tool_calls=OSLO if call.path == 2 else [tool_call(city=3)])
    assert list(episode.answered_by.tool_calls) == OSLO


def test_an_unlike_request_goes_to_the_most_accurate_agent_that_can_take_it(trained, router):
    assert trained.start("Oslo?", tools=[WEATHER]).unlike == router.start(SECOND_TURN).unlike == ()
    episode = trained.start("Oslo?", response_format=AS_CITY, cost_weight=0.4)
    assert (episode.unlike, episode.next_agent()) == (("schema",), "dear")
    episode.fail("dear")
    episode.observe(episode.next_agent(), '{"city": "Oslo"}')
    assert trained.resume(episode.state()).answer == '{"city":"Oslo"}'
    pictured = trained.start([user([IMAGE])], tools=[WEATHER])
    assert (pictured.unlike, pictured.explain()[0].masked) == (("images",), {"call dear": "cannot take images"})
    assert trained.start("Oslo?", response_format=AS_CITY, deadline=1.5).next_agent() == "left"
    assert trained.start("Oslo?", response_format=AS_CITY, budget=0).next_agent() is None


def test_a_router_that_saw_images_masks_the_agents_that_take_none(trained):
    seeing = in_order(pools.with_pool(trained, seen=("images",)))
    assert seeing.start([user([IMAGE])]).explain()[0].masked["call dear"] == "cannot take the question"


def test_a_live_run_goes_by_what_the_models_take_today(env, trained):
    forgetful = pools.with_pool(trained, lacks=())
    asked = [user([{"type": "text", "text": "Town7?"}, IMAGE])]
    assert forgetful.start(asked).next_agent() == "dear"
    assert [step.agent for step in live.run(forgetful, env, asked, max_spend=9, callables=MODELS).steps] != ["dear"]


def estimates_for(router, messages):
    episode = in_order(router).start(messages, tools=[WEATHER])
    for _ in range(2):
        episode.observe(episode.next_agent(), "")
    return [step.cost for step in episode.steps]


def test_the_estimate_counts_the_whole_prompt_and_its_cached_prefix(trained):
    long, asked = "word " * 4000, user("Is it warm in Town7?")
    assert estimates_for(trained, [asked]) == pytest.approx([100e-6] * 2, rel=0.1)
    assert estimates_for(trained, [user(long)]) == pytest.approx([5100e-6] * 2, rel=0.02)
    with_system = [{"role": "system", "content": long}, asked]
    assert estimates_for(trained, with_system) == pytest.approx([600e-6, 5100e-6], rel=0.05)
    assert trained.start(with_system, tools=[WEATHER], budget=1e-3).explain()[0].masked["call dear"] == "over budget"


def test_a_router_of_plain_questions_reads_the_last_one_and_pays_for_the_rest(router):
    alone, after = (router.start([*before, user("What is 2 + 2?")]) for before in ([], [user("word " * 4000)]))
    for episode in (alone, after):
        episode.next_calls()
    (chance, charge), (same, higher) = (
        [one.observations[0].rows[0, router.layout.row.index(name), :3] for name in ("chance", "charge")]
        for one in (alone, after)
    )
    assert (same == chance).all()
    assert (higher > 3 * charge).all()


def test_a_deadline_masks_calls_as_time_passes(trained):
    def called(deadline, seconds=None):
        episode = in_order(trained).start("Oslo?", tools=[WEATHER], deadline=deadline)
        while agent := episode.next_agent():
            episode.observe(agent, None, tool_calls=OSLO, seconds=seconds)
            episode = in_order(trained).resume(episode.state())
        return len(episode.steps), episode.explain()[-1].masked["call dear"]

    assert called(8)[0] == 3
    late = "past the deadline"
    assert [called(7.9), called(2.9), called(8, seconds=6.5), called(0.5)] == [(count, late) for count in (2, 1, 1, 0)]


def test_a_pipeline_keeps_a_deadline_and_hands_tools_to_its_strongest_agent(tmp_path):
    agents = {name: {"model": "m"} for name in ("weak", "strong")}
    rules = rules_router(make_env(tmp_path, served("http://127.0.0.1/v1"), agents, workflow={"kind": "maven"}))
    assert rules.start("Oslo?", tools=[WEATHER]).next_calls()[0].agent == "strong"

    def calls(deadline):
        episode = rules.start("What is 2 + 2?", deadline=deadline)
        while asked := episode.next_calls():
            episode.observe(asked[0], "No JSON.", seconds=10)
        return len(episode.steps)

    assert calls(15) == 1 < calls(None)


def test_every_policy_has_its_latency(run):
    policies = run.results["policies"]
    assert (
        policies["single:dear"]["latency"] == policies["single:dear"]["curve"][0]["latency"] == {"median": 5, "p95": 5}
    )
    assert policies["learned"]["latency"]["median"] < policies["learned"]["latency"]["p95"] <= 8
    assert re.search(r"seconds \(median, p95\)\n(.*\n)*single:dear .* 5\.00, 5\.00", summary(run.results))


ODD = ['[{"arguments":1}]', '[{"arguments":{},"name":[]}]', '{"city":1e999}', '{"city":1e-999999999}', "9" * 5000]
ODD += ['{"city":"\\ud83d"}', '{"city":' + "9" * 400 + "}", *("[" * deep + "]" * deep for deep in (200, 990, 9000))]


@pytest.mark.parametrize("extractor", ["tool_calls", "json", "text"])
def test_odd_replies_and_odd_tools_are_read_without_an_error(trained, extractor):
    router = in_order(pools.with_pool(trained, extractor=extractor, seen=("tools", "schema")))
    odd_tool = {"type": "function", "function": {"name": "odd", "description": 3, "parameters": {"properties": 4}}}
    for text in ODD:
        episode = router.start("Oslo?", tools=[WEATHER, odd_tool], response_format=AS_CITY)
        episode.observe("left", text)
        episode.observe("right", None, tool_calls=[{"name": name, "arguments": text} for name in ("odd", "other")])
        episode.observe("dear", None, tool_calls=OSLO)
        assert list(router.resume(json.dumps(episode.state())).answered_by.tool_calls) == OSLO
