"""The schema of env.yaml. Unknown keys are errors, and `kind` is a closed set."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import Field, JsonValue, NonNegativeFloat, PositiveInt, field_validator, model_validator

from puppeteer.models.spec import LiveModel, LogModel, ModelSpec, Price
from puppeteer.pool.cluster_spec import GRADER_LABEL, ClusterSpec
from puppeteer.pool.pipeline_spec import EXECUTORS, PipelineSpec, VmaoSpec, casting
from puppeteer.router.messages import NEEDS, tool_name
from puppeteer.schema import Section
from puppeteer.tasks.spec import ANSWER_KINDS, JudgeSpec, TasksSpec
from puppeteer.tools.spec import PythonSpec, ToolSpec

__all__ = ["AgentSpec", "EnvSpec", "LogModel", "OutcomesSpec", "Price", "WorkflowSpec", "conflicts", "suggestion"]

_SAMPLING = {"max_tokens", "temperature", "top_p", "stop"}
# These would change what a call costs or returns, behind the back of the reservation made for it.
_RESERVED = {*_SAMPLING, "model", "messages", "max_completion_tokens", "n", "n_predict", "best_of", "stream", "tools"}


class AgentSpec(Section):
    model: str | None = None  # none for a tool on its own, which is given the role's last message
    role: str | None = None  # a file of prompts/, without .yaml, or a built-in role
    # The task alone, the latest answer, the last k steps, or the calls that imported logs say it read.
    reads: Literal["task", "latest", "steps", "logged"] = "task"
    gives: Literal["answer", "verdict"] = "answer"  # a checker gives a verdict on the one draft that it reads
    tool: str | None = None  # python, or a key of `tools`; it is given the model's reply
    then: str | None = None  # a role in which the model reads the tool's $output and answers
    tools: tuple[str, ...] = ()  # python, or keys of `tools`, which the model calls natively in a loop
    max_turns: Annotated[int, Field(ge=2, le=64)] = 8  # of that loop; on the last the model must answer
    loop_tokens: PositiveInt = 100_000  # the most that its turns after the first may use, prompts included
    tests: str | None = None  # for a checker with `tool: python`: a file of tests to run on each draft
    function: Annotated[str, Field(pattern=r"\.py:\w+$")] | None = None  # a checker that is FILE.py:NAME
    # Per episode. An agent that reads only the task gives a new sample each time, and a checker may read every draft.
    calls: PositiveInt = 1
    max_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: list[str] | None = None
    extra: dict[str, JsonValue] = Field(default_factory=dict)  # more fields for the request, such as reasoning_effort

    def sampling(self) -> dict[str, Any]:
        return self.model_dump(include=_SAMPLING, exclude_none=True)

    @field_validator("extra")
    @classmethod
    def _not_reserved(cls, extra: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if reserved := _RESERVED & set(extra):
            raise ValueError(f"{min(reserved)} cannot be set here; Puppeteer sets it, from the agent's own settings")
        return extra

    @model_validator(mode="before")
    @classmethod
    def _checker_defaults(cls, given: Any) -> Any:
        if not isinstance(given, dict) or given.get("gives") != "verdict" or given.get("reads") == "logged":
            return given
        role = {None: "verifier", "python": "tester"}.get(given.get("tool") and str(given["tool"]))
        return {"reads": "latest", "role": role if given.get("model") and not given.get("then") else None} | given

    @model_validator(mode="after")
    def _one_way_to_check(self) -> Self:
        if self.gives != "verdict" and (self.tests or self.function):
            raise ValueError("`tests` and `function` are for a checker; add `gives: verdict`")
        if self.gives == "verdict" and self.reads not in ("latest", "logged"):
            raise ValueError("a checker reads one draft; leave out `reads`")
        if self.function and (self.model or self.tool or self.role or self.tests):
            raise ValueError("a `function` gives the verdict by itself; leave out `model`, `tool`, `role` and `tests`")
        if self.tests and (self.model or not self.runs_tests):
            raise ValueError("`tests` go with `tool: python`, and no `model`")
        if self.runs_tests and self.role and not self.model:
            raise ValueError("a role has a `model` write the tests; put your own in a file, and name it in `tests`")
        return self

    @model_validator(mode="after")
    def _one_way_to_use_tools(self) -> Self:
        if self.tools and (self.tool or not self.model):
            raise ValueError("a `model` calls `tools` by itself; give one, and leave out `tool`")
        if not self.tools and self.model_dump(include={"max_turns", "loop_tokens"}, exclude_defaults=True):
            raise ValueError("`max_turns` and `loop_tokens` go with `tools`")
        if len(set(map(tool_name, self.tools))) < len(self.tools):
            raise ValueError("two of `tools` have one name to a model; list each once, or rename one")
        return self

    @property
    def all_tools(self) -> tuple[str, ...]:
        return (self.tool,) if self.tool else self.tools

    @property
    def runs_tests(self) -> bool:
        return self.gives == "verdict" and self.tool == "python" and not self.then

    @model_validator(mode="after")
    def _complete(self) -> Self:
        if self.model is None and self.tool is None and self.function is None:
            raise ValueError("give a `model`, a `tool`, or both")
        if self.then and not (self.model and self.tool):
            raise ValueError("`then` has the model read a tool's output, so it needs both `model` and `tool`")
        if self.model is None and (self.sampling() or self.extra):
            raise ValueError("sampling settings need a `model`")
        return self


class OutcomesSpec(Section):
    """Imported logs, which hold the tasks and some or all of the calls."""

    path: str
    extractor: str | None = None  # how the router reads an answer from a reply; none if the caller must
    given_by: list[str] = Field(default_factory=list)  # agents whose replies the extractor cannot read
    judge: JudgeSpec | None = None  # scores the replies that have neither a score nor a gold answer

    @property
    def judge_model(self) -> str | None:
        return self.judge.model if self.judge else None

    @property
    def gold_grader(self) -> str | None:
        """The grader that compares answers of this kind with a gold one. Free text and programs have none."""
        graders = (name for name, kind in ANSWER_KINDS.items() if kind == self.extractor)
        return None if self.extractor in ("text", "code") else next(graders, None)


class WorkflowSpec(Section):
    kind: Literal["pool"] = "pool"
    max_steps: Annotated[int, Field(ge=1, le=32)] = 6  # calls per episode
    last_k: Annotated[int, Field(ge=1, le=32)] = 5  # steps that the policy and the agents can see
    depth: Annotated[int, Field(ge=0, le=6)] = 1  # how long a chain of agents reading one another is recorded


class EnvSpec(Section):
    tasks: TasksSpec | None = None
    outcomes: OutcomesSpec | None = None
    models: Annotated[dict[str, ModelSpec], Field(min_length=1)]
    tools: dict[str, ToolSpec] = Field(default_factory=dict)
    agents: Annotated[dict[str, AgentSpec], Field(min_length=1)]
    workflow: WorkflowSpec = WorkflowSpec()
    pipeline: PipelineSpec | None = None  # written as `workflow`, with any kind but pool
    cluster: ClusterSpec | None = None
    # It names the prices' unit in reports. It changes no run, so it is left out of what identifies one.
    currency: Annotated[str, Field(min_length=1, max_length=16)] | None = Field(None, exclude=True)

    @property
    def only_logged(self) -> list[str]:
        """The agents that are known from imported logs, and cannot be called."""
        return [name for name, agent in self.agents.items() if isinstance(self.models.get(agent.model or ""), LogModel)]

    def tool(self, name: str) -> ToolSpec:
        return {"python": PythonSpec(), **self.tools}[name]

    def lacks(self, name: str) -> frozenset[str]:
        """What a question may need that an agent cannot take. Any model can at least be asked for a schema."""
        agent = self.agents[name]
        model = self.models.get(agent.model or "")
        lacks = set(NEEDS) - {"schema", *model.takes} if isinstance(model, LiveModel) else set()
        if agent.gives == "verdict":  # it reads the tools as text
            return frozenset(lacks - {"tools"})
        # Its own tools would take the place of the client's, and a tool's output has no format.
        own = NEEDS if model is None else ("tools", "schema") if agent.tool else ("tools",) if agent.tools else ()
        return frozenset(lacks.union(own))

    @field_validator("agents")
    @classmethod
    def _checkers_read_every_draft(cls, agents: dict[str, AgentSpec]) -> dict[str, AgentSpec]:
        drafts = sum(agent.calls for agent in agents.values() if agent.gives == "answer") or 1
        return {
            name: agent.model_copy(update={"calls": drafts})
            if agent.gives == "verdict" and "calls" not in agent.model_fields_set
            else agent
            for name, agent in agents.items()
        }

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if found := list(conflicts({name: value for name, value in self if value is not None})):
            raise ValueError("\n  ".join(found))
        return self


def suggestion(word: object, choices: Iterable[str]) -> str:
    names = list(choices)
    close = difflib.get_close_matches(str(word), names, 1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(names)}"


def conflicts(sections: Mapping[str, Any]) -> Iterator[str]:
    """Mistakes between the sections that were given. None stands for an entry with mistakes of its own."""
    models, tools, agents = (sections.get(name, {}) for name in ("models", "tools", "agents"))
    logged = "outcomes" in sections
    if logged == ("tasks" in sections):
        yield "give either `tasks` (to record) or `outcomes` (imported logs)"
    for name, agent in agents.items():
        if agent:
            yield from (f"agents.{name}: {text}" for text in _agent_conflicts(agent, models, tools, logged))
    if agents and all(agent and agent.reads not in ("task", "logged") for agent in agents.values()):
        yield "agents: none reads the task alone, so none could go first"
    source = "outcomes" if logged else "tasks"
    if (tasks := sections.get(source)) and tasks.judge_model and models:
        if tasks.judge_model not in models:
            yield f'{source}.judge: there is no model "{tasks.judge_model}"; {suggestion(tasks.judge_model, models)}'
        elif isinstance(models[tasks.judge_model], LogModel):
            yield f"{source}.judge: a model of kind log cannot be called"
    if logged and tasks and not tasks.extractor and any(isinstance(model, LiveModel) for model in models.values()):
        yield "outcomes.extractor: models that are called need one to read their answers, such as number or text"
    if tools.get("python") and tools["python"].kind != "python":
        yield "tools.python: that name belongs to the sandbox; choose another"
    yield from _model_conflicts(models)
    if "" in tools:
        yield "tools: a tool needs a name"
    if cluster := sections.get("cluster"):
        if logged:
            yield "cluster: calls that are added to imported logs run on one machine; remove this section"
        yield from (f"cluster.{text}" for text in _cluster_conflicts(cluster, models, tools))
    if (pipeline := sections.get("pipeline")) and agents and all(agents.values()):
        if logged:
            yield "workflow: a pipeline writes its own prompts, so it cannot run on imported logs"
        yield from (f"workflow.{text}" for text in _pipeline_conflicts(pipeline, agents, tools))


def _cluster_conflicts(cluster: ClusterSpec, models: Mapping[str, Any], tools: Mapping[str, Any]) -> Iterator[str]:
    for name in cluster.models:
        if name not in models:
            yield f'models: there is no model "{name}"; {suggestion(name, models)}'
        if f"models.{name}" in cluster.on_driver:
            yield f"models: {name} is in on_driver too; take it out of one"
    labels = [
        *(f"models.{name}" for name in models),
        *(f"tools.{name}" for name in {"python": 0, **tools}),
        GRADER_LABEL,
    ]
    for label in cluster.on_driver:
        if label not in labels:
            yield f'on_driver: there is no "{label}"; {suggestion(label, labels)}'


def _pipeline_conflicts(spec: PipelineSpec, agents: Mapping[str, AgentSpec], tools: Mapping[str, Any]) -> Iterator[str]:
    for name in (name for name, agent in agents.items() if agent.gives == "verdict"):
        yield f"kind: a pipeline checks its own work, so it cannot use agents.{name}, which gives verdicts"
    for name in spec.routers.keys() & {*agents, *tools}:
        yield f"routers.{name}: an agent or a tool has that name; choose another"
    roles, found = casting(spec, agents), {}
    for role, names in roles.items():
        if not names:
            found["no agent can play it; add one with a `model` and no `role`"] = role
        if len(set(names)) < len(names):
            found[f"{', '.join(names)} names an agent twice"] = role
        for name in names:
            agent = agents.get(name)
            if name in spec.routers:
                if role not in EXECUTORS:
                    found[f"{name} is a router, which serves only as {', '.join(EXECUTORS)}"] = role
            elif agent is None:
                found[f'there is no agent "{name}"; {suggestion(name, [*agents, *spec.routers])}'] = role
            elif agent.model is None:
                found[f"{name} needs a `model`"] = role
            elif agent.tool and getattr(tools.get(agent.tool), "kind", agent.tool) in ("python", "files"):
                found[f"a pipeline gives a tool a query, so {name} needs one of kind search or mcp"] = role
            elif agent.tool in agents:
                found[f"the tool {agent.tool} has the name of an agent; rename one"] = role
    yield from (f"roles.{role}: {text}" for text, role in found.items())
    if not found and isinstance(spec, VmaoSpec) and spec.independent:
        verifying = {agents[name].model for name in roles["verifier"]}
        executing = [name for role in EXECUTORS[:3] for name in roles[role] if name in agents]
        if alone := [name for name in executing if verifying == {agents[name].model}]:
            yield (
                f"roles.verifier: none has another model than {alone[0]}, which would check its own work; "
                "add a model, or set `independent: false`"
            )


def _agent_conflicts(
    agent: AgentSpec, models: Mapping[str, Any], tools: Mapping[str, Any], logged: bool
) -> Iterator[str]:
    if models and agent.model is not None and agent.model not in models:
        yield f'there is no model "{agent.model}"; {suggestion(agent.model, models)}'
    for name in (name for name in agent.all_tools if name not in ("python", *tools)):
        yield f'there is no tool "{name}"; {suggestion(name, ["python", *tools])}'
    if model := models.get(agent.model or ""):
        if isinstance(model, LogModel) and not logged:
            yield "models of kind log go with `outcomes`, and not with `tasks`"
        if agent.tools and isinstance(model, LiveModel) and "tools" not in model.takes:
            yield f"models.{agent.model} takes no tools; serve it with kind openai or vllm, or use `tool` and `then`"
        if agent.extra and model.kind not in ("openai", "vllm"):
            yield f"`extra` is sent to a server, and a model of kind {model.kind} has none"
    logged = logged and (isinstance(model, LogModel) or bool(agent.model and not model))
    if logged and (agent.reads not in ("task", "logged") or agent.all_tools or agent.function):
        yield "imported calls read what their logs say and run nothing, so keep `reads` and `tool` as imported"
    if not logged and agent.reads in ("latest", "steps") and not (agent.role or agent.function or agent.runs_tests):
        yield f"an agent with `reads: {agent.reads}` needs a role that shows it what it reads"
    tool = tools.get(agent.tool or "")
    if agent.gives == "verdict" and tool and tool.kind in ("files", "search") and not agent.then:
        yield f"the output of {agent.tool} is no verdict; add `then`, a role in which the model reads it and gives one"
    if not logged and agent.reads == "logged":
        yield "`reads: logged` goes with imported logs and a model of kind log; choose from task, latest, steps"


def _model_conflicts(models: Mapping[str, Any]) -> Iterator[str]:
    first: dict[str, str] = {}
    for name, model in models.items():
        if name.startswith("tool:"):
            yield f"models.{name}: names that start with tool: belong to tools; choose another"
        if isinstance(model, LiveModel):
            other = first.setdefault(model.recorded_as, name)
            if other != name:
                yield (
                    f'models.{name}: it has the name of models.{other}, "{model.name}", so they would share recorded '
                    "replies; list replicas in one base_url, or give one of them a `version`"
                )
