"""Reading a chat-completions stream. Its pieces go to a listener, and add up to the body of an ordinary response."""

import json
from typing import Any

from puppeteer.models.http_errors import field_of
from puppeteer.models.types import Delta, Listener
from puppeteer.router.messages import ToolCall

_TEXTS = ("content", "reasoning", "reasoning_content", "refusal")


class StreamedBody:
    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._texts: dict[str, list[str]] = {name: [] for name in _TEXTS}
        self._calls: list[ToolCall] = []
        self._places: dict[str, int] = {}  # in `_calls`, by the index that the server gave
        self._fields: dict[str, Any] = {}
        self._finish: Any = None
        self.complete = False  # whether the server has said that the reply is over

    def add(self, data: str) -> None:
        """Take in the data of one server-sent event."""
        if data.strip() == "[DONE]":
            self.complete = True
            return
        try:
            chunk = json.loads(data or "{}")
        except (ValueError, RecursionError):
            chunk = {"error": {"message": f"a part of the stream is not JSON: {data}"}}
        self._fields |= {name: value for name in ("usage", "model", "error") if (value := field_of(chunk, name))}
        choices = field_of(chunk, "choices")
        choice = choices[0] if isinstance(choices, list) and choices else None
        self._finish = field_of(choice, "finish_reason") or self._finish
        self.complete |= bool(self._finish) or "error" in self._fields
        for name, parts in self._texts.items():
            if text := _text(field_of(choice, "delta", name)):
                parts.append(text)
                if name == "content":
                    self._listener.add(Delta(text))
        calls = field_of(choice, "delta", "tool_calls")
        for call in calls if isinstance(calls, list) else ():
            self._add_call(call)

    def _add_call(self, given: Any) -> None:
        index, call_id = str(field_of(given, "index")), field_of(given, "id")
        name, arguments = field_of(given, "function", "name"), field_of(given, "function", "arguments") or ""
        arguments = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
        place = self._places.get(index)
        # Some servers give every call the same index, or none, so a new id starts a call too.
        if name and (place is None or (call_id and call_id != self._calls[place]["id"])):
            place = self._places[index] = len(self._calls)
            call_id = str(call_id or f"call_{place}")
            self._calls.append({"id": call_id, "type": "function", "function": {"name": str(name), "arguments": ""}})
            self._listener.add(Delta("", place, call_id, str(name)))
        if place is not None and arguments:
            self._calls[place]["function"]["arguments"] += arguments
            self._listener.add(Delta(arguments, place))

    def content(self) -> bytes:
        message = {name: "".join(parts) for name, parts in self._texts.items()} | {"tool_calls": self._calls}
        return json.dumps(self._fields | {"choices": [{"message": message, "finish_reason": self._finish}]}).encode()


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(str(part.get("text") or "") for part in content if field_of(part, "type") == "text")
    return content if isinstance(content, str) else ""
