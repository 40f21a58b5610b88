"""A router in LangGraph: a whole graph in one call, or a routing function for a graph that you already have.

All that is kept in a graph's state is plain JSON, so any checkpointer can hold it.
"""

import logging
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Annotated, Any, TypedDict

from puppeteer.extras import needs
from puppeteer.router import Call, Episode, Result, Router
from puppeteer.router.callables import AgentFunction, as_step, check_agents, is_async
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import question_in
from puppeteer.router.reports import report_all

with needs("langgraph", "a graph"):
    from langchain_core.messages import BaseMessage, convert_to_openai_messages
    from langgraph.errors import GraphBubbleUp
    from langgraph.graph import END, START, StateGraph
    from langgraph.graph.state import CompiledStateGraph
    from langgraph.types import Send

log = logging.getLogger(__name__)

BEGIN, DECIDE = "puppeteer_begin", "puppeteer_decide"
_CONDITIONS = ("cost_weight", "budget", "unavailable", "deadline", "cut_offs")
Report = dict[str, Any]


def node_name(agent: str) -> str:
    """LangGraph refuses `:` and `|`, which the names of models often hold."""
    return re.sub(r"[:|]", "_", agent)


def _start(router: Router, state: Mapping[str, Any]) -> Episode:
    if "question" not in state and "messages" not in state:
        raise PuppeteerError(
            'the graph\'s state has no "question" or "messages"; pass one, as in graph.invoke({"question": ...})'
        )
    # A graph of the user's own may keep `messages` for another purpose, so its `question` comes first.
    asked = state.get("question")
    messages = state.get("messages") if asked is None else None
    if messages and isinstance(messages, list) and any(isinstance(message, BaseMessage) for message in messages):
        messages = convert_to_openai_messages(messages)
    question = question_in({**state, "messages": messages})
    conditions = {name: state[name] for name in _CONDITIONS if state.get(name) is not None}
    return router.start(question, **conditions)


@dataclass(frozen=True)
class Routing:
    """For a graph of your own, which makes one call at a time.

    Its state needs `episode`, and `question` or `messages`; it may have the other inputs of `GraphState`. LangGraph
    discards what a routing function writes, so it is each agent's node that returns `observe` or `fail`.
    """

    router: Router
    nodes: Mapping[str, str] = field(default_factory=dict)  # by agent, where its node has another name
    end: str = END  # where to go once the episode is over

    def __post_init__(self) -> None:
        check_agents(self.router.agents, self.nodes, unavailable=self.router.agents)

    @property
    def destinations(self) -> list[str]:
        """The `path_map` of `add_conditional_edges`, by which LangGraph finds a missing node when it compiles."""
        return [*map(self._node, self.router.agents), self.end]

    def route(self, state: Mapping[str, Any]) -> str:
        agent = self.episode(state).next_agent()
        return self.end if agent is None else self._node(agent)

    def episode(self, state: Mapping[str, Any]) -> Episode:
        """With another question or other conditions, a thread starts a new episode."""
        fresh, saved = _start(self.router, state), state.get("episode")
        now = fresh.state()
        # A state from an earlier release lacks the newer conditions.
        same = (
            saved and saved["question"] == now["question"] and saved["conditions"].items() <= now["conditions"].items()
        )
        return self.router.resume(state["episode"]) if same else fresh

    def call(self, state: Mapping[str, Any]) -> Call:
        """What the node that runs now is asked."""
        return self._waiting(self.episode(state))

    def observe(
        self,
        state: Mapping[str, Any],
        reply: str | None,
        cost: float | None = None,
        answer: str | None = None,
        **details: Any,
    ) -> dict[str, Any]:
        """The arguments after the state are those of the episode's `observe`."""
        episode = self.episode(state)
        episode.observe(self._waiting(episode), reply, cost, answer, **details)
        return {"episode": episode.state()}

    def fail(self, state: Mapping[str, Any]) -> dict[str, Any]:
        episode = self.episode(state)
        episode.fail(self._waiting(episode))
        return {"episode": episode.state()}

    def _node(self, agent: str) -> str:
        return self.nodes.get(agent, node_name(agent))

    def _waiting(self, episode: Episode) -> Call:
        if not (calls := episode.next_calls()):
            raise PuppeteerError("the episode is over; reach an agent's node only through `route`")
        return calls[0]


def _gathered(old: list[Report], new: list[Report] | None) -> list[Report]:
    return [] if new is None else old + new


class GraphState(TypedDict, total=False):
    question: str | None
    messages: list[Any]  # in place of a question: OpenAI's or LangChain's
    tools: list[dict[str, Any]] | None
    tool_choice: str | dict[str, Any] | None
    response_format: dict[str, Any] | None
    cost_weight: float | None
    budget: float | None
    cut_offs: bool | list[str]  # whether the agents, or which of them, honour a call's `max_tokens`
    unavailable: list[str]
    deadline: float | None
    episode: dict[str, Any]  # `router.resume` makes an episode of it
    reports: Annotated[list[Report], _gathered]  # of the calls that run now, in parallel
    answer: str | None
    reply: str | None  # that holds the answer
    tool_calls: list[Any]  # of that reply
    cost: float


def build_graph(
    router: Router,
    agents: Mapping[str, AgentFunction],
    go_on_after: tuple[type[Exception], ...] = (Exception,),
    **compiling: Any,
) -> CompiledStateGraph:
    """A node for each agent's function, as in `router.run`. `compiling` goes to `compile`, a checkpointer for one.

    An agent that raises one of `go_on_after` is done without. Any other error stops the graph, where it can be resumed.
    """
    check_agents(router.agents, agents)
    nodes = {agent: node_name(agent) for agent in router.agents}
    if len({*nodes.values(), BEGIN, DECIDE}) < len(nodes) + 2:
        raise PuppeteerError(f"two of the agents {', '.join(nodes)} would have one node's name; use `Routing`")

    def progress(episode: Episode) -> dict[str, Any]:
        step = None if episode.next_calls() else episode.answered_by
        found: dict[str, Any] = {"answer": step and step.answer, "reply": step and step.text, "cost": episode.cost}
        found["tool_calls"] = list(step.tool_calls) if step else []
        return {"episode": episode.state(), "reports": None, **found}

    def begin(state: GraphState) -> dict[str, Any]:
        return progress(_start(router, state))

    def decide(state: GraphState) -> dict[str, Any]:
        episode = router.resume(state["episode"])
        report_all(episode, sorted(state["reports"], key=lambda report: report["call"]))
        errors = [report["error"] for report in state["reports"] if "error" in report]
        if errors and not episode.uncut_steps and not episode.next_calls():
            raise PuppeteerError(f"no agent replied; the last raised {errors[-1]}")
        return progress(episode)

    def dispatch(state: GraphState) -> list[Send] | str:
        calls = enumerate(router.resume(state["episode"]).next_calls())
        return [Send(nodes[call.agent], {"episode": state["episode"], "call": place}) for place, call in calls] or END

    graph = StateGraph(GraphState).add_node(BEGIN, begin).add_node(DECIDE, decide).add_edge(START, BEGIN)
    for agent, node in nodes.items():
        graph.add_node(node, _node(router, agents[agent], go_on_after)).add_edge(node, DECIDE)
    for source in (BEGIN, DECIDE):
        graph.add_conditional_edges(source, dispatch, [*nodes.values(), END])
    return graph.compile(**compiling)


def _node(router: Router, function: AgentFunction, go_on_after: tuple[type[Exception], ...]) -> Any:
    @contextmanager
    def attempt(sent: Mapping[str, Any], report: Report) -> Iterator[tuple[Call, Callable[[Any], None]]]:
        episode = router.resume(sent["episode"])
        call, results = episode.next_calls()[sent["call"]], list[Any]()
        report |= {"call": sent["call"], "reply": None}
        started = time.monotonic()
        try:
            yield call, results.append
        except GraphBubbleUp:  # an interrupt is no failure
            raise
        except go_on_after as error:
            report["error"] = type(error).__name__  # its message may hold a key
            log.warning("Going on without %s: %s", call.agent, report["error"])
        else:
            # A result that cannot be read fails here, where resuming would call the function again.
            step = as_step(episode, call, results[0], time.monotonic() - started)
            given = results[0].answer if isinstance(results[0], Result) else None
            report |= {"reply": step.text, "cost": step.cost, "answer": given}
            report |= {"tool_calls": list(step.tool_calls), "seconds": step.seconds}
            report |= {"output_tokens": step.output_tokens, "verdict": step.verdict}

    def plain(sent: Mapping[str, Any]) -> dict[str, Any]:
        with attempt(sent, report := Report()) as (call, keep):
            keep(function(call))
        return {"reports": [report]}

    async def awaited(sent: Mapping[str, Any]) -> dict[str, Any]:
        with attempt(sent, report := Report()) as (call, keep):
            keep(await function(call))
        return {"reports": [report]}

    return awaited if is_async(function) else plain
