"""A request in OpenAI's chat-completions format: what goes to the router, what to the agents, and what is refused."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeFloat, PositiveFloat, PositiveInt

from puppeteer.router import Question
from puppeteer.serving.errors import ApiError
from puppeteer.serving.settings import ServeSettings

# These change nothing about a reply.
_LABELS = {"user", "metadata", "safety_identifier", "store", "prediction"}
_LABELS |= {"prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"}
# Clients add these for the model that they name, and other models refuse them. The router chooses the effort.
_HINTS = ("reasoning_effort", "verbosity")
# These ask for nothing at these values. Any field may be null.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "top_logprobs": (0,),
    "modalities": (["text"],),
    "service_tier": ("auto", "default"),
}
_SAMPLING = ("temperature", "top_p", "stop", "seed", "frequency_penalty", "presence_penalty", "parallel_tool_calls")
_Penalty = Annotated[float, Field(ge=-2, le=2)]
_Stops = Annotated[
    list[Annotated[str, Field(min_length=1)]],
    Field(max_length=16),
    BeforeValidator(lambda given: [given] if isinstance(given, str) else given),
]


class Conditions(BaseModel):
    """What a request may add for the router."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    cost_weight: NonNegativeFloat | None = None
    budget: NonNegativeFloat | None = None
    deadline: PositiveFloat | None = None
    unavailable: Annotated[list[str], Field(fail_fast=True)] | None = None
    decline: bool | None = None

    def within(self, settings: ServeSettings) -> dict[str, Any]:
        """The arguments of the router's `start`."""
        return {
            "cost_weight": settings.cost_weight if self.cost_weight is None else self.cost_weight,
            "budget": min((cap for cap in (self.budget, settings.budget) if cap is not None), default=None),
            "deadline": self.deadline or settings.deadline,
            "unavailable": self.unavailable or (),
            "decline": settings.decline if self.decline is None else self.decline,
        }


class _StreamOptions(BaseModel, strict=True):
    include_usage: bool | None = None


class ChatRequest(Conditions, extra="allow"):
    model: str
    # `Question` checks these four, and their limits.
    messages: Annotated[list[Any], Field(min_length=1)]
    tools: Any = None
    tool_choice: Any = None
    response_format: Any = None
    parallel_tool_calls: bool | None = None
    temperature: Annotated[float, Field(ge=0, le=2)] | None = None
    top_p: Annotated[float, Field(gt=0, le=1)] | None = None
    stop: _Stops | None = None
    seed: int | None = None
    frequency_penalty: _Penalty | None = None
    presence_penalty: _Penalty | None = None
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None
    one_call: bool | None = None

    def question(self, settings: ServeSettings) -> Question:
        """Whatever cannot be honoured is refused here."""
        check_model(self.model, settings)
        for name, value in (self.model_extra or {}).items():
            if not (value is None or name in (*_LABELS, *_HINTS, *settings.ignore) or value in _NEUTRAL.get(name, ())):
                raise unsupported(name, "Leave it out, or start the server with it in ignore=[...]")
        question = Question(self.messages, self.tools, self.response_format, self.tool_choice)
        if self.messages[-1]["role"] == "assistant" or not question.strip():
            why = "the last message must be the user's question or a tool's result"
            raise ApiError(400, "invalid_value", why, "messages")
        return question

    def sampling(self, settings: ServeSettings) -> dict[str, Any]:
        """What goes to the agents in place of their own settings."""
        given = {name: getattr(self, name) for name in (*_SAMPLING, "max_tokens", "max_completion_tokens")}
        given = {
            name: value for name, value in given.items() if value not in (None, []) and name not in settings.ignore
        }
        for name, usual in (("frequency_penalty", 0), ("presence_penalty", 0), ("parallel_tool_calls", True)):
            if given.get(name) == usual:  # some providers refuse the field, whatever its value
                del given[name]
        if caps := [given.pop(name) for name in ("max_tokens", "max_completion_tokens") if name in given]:
            given["max_tokens"] = min(caps)
        return given


def unsupported(name: str, fix: str) -> ApiError:
    return ApiError(400, "unsupported_parameter", f"{name[:100]} cannot be honoured. {fix}", name[:100])


def check_model(name: str, settings: ServeSettings) -> None:
    if settings.name and name not in settings.name:
        listed = ", ".join(f'"{known}"' for known in settings.name)
        raise ApiError(404, "model_not_found", f"this server has only the model {listed}; see its name=", "model")
