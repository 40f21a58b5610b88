"""The `models` section of env.yaml. `kind` is a closed set."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from puppeteer.models.keys import Address, Variable, is_local
from puppeteer.models.tokens import most_completion_tokens, most_prompt_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.schema import Section

Takes = tuple[Literal["tools", "images", "files"], ...]


class Price(Section):
    """The parts add up. An empty price is free."""

    input: NonNegativeFloat = 0  # per million prompt tokens
    output: NonNegativeFloat = 0  # per million completion tokens, reasoning included
    cached: NonNegativeFloat | None = None  # per million cached prompt tokens; `input` if not given
    cache_write: NonNegativeFloat | None = None  # per million prompt tokens put into the cache; `input` if not given
    call: NonNegativeFloat = 0  # per call
    parameters: NonNegativeFloat = 0  # in billions: a call costs this times its tokens, in millions

    def of_tokens(self, prompt: Any, completion: Any, cached: Any = 0, written: Any = 0) -> Any:
        """The cost of one call, or of an array of calls."""
        cached_price = self.input if self.cached is None else self.cached
        write_price = self.input if self.cache_write is None else self.cache_write
        billed = (prompt - cached - written) * self.input + cached * cached_price + written * write_price
        billed = billed + completion * self.output
        return self.call + (billed + (prompt + completion) * self.parameters) / 1e6

    def of(self, reply: Reply) -> float:
        cache = reply.cached_tokens, reply.cache_write_tokens
        return float(self.of_tokens(reply.prompt_tokens, reply.completion_tokens, *cache))

    def most(self, request: Request) -> float:
        """The most that a call can cost, known before it is made."""
        prompt, completion = most_prompt_tokens(request), most_completion_tokens(request)
        return float(max(self.of_tokens(prompt, completion, *cache) for cache in ((0, 0), (prompt, 0), (0, prompt))))

    @property
    def is_money(self) -> bool:
        return bool(self.input or self.output or self.cached or self.cache_write or self.call)


class Limits(Section):
    """How hard a model or tool may be driven. None of this is in a call's key."""

    concurrency: PositiveInt | None = None  # calls in flight
    requests_per_minute: PositiveFloat | None = None
    tokens_per_minute: PositiveFloat | None = None  # the prompt and max_tokens, as providers count them
    attempts: Annotated[int, Field(ge=1, le=20)] = 6
    backoff: NonNegativeFloat = 0.5  # seconds before the second attempt; it doubles each time


class LogModel(Section):
    """A model known only from imported logs. It cannot be called."""

    kind: Literal["log"]
    price: Price | None = None  # needed where the logs hold tokens rather than costs


class LiveModel(Limits):
    name: Annotated[str, Field(min_length=1)]
    price: Price
    version: str | None = None  # joins the name in each call's key: change it when the weights behind a name change
    takes: Takes = ("tools", "images", "files")  # a request with any other of these is never sent to it

    @property
    def recorded_as(self) -> str:
        return self.name if self.version is None else f"{self.name}@{self.version}"

    @property
    def paid(self) -> bool:
        """Whether calling it may run up a bill."""
        return False

    @property
    def takes_schemas(self) -> bool:
        """Whether a pipeline has it decode to a message's schema."""
        return False


class TransformersModel(LiveModel):
    kind: Literal["transformers"]  # `name` is a Hugging Face name or a folder
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"
    batch_size: PositiveInt = 32
    takes: Annotated[Takes, Field(max_length=0)] = ()  # it reads and writes only text


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


_BaseUrl = Annotated[Address, AfterValidator(lambda url: url.removesuffix("/chat/completions"))]


class _Served(LiveModel):
    constrained: bool = True  # whether the server takes a JSON Schema in `response_format`

    @property
    def takes_schemas(self) -> bool:
        return self.constrained


class OpenAIModel(_Served):
    kind: Literal["openai"]
    base_url: Annotated[list[_BaseUrl], BeforeValidator(_listed), Field(min_length=1)]  # one, or a list of replicas
    same_model_at: _BaseUrl | None = None  # says that this new base_url serves the model that was recorded
    api_key_env: Variable | None = None
    timeout: PositiveFloat = 300  # seconds for one attempt
    max_tokens_as: Literal["max_tokens", "max_completion_tokens"] = "max_tokens"

    @property
    def paid(self) -> bool:
        return self.price.is_money or bool(self.api_key_env and not all(map(is_local, self.base_url)))


# vLLM would listen on every interface, and would take sampling defaults from the model's repository.
VLLM_COMMAND = (
    *("vllm", "serve", "{name}", "--host", "127.0.0.1", "--port", "{port}"),
    *("--generation-config", "vllm", "--enable-prompt-tokens-details"),
)


class VllmModel(_Served):
    kind: Literal["vllm"]
    takes: Takes = ("tools", "images")
    command: Annotated[tuple[str, ...], Field(min_length=1)] = VLLM_COMMAND  # {name} and {port} are filled in
    args: tuple[str, ...] = ()  # added to the command
    env: dict[Variable, str] = Field(default_factory=dict)  # for the server, such as CUDA_VISIBLE_DEVICES
    startup_timeout: PositiveFloat = 1200
    timeout: PositiveFloat = 300


class CallableModel(LiveModel):
    """A Python function, passed to the library in `callables`. Its `name` is what the recording knows it by."""

    kind: Literal["callable"]
    attempts: Annotated[int, Field(ge=1, le=20)] = 1  # a function may not be safe to call twice
    timeout: PositiveFloat = 300

    @property
    def paid(self) -> bool:
        return self.price.is_money


class SimulatedModel(LiveModel):
    """A seeded stand-in for a model, in one of the shipped simulations. Its price is never paid."""

    kind: Literal["simulation"]
    world: Literal["vmao", "maven"]
    skill: Annotated[float, Field(ge=-4, le=4)]  # on the scale of the tasks' difficulty, which is standard normal
    seed: int = 0  # of the world; the tasks' gold answers depend on it
    takes: Annotated[Takes, Field(max_length=0)] = ()

    @property
    def recorded_as(self) -> str:
        return f"{super().recorded_as} ({self.world} simulation {self.seed}, skill {self.skill:g})"


ModelSpec = Annotated[
    LogModel | TransformersModel | OpenAIModel | VllmModel | CallableModel | SimulatedModel, Field(discriminator="kind")
]
