"""The schema of env.yaml. Unknown keys are errors, and `kind` is a closed set: a file never names code to run."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from puppeteer.models.types import Reply
from puppeteer.schema import Section
from puppeteer.tasks.spec import TasksSpec


class Price(Section):
    """The parts add up. An empty price is free."""

    input: NonNegativeFloat = 0  # per million prompt tokens
    output: NonNegativeFloat = 0  # per million completion tokens, reasoning included
    cached: NonNegativeFloat | None = None  # per million cached prompt tokens; `input` if not given
    call: NonNegativeFloat = 0  # per call
    parameters: NonNegativeFloat = 0  # in billions: a call costs this times its tokens, in millions

    def of_tokens(self, prompt: Any, completion: Any, cached: Any = 0) -> Any:
        """The cost of one call, or of an array of calls."""
        cached_price = self.input if self.cached is None else self.cached
        billed = (prompt - cached) * self.input + cached * cached_price + completion * self.output
        return self.call + (billed + (prompt + completion) * self.parameters) / 1e6

    def of(self, reply: Reply) -> float:
        return float(self.of_tokens(reply.prompt_tokens, reply.completion_tokens, reply.cached_tokens))


class LogModel(Section):
    """A model known only from imported logs. It cannot be called."""

    kind: Literal["log"]
    price: Price | None = None  # needed where the logs hold tokens rather than costs


class TransformersModel(Section):
    kind: Literal["transformers"]
    name: str  # a Hugging Face name or a folder
    price: Price
    device: str = "auto"
    batch_size: PositiveInt = 32


ModelSpec = Annotated[LogModel | TransformersModel, Field(discriminator="kind")]


class AgentSpec(Section):
    model: str
    role: str | None = None  # a file of prompts/, without .yaml
    reads: Literal["task", "latest", "steps"] = "task"  # the task alone, the latest answer, or the last k steps
    tool: Literal["python"] | None = None  # runs the reply; the answer is read from its output
    calls: PositiveInt = 1  # per episode; an agent that reads only the task gives a new sample each time
    max_tokens: PositiveInt | None = None
    temperature: NonNegativeFloat | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: list[str] | None = None

    def sampling(self) -> dict[str, Any]:
        return self.model_dump(include={"max_tokens", "temperature", "top_p", "stop"}, exclude_none=True)


class OutcomesSpec(Section):
    """Imported logs, which stand for both the tasks and the recording."""

    path: str
    extractor: str | None = None  # how the router reads an answer from a reply; none if the caller must
    given_by: list[str] = []  # agents whose answers the caller must pass, as the extractor cannot read their replies


class WorkflowSpec(Section):
    kind: Literal["pool"] = "pool"
    max_steps: Annotated[int, Field(ge=1, le=32)] = 6  # calls per episode
    last_k: Annotated[int, Field(ge=1, le=32)] = 5  # steps that the policy and the agents can see
    depth: Annotated[int, Field(ge=0, le=6)] = 1  # how long a chain of agents reading one another is recorded


class EnvSpec(Section):
    tasks: TasksSpec | None = None
    outcomes: OutcomesSpec | None = None
    models: Annotated[dict[str, ModelSpec], Field(min_length=1)]
    agents: Annotated[dict[str, AgentSpec], Field(min_length=1)]
    workflow: WorkflowSpec = WorkflowSpec()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.tasks is None) == (self.outcomes is None):
            raise ValueError("give either `tasks` (to record) or `outcomes` (imported logs)")
        for name, agent in self.agents.items():
            if agent.model not in self.models:
                raise ValueError(f'agent {name} uses the model "{agent.model}"; defined: {", ".join(self.models)}')
            if (self.models[agent.model].kind == "log") != (self.outcomes is not None):
                raise ValueError(f"agent {name}: models of kind log go with `outcomes`, and all others with `tasks`")
            if self.outcomes and agent.reads != "task":
                raise ValueError(f"agent {name}: logs do not say which draft a call read, so `reads` must be task")
        if all(agent.reads != "task" for agent in self.agents.values()):
            raise ValueError("no agent reads the task alone, so none could go first")
        return self
