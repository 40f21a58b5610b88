"""What the pipelines share within one episode: the limits, the choice of an agent, and the gated call.

Every call of a pipeline goes through `Context.send`, so none can pass the token limit, and every message through
`Context.ask`, so none reaches a workflow unchecked.
"""

import math
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np

from ...answers.passages import without_thoughts
from ...episode import Call, Step
from ...errors import PuppeteerError
from ...messages import text_of
from .gate import Fields, Invalid, Parsed, Schema, admit

if TYPE_CHECKING:
    from .workflow import PipelineWorkflow

T = TypeVar("T")
Facts = Mapping[str, float]

DEFAULT_CALL_TOKENS = 800.0  # of a call in a role that no pilot has measured
LOOK_UP = "look up"  # the role of a call to a tool
_TEMPLATE_TOKENS = 160  # the most that a chat template adds to a prompt
_ECHOED = 2000  # characters of an invalid reply that its author is shown again


class Option(NamedTuple):
    """A legal action."""

    cost: float = 0.0  # the estimate for the calls that it leads to at once, in the prices' unit
    rank: float = 0.0  # from 0 for the weakest agent of a role to 1 for the strongest


class Choice(NamedTuple):
    kind: str
    options: Mapping[str, Option]
    barred: Mapping[str, str]  # the actions of this kind that are masked, with the reason
    rule: str  # what the fixed policy does
    facts: Facts


# It yields a Choice and is sent the action, or yields calls and is sent their steps, with None for no reply.
Work = Generator[Choice | list[Call], Any, T]


def as_calls(wanted: object) -> list[Call]:
    """What a work has yielded, if that is not a Choice."""
    if not isinstance(wanted, list):
        raise PuppeteerError(f"the workflow yielded a {type(wanted).__name__}; write `yield from` in place of `yield`")
    return wanted


def together(works: Iterable[Work[T]]) -> Work[list[T]]:
    """Run works side by side, a call of each at a time, so that the order of the replies changes nothing."""
    running = list(works)
    results: dict[int, T] = {}
    given: dict[int, Any] = dict.fromkeys(range(len(running)))
    while given:
        waiting = {}
        for index, value in given.items():
            try:
                wanted = running[index].send(value)
                while isinstance(wanted, Choice):
                    wanted = running[index].send((yield wanted))
                waiting[index] = as_calls(wanted)
            except StopIteration as done:
                results[index] = done.value
        steps = iter((yield [call for calls in waiting.values() for call in calls]) if waiting else ())
        given = {index: [next(steps) for _ in calls] for index, calls in waiting.items()}
    return [results[index] for index in range(len(running))]


@dataclass
class Context:
    """What a pipeline's `run` asks for decisions and calls. The methods that return Work need `yield from`."""

    workflow: "PipelineWorkflow"
    question: str
    budget: float = math.inf  # in the prices' unit
    down: set[str] = field(default_factory=set)
    prices: Mapping[str, float] = field(default_factory=dict)  # as multiples of the pipeline's
    spent: float = 0.0  # with the estimates of the calls in flight
    tokens: float = 0.0  # likewise, with the most that each can use
    facts: dict[str, float] = field(default_factory=dict)  # what the policy is told at every decision
    invalid: int = 0  # replies that the gate refused
    dropped: list[str] = field(default_factory=list)  # messages that stayed invalid, each with its fault
    used: list[tuple[str, float]] = field(default_factory=list)  # the role and the tokens of each call
    deadline: float = math.inf  # in seconds
    waits: list[float] = field(default_factory=list)  # the seconds of each call that was timed
    seconds: float = 0.0  # that have passed; calls that ran side by side count once
    _reserved: tuple[float, float, int] = (0.0, 0.0, 0)  # cost, tokens and calls
    _sent: Counter[Any] = field(default_factory=Counter)
    _serial: int = 0

    def agents_for(self, role: str) -> tuple[str, ...]:
        """Who may be called with this prompt, from the weakest to the strongest."""
        if role not in self.workflow.roles:
            known = ", ".join(self.workflow.roles)
            raise PuppeteerError(f'{self.workflow.kind} uses the prompt "{role}", but its ROLES list only {known}')
        return self.workflow.roles[role]

    def estimate(self, role: str, agent: str) -> float:
        info, tokens = self.workflow.info[agent], self.workflow.mean_tokens.get(role, DEFAULT_CALL_TOKENS)
        return (info.per_call + info.per_token * tokens) * self.prices.get(agent, 1.0)

    def _room(self, role: str, agent: str) -> float:
        return self.workflow.mean_tokens.get(role, DEFAULT_CALL_TOKENS) + self.workflow.info[agent].max_tokens

    def reserve_for(self, *roles: str) -> None:
        """From now on, mask what would leave too little for one more call in each of these roles."""
        able = [[(role, agent) for agent in self.agents_for(role) if agent not in self.down] for role in roles]
        self._reserved = (
            sum(min((self.estimate(*call) for call in calls), default=0) for calls in able),
            sum(min((self._room(*call) for call in calls), default=0) for calls in able),
            len(roles),
        )

    def barred(self, role: str, agent: str) -> str | None:
        """Why this call may not be made, if it may not."""
        if agent in self.down:
            return "unavailable"
        if self.tokens + self._room(role, agent) + self._reserved[1] > self.workflow.settings["max_tokens"]:
            return "token limit"
        if (self.spent + self.estimate(role, agent) + self._reserved[0]) * (1 - 1e-9) > self.budget:
            return "over budget"
        if self.waits and self.seconds + fmean(self.waits) * (1 + self._reserved[2]) > self.deadline:
            return "past the deadline"
        return None

    def obstacle(self, role: str) -> str | None:
        """Why nobody can play this role now, if nobody can."""
        reasons = [self.barred(role, agent) for agent in self.agents_for(role)]
        return None if None in reasons else reasons[0]

    def default_agent(self, role: str, setting: str = "below_strongest") -> str:
        """The rules' agent for a role."""
        agents = self.agents_for(role)
        return agents[max(len(agents) - 1 - self.workflow.settings[setting], 0)]

    def decide(self, kind: str, actions: Mapping[str, str | None], *rule: str, **facts: float) -> Work[str]:
        """Have the policy choose an action.

        `actions` gives the reason why each is masked, or None where it is legal. The fixed rules take the first legal
        action of `rule`, or else of all. `facts` are shown to the policy for this decision, beside `self.facts`.
        """
        options = {action: Option() for action, reason in actions.items() if reason is None}
        barred = {action: reason for action, reason in actions.items() if reason}
        if not options:
            raise PuppeteerError(f'{self.workflow.kind} masks every action of "{kind}"; leave one with the reason None')
        first = next(action for action in (*rule, *options) if action in options)
        return (yield Choice(kind, options, barred, first, facts)) if len(options) > 1 else first

    def pick(
        self,
        role: str,
        rule: str | None = "",
        optional: bool = False,
        facts: Facts | None = None,
        excluded: Mapping[str, str] | None = None,
    ) -> Work[str | None]:
        """The policy's agent for a role; None if it skips an `optional` one, or if nobody can be called.

        `rule` is the rules' agent: by default their usual one, and None to skip. For one that is masked, they take
        the nearest in strength.
        """
        agents, options, barred = self.agents_for(role), {}, {}
        for rank, agent in enumerate(agents):
            if reason := (excluded and excluded.get(agent)) or self.barred(role, agent):
                barred[f"call {agent}"] = reason
            else:
                options[f"call {agent}"] = Option(self.estimate(role, agent), (rank + 1) / len(agents))
        if not options:
            return None
        action = "skip"
        if rule is not None or not optional:
            wanted = (agents.index(rule or self.default_agent(role)) + 1.1) / len(agents)
            action = min(options, key=lambda name: abs(options[name].rank - wanted))
        if optional:
            options["skip"] = Option()
        if len(options) > 1:
            action = yield Choice(role, options, barred, action, facts or {})
        return None if action == "skip" else action.removeprefix("call ")

    def delegate(self, role: str, job: Callable[[str], Work[T | None]], **picking: Any) -> Work[T | None]:
        """Pick an agent and have it do `job`. If it turns out to be down, the policy picks again."""
        while agent := (yield from self.pick(role, **picking)):
            result = yield from job(agent)
            if result is not None or agent not in self.down:
                return result
        return None

    def consult(self, role: str, schema: Schema, values: Mapping[str, object], **picking: Any) -> Work[Parsed | None]:
        return self.delegate(role, lambda agent: self.ask(role, agent, schema, values), **picking)

    def ask(
        self,
        role: str,
        agent: str,
        schema: Schema,
        values: Mapping[str, object],
        check: Callable[[Fields], object] | None = None,
    ) -> Work[Parsed | None]:
        """One message, with bounded repair. `check` raises Invalid for what a schema cannot say."""
        prompt = asked = self._render(role, {"question": self.question, **values})
        fault = None
        for attempt in range(1 + self.workflow.settings["repairs"]):
            if attempt and self.barred(role, agent):
                break
            (step,) = yield from self.send([Call(agent, self.question, role=role, prompt=prompt, schema=schema)])
            if step is None:
                break
            try:
                message = admit(step.text, schema)
                if check:
                    check(message)
                return Parsed(agent, message)
            except Invalid as problem:
                self.invalid += 1
                fault = str(problem)
            echo = without_thoughts(step.text).strip()[:_ECHOED] or "..."
            prompt = (*asked, ("assistant", echo), *self._render("repair", {"fault": fault}))
        if fault:
            self.dropped.append(f"{role} by {agent}: {fault}")
        return None

    def write(self, role: str, values: Mapping[str, object] | None = None, **picking: Any) -> Work[Step | None]:
        """A reply in free text, by the agent that the policy picks. None if nobody could be called.

        The step has the reply's `text`, and the `answer` that was read from it. `picking` is as in `pick`.
        """

        def job(agent: str) -> Work[Step | None]:
            prompt = self._render(role, {"question": self.question, **(values or {})})
            (step,) = yield from self.send([Call(agent, self.question, role=role, prompt=prompt)])
            return step and replace(step, text=without_thoughts(step.text).strip())

        return self.delegate(role, job, **picking)

    def evidence(self, step: Step) -> float:
        """How much more likely than usual a reply is to be right, from its text: a logit, and 0 before training."""
        estimates, prior = self.workflow.estimates, self.workflow.read_question(self.question).by_words
        if estimates is None or step.answer is None:
            return 0.0
        first = np.zeros(1, np.intp)
        logit = estimates.of_replies([step.text], [step.answer], first, prior, [self.question], first)
        if estimates.heads:
            logit = estimates.heads.of_replies([self.question], [step.text], logit)
        return float(logit[0] - estimates.skill[0])

    def look_up(self, agent: str, query: str) -> Work[str]:
        """What the agent's tool finds; nothing if it has none, or if that cannot be called."""
        tool = self.workflow.info[agent].tool
        if not tool or self.barred(LOOK_UP, tool):
            return ""
        (step,) = yield from self.send([Call(tool, self.question, role=LOOK_UP, prompt=(("user", query),))])
        return step.text if step else ""

    def run_pool(self, name: str, question: str) -> Work[Step | None]:
        """A whole episode of a pool's router: the step whose answer it returns."""
        router, left = self.workflow.pools[name], max(self.budget - self.spent - self._reserved[0], 0)
        episode = router.start(question, self.workflow.pool_weights[name], left, self.down.intersection(router.agents))
        while calls := episode.next_calls():
            for call, step in zip(calls, (yield from self.send(calls)), strict=True):
                if call in episode.next_calls():
                    episode.add(call, step) if step else episode.fail(call)
        if self.down.issuperset(router.agents):
            self.down.add(name)
        return episode.answered_by

    def send(self, calls: Sequence[Call]) -> Work[list[Step | None]]:
        """Calls that might take the episode past its token limit are not made."""
        sizes = [sum(len(text_of(turn).encode(errors="replace")) for turn in call.messages) for call in calls]
        allowed = [self.workflow.info[call.agent].max_tokens for call in calls]
        most = sum(size + _TEMPLATE_TOKENS + more for size, more in zip(sizes, allowed, strict=True) if more)
        if self.tokens + most > self.workflow.settings["max_tokens"]:
            return [None] * len(calls)
        expected = sum(self.estimate(call.role, call.agent) for call in calls)
        self.tokens, self.spent = self.tokens + most, self.spent + expected
        steps = yield [self._numbered(call) for call in calls]
        self.tokens, self.spent = self.tokens - most, self.spent - expected
        for call, size, more, step in zip(calls, sizes, allowed, steps, strict=True):
            if step is None:
                self.down.add(call.agent)
                continue
            tokens = step.tokens or (math.ceil((size + len(step.text)) / 4) if more else 0)  # a tool uses none
            self.tokens, self.spent = self.tokens + tokens, self.spent + step.cost
            self.used.append((call.role, tokens))
            self.waits += [] if step.seconds is None else [step.seconds]
        return steps

    def _numbered(self, call: Call) -> Call:
        """No two calls of an episode are equal, and a prompt that a model is sent again asks for a new sample."""
        self._serial += 1
        if not call.prompt or call.role == LOOK_UP:
            return replace(call, path=self._serial)
        sample = self._sent[call.agent, call.prompt]
        self._sent[call.agent, call.prompt] += 1
        return Call(call.agent, call.question, (), sample, self._serial, call.role, call.prompt, call.schema)

    def _render(self, role: str, values: Mapping[str, object]) -> tuple[tuple[str, str], ...]:
        """In one pass, so that a placeholder in a model's text stays text."""
        return tuple((who, text.safe_substitute(values).strip()) for who, text in self.workflow.templates[role])
