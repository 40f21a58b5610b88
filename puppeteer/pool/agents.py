"""What one step of an agent is: the calls that it makes, and the answer and cost that come of them.

`Agent.perform` does no I/O. It yields requests and is sent their replies, so a live run and a replay share it.
"""

from collections.abc import Generator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from puppeteer.models.spec import LiveModel, Price
from puppeteer.models.tokens import most_completion_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.pool.checkers import Tests, VerdictFunction, load_tests, load_verdict_function
from puppeteer.pool.conversations import as_transcript, in_conversation, with_format
from puppeteer.pool.environment import Environment
from puppeteer.pool.prompts import Role, load_role
from puppeteer.pool.spec import AgentSpec
from puppeteer.pool.tool_loop import ToolLoop, Turns
from puppeteer.router import Call, Question, Step
from puppeteer.router.answers.checks import read_verdict
from puppeteer.router.answers.extraction import extract
from puppeteer.router.answers.passages import visible, without_thoughts
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import written
from puppeteer.router.workflows.pipeline.gate import for_decoding, for_key
from puppeteer.tools.tool import Tool, load_tool

# A request goes out with who answers it: a key of `models` in env.yaml, or `tool:<name>`.
Performance = Generator[tuple[str, Request], Reply, Step]


@dataclass(frozen=True)
class Agent:
    name: str
    spec: AgentSpec
    model_name: str  # empty for a tool on its own
    price: Price
    role: Role
    extractor: str
    tool: Tool | None = None
    then: Role | None = None
    constrained: bool = False  # whether its server decodes to a schema
    tests: Tests | None = None  # for a checker that runs them
    function: VerdictFunction | None = None  # for a checker that is the user's function
    loop: ToolLoop | None = None  # for an agent with `tools`
    lacks: frozenset[str] = frozenset()  # what a question may need that it cannot take

    @property
    def checks(self) -> bool:
        """Whether it gives a verdict on the draft that it reads, in place of an answer."""
        return self.spec.gives == "verdict"

    @property
    def answers(self) -> bool:
        """Whether its steps can hold an answer at all: a plan does not, nor a list of search results."""
        return not self.checks and (self.then or self.tool or self.role).answers

    @property
    def gives_answer(self) -> bool:
        """Whether a router must be given a step's answer, as reading the step's text would find another."""
        return not self.checks and (self.tool is not None or not self.answers)

    @cached_property
    def sampling(self) -> dict[str, Any]:
        return self.spec.sampling() | self.spec.extra

    def reply_to(self, call: Call) -> Performance:
        """A pipeline's call brings its own prompt, which goes to the model, or else to the tool."""
        if not call.prompt:
            return (yield from self.perform(call.question, call.read, call.sample, call.max_tokens))
        if not self.spec.model:
            assert self.tool
            found = yield self.tool.backend, self.tool.request(call.prompt[-1][1])
            return Step(self.name, found.text if found.finish == "stop" else "", None, self.tool.price.of(found))
        sampling, wire, turns = self.sampling, {}, Turns()
        if self.constrained and call.schema:
            sampling = sampling | _response_format(call.role, for_key(call.schema))
            wire = _response_format(call.role, for_decoding(call.schema))
        reply = yield from self._ask(Request(self.model_name, tuple(call.messages), sampling, call.sample, wire), turns)
        answer = extract(self.extractor, reply.text) if not call.schema and reply.finish == "stop" else None
        return Step(self.name, reply.text, answer, turns.cost(self.price), turns.tokens, seconds=turns.seconds)

    def perform(self, question: str, read: Sequence[Step] = (), sample: int = 0, cap: int | None = None) -> Performance:
        """`cap` is a router's cut-off.

        An agent that cannot take the question makes no call. Routers mask it, so only a recording meets that.
        """
        question = Question.of(question)
        if question.needs & self.lacks:
            return Step(self.name, "", None, 0.0)
        # A reader would pay for the thoughts.
        shown = [(step.agent, written(without_thoughts(step.text), step.tool_calls)) for step in read]
        values = {"question": question, "steps": "\n\n".join(f"[{agent}]\n{text}" for agent, text in shown)}
        if read:
            values |= {"answer": read[-1].answer or "", "draft": shown[-1][1]}
        if self.checks and len(read) != 1:
            raise PuppeteerError(f"{self.name} gives a verdict on one draft, but was given {len(read)} to read")
        if self.function:
            verdict: float | None = self.function(question, values["answer"])
            return Step(self.name, f"Verdict: {verdict:g}", None, 0.0, verdict=verdict)
        parts, turns = [], Turns()
        if self.spec.model:
            request = self._request(self.role, values, question, sample)
            if cap and cap < most_completion_tokens(request):
                known = request.sampling.get("max_tokens"), cap
                request = replace(request, sampling=request.sampling | {"max_tokens": cap}, other_caps=known)
            last = yield from self._ask(request, turns)
            parts.append(last.text)
        else:
            last = Reply(self.role.render(values | {"question": question.latest})[-1]["content"])
        if self.tests and last.finish == "stop":
            output, verdict = yield from self.tests.run(question, values["answer"], last.text if parts else None)
            return self._step([*parts, f"Output: {output}"], None, turns, verdict)
        if self.tool and last.finish == "stop":
            last = yield from turns.use(self.tool, visible(last.text))
            parts.append(f"Output: {last.text}")
            if self.then and self.spec.model:
                request = self._request(self.then, values | {"output": last.text}, question, sample)
                last = yield from self._ask(request, turns)
                parts.append(last.text)
        # The last number of a cut-off reply or of a traceback is not an answer, and nor is half a tool call.
        calls = last.tool_calls if last.finish == "stop" else ()
        answer = extract(self.extractor, last.text, calls) if self.answers and last.finish == "stop" else None
        verdict = read_verdict(last.text) if self.checks and last.finish == "stop" else None
        return self._step(parts, answer, turns, verdict, tool_calls=calls, cut_off=last.finish == "length")

    def _request(self, role: Role, values: Mapping[str, str], question: Question, sample: int) -> Request:
        settings = question.settings if self.answers else {}
        if question.is_plain:
            messages = role.render(values)
        elif not self.answers:
            messages = as_transcript(role, values, question)
        elif role is self.role and self.spec.role is None:
            messages = tuple(question.messages)
        else:
            messages = in_conversation(role, values, question, self.spec.reads != "task")
        if (wanted := settings.get("response_format")) and (self.loop or not self.constrained):
            messages = with_format(messages, wanted)
        if not self.constrained:
            settings.pop("response_format", None)
        return Request(self.model_name, messages, self.sampling | settings, sample)

    def _ask(self, request: Request, turns: Turns) -> Generator[tuple[str, Request], Reply, Reply]:
        assert self.spec.model
        if self.loop:
            yield from self.loop.run(self.spec.model, request, turns)
        else:
            turns.replies.append((yield self.spec.model, request))
        return turns.replies[-1]

    def _step(self, parts: list[str], answer: str | None, turns: Turns, verdict: float | None, **more: Any) -> Step:
        usage = turns.cost(self.price), turns.tokens, turns.output_tokens
        return Step(self.name, "\n".join(parts), answer, *usage, verdict, seconds=turns.seconds, **more)


def _response_format(name: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"response_format": {"type": "json_schema", "json_schema": {"name": name, "strict": True, "schema": schema}}}


def load_agents(env: Environment) -> list[Agent]:
    if names := env.spec.only_logged:
        raise PuppeteerError(
            f"{env.folder} was imported from logs, and the models of {', '.join(names)} cannot be called; in env.yaml, "
            "give them `kind: openai`, a `name` and a `base_url` in place of `kind: log`"
        )
    extractor = env.tasks_spec.extractor
    used = {name for spec in env.spec.agents.values() for name in spec.all_tools}
    tools = {name: load_tool(name, env.spec.tool(name), env.folder, env.tasks_spec.path) for name in used}
    agents = []
    for name, spec in env.spec.agents.items():
        model = env.spec.models.get(spec.model or "")
        model_name, price = (model.recorded_as, model.price) if isinstance(model, LiveModel) else ("", Price())
        role = load_role(env.folder, spec.role, spec.reads)
        then = load_role(env.folder, spec.then, spec.reads, after_tool=True) if spec.then else None
        tool, constrained = tools.get(spec.tool or ""), isinstance(model, LiveModel) and model.takes_schemas
        fixed = load_tests(env.folder, spec.tests, f"agents.{name}.tests") if spec.tests else None
        tests = Tests(tool, extractor == "code", fixed) if tool and spec.runs_tests else None
        if tests and not (tests.runs_draft or fixed or spec.model):
            raise PuppeteerError(
                f"agents.{name}: a question's examples can test only code; give it `tests`, or a `model` to write some"
            )
        function = load_verdict_function(env.folder, spec.function, f"agents.{name}") if spec.function else None
        own = {tool: tools[tool] for tool in spec.tools}
        loop = ToolLoop(own, spec.max_turns, spec.loop_tokens) if own else None
        means = tool, then, constrained, tests, function, loop
        agents.append(Agent(name, spec, model_name, price, role, extractor, *means, env.spec.lacks(name)))
    return agents
