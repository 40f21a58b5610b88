"""Writing a reply in the format of OpenAI's Responses API, whole or as events, with the types of its SDK.

Objects are made with `construct`, so that a field which a later SDK requires does not fail every request.
"""

import time
from itertools import count
from typing import Any

from openai import BaseModel
from openai.types import responses as api

from puppeteer.models.types import Delta
from puppeteer.serving.errors import ApiError
from puppeteer.serving.replies import Shown, event
from puppeteer.serving.responses import ResponsesRequest

_INCOMPLETE = {"length": "max_output_tokens", "content_filter": "content_filter"}


class ResponsesWriter:
    def __init__(self, answer_id: str, model: str, asked: ResponsesRequest) -> None:
        self._id, self._numbers = answer_id, count()
        self._head = {
            "id": f"resp_{answer_id}",
            "object": "response",
            "created_at": int(time.time()),
            "model": model,
            "tools": asked.tools or [],
            "tool_choice": asked.tool_choice or "auto",
            "parallel_tool_calls": (asked.model_extra or {}).get("parallel_tool_calls") is not False,
        }
        self._items: dict[int | None, list[Delta]] = {}  # the pieces of the text, under None, and of each tool call

    def whole(self, shown: Shown) -> dict[str, Any]:
        for delta in shown.deltas():
            self._items.setdefault(delta.call, []).append(delta)
        return self._finished(shown)

    def begin(self) -> str:
        response = self._response("in_progress")
        created = self._event(api.ResponseCreatedEvent, "created", response=response)
        return created + self._event(api.ResponseInProgressEvent, "in_progress", response=response)

    def add(self, delta: Delta) -> str:
        events = "" if delta.call in self._items else self._open(delta._replace(text=""))
        self._items[delta.call].append(delta)
        at = self._place(delta.call)
        if delta.call is None:
            return events + self._event(
                api.ResponseTextDeltaEvent, "output_text.delta", delta=delta.text, logprobs=[], **at
            )
        if not delta.text:
            return events
        kind = api.ResponseFunctionCallArgumentsDeltaEvent
        return events + self._event(kind, "function_call_arguments.delta", delta=delta.text, **at)

    def end(self, shown: Shown) -> str:
        if not self._items:
            return self._open(Delta("")) + self.end(shown)
        response, events = self._finished(shown), []
        for index, (key, item) in enumerate(zip(self._items, response["output"], strict=True)):
            at = self._place(key)
            if key is None:
                (part,) = item["content"]
                events += [
                    self._event(api.ResponseTextDoneEvent, "output_text.done", text=part["text"], logprobs=[], **at),
                    self._event(api.ResponseContentPartDoneEvent, "content_part.done", part=part, **at),
                ]
            else:
                kind, call = api.ResponseFunctionCallArgumentsDoneEvent, {k: item[k] for k in ("name", "arguments")}
                events.append(self._event(kind, "function_call_arguments.done", **call, **at))
            events.append(
                self._event(api.ResponseOutputItemDoneEvent, "output_item.done", output_index=index, item=item)
            )
        last = api.ResponseIncompleteEvent if shown.finish in _INCOMPLETE else api.ResponseCompletedEvent
        return "".join(events) + self._event(last, response["status"], response=response)

    def fail(self, error: ApiError) -> str:
        """OpenAI's SDK raises at an event with an `error`, so no client takes a part of a reply for all of it."""
        response = self._response("failed", error={"code": "server_error", "message": error.body["error"]["message"]})
        return self._event(api.ResponseFailedEvent, "failed", response=response, **error.body)

    def _open(self, first: Delta) -> str:
        self._items[first.call] = [first]
        at, item = self._place(first.call), self._item(first.call, "in_progress")
        parts = item.pop("content", ())
        added = item | {"content": []} if parts else item
        events = self._event(
            api.ResponseOutputItemAddedEvent, "output_item.added", output_index=at["output_index"], item=added
        )
        return events + "".join(
            self._event(api.ResponseContentPartAddedEvent, "content_part.added", part=part, **at) for part in parts
        )

    def _place(self, key: int | None) -> dict[str, Any]:
        index = list(self._items).index(key)
        if key is None:
            return {"item_id": f"msg_{self._id}", "output_index": index, "content_index": 0}
        return {"item_id": f"fc_{self._id}_{key}", "output_index": index}

    def _item(self, key: int | None, status: str) -> dict[str, Any]:
        pieces, own = self._items[key], {"id": self._place(key)["item_id"], "status": status}
        text = "".join(piece.text for piece in pieces)
        if key is None:
            part = _made(api.ResponseOutputText, type="output_text", text=text, annotations=[])
            return _made(api.ResponseOutputMessage, type="message", role="assistant", content=[part], **own)
        call = {"call_id": pieces[0].id, "name": pieces[0].name, "arguments": text or "{}" * (status == "completed")}
        return _made(api.ResponseFunctionToolCall, type="function_call", **call, **own)

    def _finished(self, shown: Shown) -> dict[str, Any]:
        used, reason = shown.usage, _INCOMPLETE.get(shown.finish)
        status = "incomplete" if reason else "completed"
        usage = _made(
            api.ResponseUsage,
            input_tokens=used.prompt_tokens,
            input_tokens_details={"cached_tokens": used.cached_tokens, "cache_write_tokens": used.cache_write_tokens},
            output_tokens=used.completion_tokens,
            output_tokens_details={"reasoning_tokens": used.reasoning_tokens},
            total_tokens=used.prompt_tokens + used.completion_tokens,
        )
        self._items = self._items or {None: []}
        output = [self._item(key, status) for key in self._items]
        details = reason and {"reason": reason}
        return self._response(status, output=output, usage=usage, incomplete_details=details, puppeteer=shown.account)

    def _response(self, status: str, **fields: Any) -> dict[str, Any]:
        return _made(api.Response, **self._head, status=status, **{"output": [], "error": None} | fields)

    def _event(self, kind: type[BaseModel], name: str, /, **fields: Any) -> str:
        body = _made(kind, type=f"response.{name}", sequence_number=next(self._numbers), **fields)
        return f"event: response.{name}\n{event(body)}"


def _made(kind: type[BaseModel], /, **fields: Any) -> dict[str, Any]:
    return kind.construct(**fields).to_dict(warnings=False)
