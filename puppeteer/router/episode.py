"""One question in use, whatever the workflow. The episode decides; its caller makes the calls and reports the replies.

Its state is its conditions and a log of what was reported. Replaying that log resumes it, so a workflow has only to be
deterministic: the same reports in the same order lead to the same calls.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from .answers.structured import calls_answer
from .errors import PuppeteerError
from .messages import Message, Question, ToolCall, read_tool_calls, written
from .policy.network import Observation

if TYPE_CHECKING:
    from .workflows.protocol import Conditions, Workflow

STATE_VERSION = 2


@dataclass(frozen=True)
class Step:
    agent: str
    text: str  # the reply, then its tool's output if there is one
    answer: str | None
    cost: float  # in the prices' unit
    tokens: int = field(default=0, compare=False)  # of its prompts and replies; 0 if they were not counted
    output_tokens: float | None = None  # of its reply, thoughts included, if they were counted
    verdict: float | None = None  # of a checker, from 0 for wrong to 1 for right, on the draft that it read
    cut_off: bool = False  # whether the reply ran out of tokens
    tool_calls: tuple[ToolCall, ...] = field(default=(), hash=False)  # of the question's tools, for the client to run
    seconds: float | None = field(default=None, compare=False)  # that it took, if known

    @property
    def written(self) -> str:
        """The text and the tool calls, as the router and other agents read them."""
        return written(self.text, self.tool_calls)


@dataclass(frozen=True)
class Call:
    """A call that the episode waits for."""

    agent: str
    question: str  # a Question, which holds the whole request
    read: tuple[Step, ...] = ()  # the earlier steps that the agent is to see, oldest first
    sample: int = 0  # which of its replies to this same input is wanted
    path: int = 0  # in a pipeline, the call's number
    role: str = ""  # in a pipeline: what the agent is asked to do,
    prompt: tuple[tuple[str, str], ...] = ()  # the speaker and the text of each message,
    schema: Mapping[str, Any] | None = field(default=None, compare=False)  # and the JSON Schema of the reply
    max_tokens: int | None = None  # a cut-off: the most tokens that the reply may take, thoughts included

    @property
    def messages(self) -> list[Message]:
        """A pipeline's prompt; or else the conversation and what the agent reads, for one with no prompt of its own."""
        if self.prompt:
            return [{"role": speaker, "content": text} for speaker, text in self.prompt]
        messages, parts = Question.of(self.question).messages, [f"[{step.agent}]\n{step.written}" for step in self.read]
        if parts and messages[-1]["role"] == "user" and isinstance(messages[-1]["content"], str):
            parts.insert(0, messages.pop()["content"])
        return [*messages, {"role": "user", "content": "\n\n".join(parts)}] if parts else messages

    @property
    def settings(self) -> dict[str, Any]:
        """The question's `tools`, `tool_choice` and `response_format`, to be sent beside the messages."""
        return {} if self.prompt else Question.of(self.question).settings


@dataclass(frozen=True)
class Decision:
    """Why an action was taken. Each of the workflow's actions is in either `probabilities` or `masked`."""

    action: str
    probabilities: dict[str, float]  # of the legal actions; a fixed rule gives its own action 1
    masked: dict[str, str]  # the reason for each of the others
    path: int = 0


class Episode(ABC):
    """Made by a router's `start`. Use it from one thread at a time.

    A workflow implements the abstract methods, and passes each decision to `_note`.
    """

    def __init__(self, workflow: "Workflow", question: str, conditions: "Conditions") -> None:
        self.workflow, self.question, self.conditions = workflow, Question.of(question), conditions
        # What the question needs that no training task did, such as tools. The most accurate agent then answers it.
        self.unlike: tuple[str, ...] = ()
        self.steps: list[Step] = []  # of all paths, as they were observed
        self.calls: list[Call] = []  # that those steps answer
        # Set by the router that starts it:
        self.router = ""  # its fingerprint
        self.action_probs: Callable[[Observation], np.ndarray] | None = None  # None for a fixed policy
        self._events: list[tuple[int, str, Step | None]] = []  # a call's place in next_calls, its agent, its result
        self._decisions: list[tuple[Observation, int, Callable[[int], str], int]] = []

    @abstractmethod
    def next_calls(self) -> list[Call]:
        """The calls to make now, in parallel; none once the episode is over. Asking again gives equal calls.

        No two of them are equal. One that is listed stays listed until it is reported, unless it is no longer wanted.
        """

    @abstractmethod
    def _apply(self, call: Call, step: Step | None) -> None:
        """Take in the result of one of `next_calls`; None if it got no reply."""

    @abstractmethod
    def _returned(self) -> Step | None:
        """The step that holds the answer of an episode that is over."""

    @abstractmethod
    def _estimate(self, call: Call) -> float:
        """The cost to count where the caller gives none, in the prices' unit."""

    @abstractmethod
    def _read(self, call: Call, reply: str, answer: str | None) -> str | None:
        """The canonical answer in a reply; `answer` is as it was given to `observe`."""

    def _verdict(self, call: Call, reply: str) -> float | None:
        """The verdict in a reply, if the call was to a checker."""
        return None

    async def read_ahead(self, step: Step | None = None) -> None:  # noqa: B027
        """Let an encoder read the question and this step on its own thread, so that deciding blocks no event loop."""

    def twin(self, choose: Callable[[Observation], np.ndarray]) -> "Episode":
        """A new episode from the same start. A workflow may share between them what both work out."""
        return self.workflow.start(self.question, self.conditions, choose)

    def next_agent(self) -> str | None:
        """The agent to call now, or None once the episode is over."""
        return next((call.agent for call in self.next_calls()), None)

    def observe(
        self,
        agent: str | Call,
        reply: str | None,
        cost: float | None = None,
        answer: str | None = None,
        *,
        tool_calls: Sequence[Any] | None = None,
        seconds: float | None = None,
        output_tokens: int | None = None,
        verdict: float | None = None,
    ) -> None:
        """Report the reply to a call.

        `cost` is in the prices' unit; without it, the router's estimate is counted. Give `answer` if you have
        extracted it yourself, and "" if there is none; without it, the router reads the reply. `tool_calls` are
        the reply's, in OpenAI's shape; with any, `reply` may be None. `seconds` is how long the call took, which counts
        against a deadline.

        `output_tokens` counts the reply's tokens, thoughts included. Give it for every call if you turned cut-offs on:
        a reply that took exactly its `max_tokens` was cut off, and holds no answer. `verdict` is a checker's, from 0
        for wrong to 1 for right; without it, the router reads it from the reply.
        """
        call = self._asked(agent)[1]
        more: dict[str, Any] = {"seconds": seconds, "output_tokens": output_tokens, "verdict": verdict}
        self.add(call, self.step_of(call, reply, cost, answer, tool_calls=tool_calls, **more))

    def step_of(
        self,
        call: Call,
        reply: str | None,
        cost: float | None = None,
        answer: str | None = None,
        *,
        tool_calls: Sequence[Any] | None = None,
        seconds: float | None = None,
        output_tokens: int | None = None,
        verdict: float | None = None,
    ) -> Step:
        """What `observe` would add."""
        calls = read_tool_calls(tool_calls)
        reply = "" if reply is None and calls else reply
        if not isinstance(reply, str):
            raise PuppeteerError(
                f'the reply of {call.agent} must be text, not {type(reply).__name__}; pass "" for none'
            )
        cost = self._estimate(call) if cost is None else amount("the cost", cost)
        seconds = None if seconds is None else amount("seconds", seconds)
        tokens = None if output_tokens is None else amount("output_tokens", output_tokens)
        if call.max_tokens and tokens == call.max_tokens and not answer:
            return Step(call.agent, reply, None, cost, output_tokens=tokens, cut_off=True, seconds=seconds)
        verdict = self._verdict(call, reply) if verdict is None else share("the verdict", verdict)
        answer = calls_answer(calls) if calls and answer != "" else self._read(call, reply, answer)
        return Step(call.agent, reply, answer, cost, 0, tokens, verdict, tool_calls=calls, seconds=seconds)

    def add(self, call: Call, step: Step) -> None:
        """`observe`, for a step whose answer is already in canonical form."""
        self._report(call, step)

    def fail(self, agent: str | Call) -> None:
        """Report that a call got no reply. Its agent is unavailable from now on, and the episode goes on without it."""
        self._report(agent, None)

    @property
    def answered_by(self) -> Step | None:
        """The step whose answer is returned; None if the episode ended without one."""
        if calls := self.next_calls():
            raise PuppeteerError(f"the episode is not over: it waits for {calls[0].agent}; call observe() or fail()")
        return self._returned()

    @property
    def answer(self) -> str | None:
        step = self.answered_by
        return step.answer if step else None

    @property
    def uncut_steps(self) -> list[Step]:
        """The steps without those that hit the router's own cut-off, which are never to be shown as a reply."""
        made = zip(self.calls, self.steps, strict=True)
        return [step for call, step in made if not (call.max_tokens and step.cut_off)]

    @property
    def cost(self) -> float:
        """Of every call so far, on every path, in the prices' unit."""
        return math.fsum(step.cost for step in self.steps)

    @property
    def observations(self) -> list[Observation]:
        """What the policy observed at each decision so far."""
        return [observation for observation, *_ in self._decisions]

    def explain(self) -> list[Decision]:
        """Every decision so far. The last is the one that led to the newest call, or to the end."""
        self.next_calls()
        explained = []
        for observation, action, why, path in self._decisions:
            mask, names = observation.mask[0], self.workflow.layout.actions
            probs = self.action_probs(observation)[0] if self.action_probs else np.arange(len(mask)) == action
            legal = {names[index]: float(probs[index]) for index in np.flatnonzero(mask).tolist()}
            masked = {names[index]: why(index) for index in np.flatnonzero(~mask).tolist()}
            explained.append(Decision(names[action], legal, masked, path))
        return explained

    def state(self) -> dict[str, Any]:
        """Plain JSON values, from which the router's `resume` goes on. They include the question and the replies."""
        if not self.router:
            raise PuppeteerError("only an episode that a router started can be saved")
        events = [
            {"call": place, "agent": agent, "step": step and _stored(step)} for place, agent, step in self._events
        ]
        origin = {"format": STATE_VERSION, "router": self.router, "conditions": asdict(self.conditions)}
        return origin | {"question": self.question.stored(), "events": events}

    def replay(self, events: Sequence[Mapping[str, Any]]) -> None:
        """Report again the `events` of a state, which may have come from anywhere."""
        for number, event in enumerate(events, 1):
            call = dict(enumerate(self.next_calls())).get(event["call"])
            if call is None or call.agent != event["agent"]:
                raise PuppeteerError(f"event {number} of the episode's state answers a call that was not asked for")
            step = None if event["step"] is None else Step(**event["step"])
            if step and not (
                step.agent == call.agent and all(isinstance(t, str) for t in (step.text, step.answer or ""))
            ):
                raise PuppeteerError(
                    f"event {number} of the episode's state needs its agent's reply and answer as text"
                )
            if step:
                amount(f"the cost in event {number}", step.cost)
                amount(f"the tokens in event {number}", step.tokens)
                amount(f"the seconds in event {number}", step.seconds or 0)
                amount(f"the output tokens in event {number}", step.output_tokens or 0)
                share(f"the verdict in event {number}", step.verdict or 0)
                step = replace(step, tool_calls=read_tool_calls(step.tool_calls))
            self._report(call, step)

    def _note(self, observation: Observation, action: int, why: Callable[[int], str], path: int = 0) -> None:
        """Keep a decision, a batch of one, for `explain`. `why` gives the reason for a masked action, as of now."""
        if not observation.mask[0, action]:
            raise RuntimeError(f'a policy took the masked action "{self.workflow.layout.actions[action]}"')
        self._decisions.append((observation, action, why, path))

    def _report(self, agent: str | Call, step: Step | None) -> None:
        place, call = self._asked(agent)
        self._apply(call, step)
        self._events.append((place, call.agent, step))
        if step:
            self.steps.append(step)
            self.calls.append(call)

    def _asked(self, agent: str | Call) -> tuple[int, Call]:
        calls = self.next_calls()
        for place, call in enumerate(calls):
            if agent in (call, call.agent):
                return place, call
        name = agent.agent if isinstance(agent, Call) else agent
        waiting = f"it waits for {', '.join(call.agent for call in calls)}" if calls else "it is over"
        raise PuppeteerError(f"the episode did not ask for {name}: {waiting}")


def _stored(step: Step) -> dict[str, Any]:
    return asdict(step) | {"tool_calls": list(read_tool_calls(step.tool_calls))}


def share(what: str, value: float) -> float:
    if amount(what, value) > 1:
        raise PuppeteerError(f"{what} must be from 0 to 1, not {value!r}")
    return float(value)


def amount(what: str, value: object) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= value < math.inf:
        raise PuppeteerError(f"{what} must be a number, 0 or more, not {value!r}")
    return float(value)
