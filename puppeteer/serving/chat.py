"""OpenAI's chat-completions format: reading a request, and writing the completion whole or in chunks."""

import json
import time
import uuid
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, NonNegativeFloat, PositiveInt

from puppeteer.export.live import Answered
from puppeteer.rollout.live import why_no_call
from puppeteer.router import Step
from puppeteer.router.answers.passages import without_thoughts
from puppeteer.router.messages import Message
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.serving.errors import ApiError
from puppeteer.serving.settings import ServeSettings

# These change nothing about a reply.
_LABELS = {"user", "metadata", "safety_identifier", "prompt_cache_key"}
# Nor do these, at these values. Any field may be null.
_NEUTRAL: dict[str, tuple[Any, ...]] = {
    "n": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "logit_bias": ({},),
    "logprobs": (False,),
    "stop": ([],),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "parallel_tool_calls": (True, False),
    "response_format": ({"type": "text"},),
    "modalities": (["text"],),
    "store": (False,),
    "service_tier": ("auto", "default"),
}


class Conditions(BaseModel):
    """What a request may add for the router."""

    model_config = ConfigDict(strict=True, allow_inf_nan=False)

    cost_weight: NonNegativeFloat | None = None
    budget: NonNegativeFloat | None = None
    unavailable: Annotated[list[str], Field(fail_fast=True)] | None = None
    decline: bool | None = None

    def within(self, settings: ServeSettings) -> dict[str, Any]:
        """The arguments of the router's `start`."""
        return {
            "cost_weight": settings.cost_weight if self.cost_weight is None else self.cost_weight,
            "budget": min((cap for cap in (self.budget, settings.budget) if cap is not None), default=None),
            "unavailable": self.unavailable or (),
            "decline": settings.decline if self.decline is None else self.decline,
        }


def _joined(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    if not all(isinstance(p, dict) and p.get("type") == "text" and isinstance(p.get("text"), str) for p in content):
        raise ValueError("the agents read only text, so each part must be of type text")
    return "\n".join(part["text"] for part in content)


class _Turn(BaseModel, strict=True):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, BeforeValidator(_joined)]
    tool_calls: Annotated[list[Any], Field(max_length=0)] | None = None


class _StreamOptions(BaseModel, strict=True):
    include_usage: bool | None = None


class ChatRequest(Conditions, extra="allow"):
    model: str
    messages: Annotated[list[_Turn], Field(min_length=1, fail_fast=True)]
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    stream: bool | None = None
    stream_options: _StreamOptions | None = None

    def check(self, settings: ServeSettings) -> None:
        check_model(self.model, settings)
        for name, value in (self.model_extra or {}).items():
            if not (value is None or name in _LABELS or name in settings.ignore or value in _NEUTRAL.get(name, ())):
                raise ApiError(
                    400,
                    "unsupported_parameter",
                    f"{name[:100]} cannot be honoured: each agent keeps the settings that the router was trained with. "
                    "Leave it out, or start the server with it in ignore=[...]",
                    name[:100],
                )
        if self.messages[-1].role != "user" or not self.question.strip():
            raise ApiError(400, "invalid_value", "the last message must be the user's question", "messages")

    @property
    def question(self) -> str:
        return self.messages[-1].content

    @property
    def history(self) -> list[Message]:
        return [
            {"role": turn.role.replace("developer", "system"), "content": turn.content} for turn in self.messages[:-1]
        ]

    def token_cap(self, settings: ServeSettings) -> int | None:
        caps = (getattr(self, name) for name in ("max_tokens", "max_completion_tokens") if name not in settings.ignore)
        return min(filter(None, caps), default=None)


def check_model(name: str, settings: ServeSettings) -> None:
    if name != settings.name:
        raise ApiError(404, "model_not_found", f'this server has only the model "{settings.name}"', "model")


def completion(answered: Answered, name: str, fallback: Step | None) -> dict[str, Any]:
    """`fallback` is the step to show if the router returned no answer."""
    episode, used = answered.episode, answered.usage
    chosen = episode.answered_by
    usage = {
        "prompt_tokens": used.prompt_tokens,
        "completion_tokens": used.completion_tokens,
        "total_tokens": used.prompt_tokens + used.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": used.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
    }
    account = {
        "answer": chosen and chosen.answer,
        "answered_by": chosen and chosen.agent,
        "calls": [step.agent for step in episode.steps],
        "cost": used.cost,
        **({"audit": episode.audit} if isinstance(episode, PipelineEpisode) else {}),
    }
    if not episode.steps:
        raise ApiError(400, "no_call", why_no_call(episode), "budget")
    if not (shown := chosen or fallback):
        raise ApiError(422, "no_answer", "no agent gave an answer to return", usage=usage, puppeteer=account)
    message = {"role": "assistant", "content": without_thoughts(shown.text).strip(), "refusal": None}
    finish = "length" if not chosen and any(shown.text.endswith(text) for text in answered.cut_off) else "stop"
    return {
        "id": f"chatcmpl-{uuid.uuid4().hex}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": name,
        "choices": [{"index": 0, "message": message, "logprobs": None, "finish_reason": finish}],
        "usage": usage,
        "puppeteer": account,
    }


def chunks(whole: Mapping[str, Any], request: ChatRequest) -> Iterator[str]:
    """Server-sent events. A reply is chosen only at the episode's end, so its text comes in one piece."""
    choice = whole["choices"][0]
    head = {key: whole[key] for key in ("id", "created", "model")} | {"object": "chat.completion.chunk"}
    for delta in ({"role": "assistant", "content": ""}, {"content": choice["message"]["content"]}):
        yield event(head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]})
    last = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
    yield event(head | {"choices": [last], "puppeteer": whole["puppeteer"]})
    if request.stream_options and request.stream_options.include_usage:
        yield event(head | {"choices": [], "usage": whole["usage"]})
    yield "data: [DONE]\n\n"


def event(body: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(body)}\n\n"
