import asyncio
import json
import operator
from dataclasses import replace
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from puppeteer import PuppeteerError
from puppeteer.export.graph import Routing, build_graph
from tests.export.pool import DIFFERING, QUESTION, broken, functions

THREAD = {"configurable": {"thread_id": "1"}}


@pytest.mark.parametrize("paths", [1, 3])
def test_a_graph_goes_as_the_router_does(router, paths):
    router = router.with_workflow(pool=replace(router.workflow.pool, paths=paths))
    episode = router.run(QUESTION, functions(expected := []), cost_weight=0.1)
    state = build_graph(router, functions(called := [])).invoke({"question": QUESTION, "cost_weight": 0.1})
    assert sorted(called) == sorted(expected)
    assert (state["answer"], state["reply"], state["cost"]) == (episode.answer, episode.answered_by.text, episode.cost)
    assert router.resume(json.loads(json.dumps(state))["episode"]).answer == episode.answer


def test_async_nodes_and_names_that_langgraph_refuses(cascade):
    async def agent(call):
        return f"{call.messages[0]['content']} 7"

    named = cascade.with_workflow(pool=replace(cascade.workflow.pool, agents=("llama3:8b", "a|b", "answer")))
    state = asyncio.run(build_graph(named, dict.fromkeys(named.agents, agent)).ainvoke({"question": "Which?"}))
    assert state["reply"] == "Which? 7"
    twins = cascade.with_workflow(pool=replace(cascade.workflow.pool, agents=("a:b", "a|b", "c")))
    with pytest.raises(PuppeteerError, match="one node's name"):
        build_graph(twins, dict.fromkeys(twins.agents, agent))


def test_an_interrupted_thread_resumes_in_a_new_graph_and_pays_once(cascade):
    saver, agents = InMemorySaver(), functions(called := [], dear=lambda call: interrupt("May I spend 1?"))
    paused = build_graph(cascade, agents, checkpointer=saver).invoke({"question": QUESTION}, THREAD)
    assert (paused["__interrupt__"][0].value, paused["answer"]) == ("May I spend 1?", None)
    graph = build_graph(cascade, agents, checkpointer=saver)
    assert graph.invoke(Command(resume="It is 99."), THREAD)["answer"] == "99"
    assert called == ["left", "right"]
    again = graph.invoke({"question": "And box 2?", "cost_weight": 0.4}, THREAD)
    assert (again["answer"], again["cost"]) == ("4321", 0.02)


def test_a_failure_is_done_without_or_stops_the_graph_as_asked(cascade):
    state = build_graph(cascade, functions(left=broken)).invoke({"question": QUESTION})
    assert state["answer"] == "5555"
    with pytest.raises(PuppeteerError, match="no agent replied; the last raised ConnectionError"):
        build_graph(cascade, dict.fromkeys(cascade.agents, broken)).invoke({"question": QUESTION})

    saver, called = InMemorySaver(), []
    with pytest.raises(ConnectionError):
        build_graph(cascade, functions(called, dear=broken), (), checkpointer=saver).invoke({"question": "q"}, THREAD)
    assert build_graph(cascade, functions(called), checkpointer=saver).invoke(None, THREAD)["answer"] == "5555"
    assert called == ["left", "right", "dear"]


def test_mistakes_are_named(cascade):
    with pytest.raises(PuppeteerError, match="calls right, dear, but you gave only left"):
        build_graph(cascade, {"left": broken})
    with pytest.raises(PuppeteerError, match="never calls lfet"):
        Routing(cascade, {"lfet": "node"})
    with pytest.raises(PuppeteerError, match='no "question"'):
        build_graph(cascade, functions()).invoke({"budget": 1})
    with pytest.raises(PuppeteerError, match="reply of left must be text, not dict"):
        build_graph(cascade, functions(left=lambda call: {})).invoke({"question": QUESTION})


def test_routing_fits_an_existing_graph_with_a_checkpointer(cascade):
    class State(TypedDict, total=False):
        question: str
        episode: dict
        trail: Annotated[list, operator.add]

    routing = Routing(cascade, {"dear": "expert"}, end="publish")

    def node(state):
        agent = routing.call(state).agent
        failing = agent == "left" and "fail" in state["question"]
        return {"trail": [agent], **(routing.fail(state) if failing else routing.observe(state, DIFFERING[agent]))}

    builder = StateGraph(State).add_node("publish", lambda state: {"trail": [routing.episode(state).answer]})
    for name in ("left", "right", "expert"):
        builder.add_node(name, node)
    for name in (START, "left", "right", "expert"):
        builder.add_conditional_edges(name, routing.route, routing.destinations)
    graph = builder.compile(InMemorySaver(), interrupt_before=["expert"])
    assert graph.invoke({"question": QUESTION}, THREAD)["trail"] == ["left", "right"]
    assert graph.invoke(None, THREAD)["trail"] == ["left", "right", "dear", "5555"]
    assert graph.invoke({"question": "Now fail."}, THREAD)["trail"][4:] == ["left", "right"]
    assert [step.agent for step in routing.episode(graph.invoke(None, THREAD)).steps] == ["right", "dear"]
