"""What a client is shown of an episode, and how that is written as a chat completion, whole or in chunks."""

import json
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

from puppeteer.export.live import Answered
from puppeteer.export.session import Usage
from puppeteer.models.types import Delta
from puppeteer.rollout.live import why_no_call
from puppeteer.router.answers.passages import without_thoughts
from puppeteer.router.answers.structured import fits, json_answer
from puppeteer.router.messages import ToolCall
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.serving.errors import ApiError


@dataclass(frozen=True)
class Shown:
    text: str
    tool_calls: tuple[ToolCall, ...]
    finish: str  # as in a chat completion
    usage: Usage
    account: dict[str, Any]  # the response's `puppeteer` field

    def deltas(self) -> Iterator[Delta]:
        """For a stream whose reply was chosen only at the end."""
        if self.text:
            yield Delta(self.text)
        for place, call in enumerate(self.tool_calls):
            yield Delta("", place, call["id"], call["function"]["name"])
            yield Delta(call["function"]["arguments"], place)


class Writer(Protocol):
    """One response in one of OpenAI's formats: either `whole`, or else the server-sent events of the other methods."""

    def whole(self, shown: Shown) -> dict[str, Any]: ...

    def begin(self) -> str: ...

    def add(self, delta: Delta) -> str: ...

    def end(self, shown: Shown) -> str: ...

    def fail(self, error: ApiError) -> str: ...


def shown_of(answered: Answered) -> Shown:
    episode, step = answered.episode, answered.shown
    chosen = episode.answered_by
    account = {
        "answer": chosen and chosen.answer,
        "answered_by": chosen and chosen.agent,
        "calls": [step.agent for step in episode.steps],
        "cost": answered.usage.cost,
        "version": answered.version,
        **({"unlike": episode.unlike} if episode.unlike else {}),
        **({"audit": episode.audit} if isinstance(episode, PipelineEpisode) else {}),
    }
    if not episode.steps:
        needs = " and ".join(sorted(episode.question.needs))
        more = f". The request has {needs}, which the agent must take too" if needs else ""
        late = ". A deadline masks calls too" if episode.conditions.deadline else ""
        raise ApiError(400, "no_call", why_no_call(episode) + late + more, "budget")
    if not step:
        used = _usage(answered.usage)
        raise ApiError(422, "no_answer", "no agent gave an answer to return", usage=used, puppeteer=account)
    ended = None if step.answer else answered.unfinished.get(step.text)
    finish = {"length": "length", "error": "content_filter"}.get(
        ended or "", "tool_calls" if step.tool_calls else "stop"
    )
    text, question = without_thoughts(step.text).strip(), episode.question
    if question.response_format and finish == "stop" and not fits(question, text):
        text = json_answer(text) or text  # a client parses the whole text, so prose or a code fence must go
    return Shown(text, step.tool_calls, finish, answered.usage, account)


class ChatWriter:
    def __init__(self, answer_id: str, model: str, include_usage: bool) -> None:
        self._head = {"id": f"chatcmpl-{answer_id}", "created": int(time.time()), "model": model}
        self._include_usage = include_usage

    def whole(self, shown: Shown) -> dict[str, Any]:
        message: dict[str, Any] = {"role": "assistant", "content": shown.text, "refusal": None}
        if shown.tool_calls:
            message |= {"content": shown.text or None, "tool_calls": shown.tool_calls}
        choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": shown.finish}
        body = {"choices": [choice], "usage": _usage(shown.usage), "puppeteer": shown.account}
        return self._head | {"object": "chat.completion"} | body

    def begin(self) -> str:
        return self._chunk({"role": "assistant", "content": ""})

    def add(self, delta: Delta) -> str:
        if delta.call is None:
            return self._chunk({"content": delta.text})
        call: dict[str, Any] = {"index": delta.call, "function": {"arguments": delta.text}}
        if delta.name:
            call |= {"id": delta.id, "type": "function", "function": {"name": delta.name, "arguments": delta.text}}
        return self._chunk({"tool_calls": [call]})

    def end(self, shown: Shown) -> str:
        usage = self._chunk({}, choices=[], usage=_usage(shown.usage)) if self._include_usage else ""
        return self._chunk({}, shown.finish, puppeteer=shown.account) + usage + "data: [DONE]\n\n"

    def fail(self, error: ApiError) -> str:
        return event(error.body)

    def _chunk(self, delta: Mapping[str, Any], finish: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return event(self._head | {"object": "chat.completion.chunk", "choices": choices} | more)


def _usage(used: Usage) -> dict[str, Any]:
    return {
        "prompt_tokens": used.prompt_tokens,
        "completion_tokens": used.completion_tokens,
        "total_tokens": used.prompt_tokens + used.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": used.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": used.reasoning_tokens},
    }


def event(body: Mapping[str, Any]) -> str:
    return f"data: {json.dumps(body)}\n\n"
