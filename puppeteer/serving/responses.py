"""A request of OpenAI's Responses API, as the chat request that asks the same. The server keeps no conversation."""

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, PositiveInt

from puppeteer.serving.chat import ChatRequest, unsupported
from puppeteer.serving.errors import ApiError

_STATELESS = "This server keeps no conversation, so send all of its items in `input`"


class _Text(BaseModel, strict=True):
    format: dict[str, Any] | None = None


class ResponsesRequest(BaseModel, strict=True, extra="allow"):
    """Its other fields mean what they do in a chat request."""

    input: str | list[dict[str, Any]]
    instructions: str | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | dict[str, Any] | None = None
    text: _Text | None = None
    max_output_tokens: PositiveInt | None = None
    previous_response_id: Any = None
    conversation: Any = None
    background: bool | None = None
    # None of these changes the reply: no reasoning is shown, and no prompt is ever shortened.
    reasoning: dict[str, Any] | None = None
    include: list[str] | None = None
    truncation: str | None = None
    max_tool_calls: int | None = None  # of OpenAI's own tools

    def as_chat(self) -> ChatRequest:
        for name in ("previous_response_id", "conversation", "background"):
            if getattr(self, name):
                raise unsupported(name, _STATELESS)
        if self.truncation == "auto":
            raise unsupported("truncation", "Leave out old turns yourself")
        if "message.output_text.logprobs" in (self.include or ()):
            raise unsupported("include", "The agents give no log probabilities")
        choice = self.tool_choice
        fields = {
            "messages": self._messages(),
            "tools": [_function(tool, f"tools[{index}]") for index, tool in enumerate(self.tools or ())],
            "tool_choice": _function(choice, "tool_choice") if isinstance(choice, dict) else choice,
            "response_format": self.text and self.text.format and _nested(self.text.format, "json_schema"),
            "max_tokens": self.max_output_tokens,
        }
        return ChatRequest.model_validate((self.model_extra or {}) | fields)

    def _messages(self) -> list[dict[str, Any]]:
        messages: list[dict[str, Any]] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        items = [{"role": "user", "content": self.input}] if isinstance(self.input, str) else self.input
        for index, item in enumerate(items):
            place = f"input[{index}]"
            match item.get("type") or ("message" if "role" in item else "item_reference"):
                case "message":
                    messages.append({"role": item.get("role"), "content": _content(item.get("content"), place)})
                case "function_call":
                    if not messages or messages[-1]["role"] != "assistant":
                        messages.append({"role": "assistant"})
                    call = {"id": item.get("call_id"), "name": item.get("name"), "arguments": item.get("arguments")}
                    messages[-1].setdefault("tool_calls", []).append(call)
                case "function_call_output":
                    content = _content(item.get("output"), place)
                    messages.append({"role": "tool", "tool_call_id": item.get("call_id"), "content": content})
                case "reasoning":
                    pass  # another model's thoughts, which no agent could read
                case "item_reference":
                    raise unsupported(place, _STATELESS)
                case _:
                    raise unsupported(place, "Items must be of type message, function_call or function_call_output")
        return messages


def _nested(flat: Mapping[str, Any], kind: str) -> dict[str, Any]:
    """A chat request has the details of a tool or a format one level down, under the name of their type."""
    if flat.get("type") != kind:
        return dict(flat)
    kept = ("name", "description", "parameters", "schema", "strict")
    return {"type": kind, kind: {name: flat[name] for name in kept if flat.get(name) is not None}}


def _function(tool: Mapping[str, Any], place: str) -> dict[str, Any]:
    if tool.get("type") != "function":
        raise unsupported(place, "The agents can call only tools of type function, which the client runs")
    return _nested(tool, "function")


def _content(content: Any, place: str) -> Any:
    return [_part(part, place) for part in content] if isinstance(content, list) else content


def _part(part: Any, place: str) -> dict[str, Any]:
    match part:
        case {"type": "input_text" | "output_text", "text": text} | {"type": "refusal", "refusal": text}:
            return {"type": "text", "text": text}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url, "detail": part.get("detail") or "auto"}}
        case {"type": "input_file", "file_data": str()} | {"type": "input_file", "file_id": str()}:
            fields = ("file_data", "file_id", "filename")
            return {"type": "file", "file": {name: part[name] for name in fields if part.get(name)}}
    why = f"each part of {place} must be text, an input_image with image_url, or an input_file with file_data"
    raise ApiError(400, "invalid_value", why, "input")
