"""The `tools` section of env.yaml. `python` needs no entry; nothing else can run without one."""

from typing import Annotated, Literal, Self

from pydantic import Field, JsonValue, PositiveFloat, PositiveInt, model_validator

from puppeteer.models.keys import Address, Variable
from puppeteer.models.spec import Limits, Price
from puppeteer.schema import Section


class _Described(Section):
    description: str | None = None  # what an agent that has it in `tools` is told of it; each kind has a default


class PythonSpec(_Described):
    kind: Literal["python"] = "python"
    interpreter: str | None = None  # a command, or a path from env.yaml; by default the one that runs Puppeteer
    version: str | None = None  # change it to run recorded programs again, as after installing a package
    seconds: Annotated[float, Field(gt=0, le=86_400)] = 2  # of CPU time
    megabytes: Annotated[int, Field(gt=0, le=2**30)] = 512
    max_characters: PositiveInt = 10_000

    def identity(self) -> dict[str, str]:
        """Which Python this is, for the key of a request. It is empty by default."""
        return self.model_dump(include={"interpreter", "version"}, exclude_none=True)


class FilesSpec(_Described):
    kind: Literal["files"]
    folder: str
    max_characters: PositiveInt = 10_000


class SearchSpec(_Described):
    kind: Literal["search"]
    folder: str
    top_k: PositiveInt = 3
    passage_words: PositiveInt = 200


class McpSpec(_Described, Limits):
    kind: Literal["mcp"]
    command: Annotated[list[str], Field(min_length=1)] | None = None  # a server to start, or else
    url: Address | None = None  # one that is running
    tool: str  # the only one of the server's tools that is ever called
    argument: str  # the argument that takes the agent's text
    arguments: dict[str, JsonValue] = Field(default_factory=dict)  # the others, fixed
    pass_env: tuple[Variable, ...] = ()  # variables that `command` is given, beside PATH, HOME and the like
    api_key_env: Variable | None = None  # sent to `url` as a bearer token
    errors: Literal["retry", "keep"] = "retry"  # is an error that the tool reports an outage, or a result?
    answers: bool = False  # is its output an answer, as a calculator's is, or material to read?
    max_characters: PositiveInt = 10_000
    timeout: PositiveFloat = 60
    price: Price = Price()
    version: str | None = None

    @model_validator(mode="after")
    def _one_server(self) -> Self:
        if (self.command is None) == (self.url is None):
            raise ValueError("give either `command` (a server to start) or `url` (one that is running)")
        if self.api_key_env and self.command:
            raise ValueError("api_key_env goes with `url`; list the variables that a command needs in pass_env")
        if self.price != Price(call=self.price.call):
            raise ValueError("a tool has no tokens, so its price is per call, such as {call: 0.005}")
        return self


ToolSpec = Annotated[PythonSpec | FilesSpec | SearchSpec | McpSpec, Field(discriminator="kind")]
