import json
from pathlib import Path

import pytest

from puppeteer.router import Result, Router
from tests.conversations import SECOND_TURN, WEATHER, tool_call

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
