"""What a task asks, in the shape of OpenAI's chat requests. A plain question is the case of one message.

Messages are plain dictionaries, so they are sent, stored and hashed as they are.
"""

import hashlib
import json
import re
from collections.abc import Mapping, Sequence
from functools import cached_property
from types import MappingProxyType
from typing import Any, Literal, NotRequired, Self, TypedDict

from .errors import PuppeteerError
from .schemas import schema_text

MAX_MESSAGES = 4096
MAX_TOOLS = 256
FIELDS = ("messages", "tools", "response_format", "tool_choice")
# What a request may need of an agent, beside reading text.
NEEDS = ("tools", "schema", "images", "files")

_ROLES = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant", "tool": "tool"}
_PARTS = {"text": None, "image_url": "images", "file": "files"}


class FunctionCall(TypedDict):
    name: str
    arguments: str  # JSON text as the model wrote it, which may not parse


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Message(TypedDict):
    role: str  # system, user, assistant or tool
    content: Any  # text, which is empty where an assistant only calls tools; or a list of parts, such as images
    name: NotRequired[str]
    tool_calls: NotRequired[list[ToolCall]]  # in an assistant's message
    tool_call_id: NotRequired[str]  # in a tool's message: the call that it answers


Conversation = tuple[Message, ...]


class Question(str):
    """A request: its messages, and the tools and the format that a reply may use. It never changes.

    As text it is what a router, a judge or a report reads: a plain question as it was written, and otherwise a
    transcript of the whole request. Agents are sent `messages` and `settings` instead.

    Args:
        messages: A plain question, or OpenAI's chat messages.
        tools: OpenAI's function tools. The router only chooses among calls of them; it never runs one.
        response_format: Of type `json_schema` or `json_object`.
        tool_choice: auto, none, required, or the function that must be called.
    """

    needs: frozenset[str] = frozenset()  # of NEEDS
    attachments = 0  # images and files
    repeated = 0  # characters at its start that an earlier request had too, so that a provider may have cached them
    # The fields of a request that is not plain. They are kept as JSON text, so nobody can change them.
    _fields: Mapping[str, str] = {}
    _turns_start = 0  # in the text

    def __new__(
        cls,
        messages: str | Sequence[Mapping[str, Any]],
        tools: Sequence[Mapping[str, Any]] | None = None,
        response_format: Mapping[str, Any] | None = None,
        tool_choice: str | Mapping[str, Any] | None = None,
    ) -> Self:
        turns = _messages([{"role": "user", "content": messages}] if isinstance(messages, str) else messages)
        try:
            fields = _settings(tools, response_format, tool_choice)
            only = turns[0]["content"] if len(turns) == 1 else None
            if not fields and isinstance(only, str) and turns[0] == {"role": "user", "content": only}:
                return super().__new__(cls, only)
            head = "".join(f"[{name}]\n{text}\n\n" for name, text in fields.items())
            fields["messages"] = json.dumps(turns)
        except (TypeError, ValueError, RecursionError) as error:
            raise PuppeteerError(f"a request may hold only JSON values: {error}") from error
        parts = [part["type"] for turn in turns if isinstance(turn["content"], list) for part in turn["content"]]
        needs = {*map(_PARTS.get, parts), "tools" in fields and "tools", "response_format" in fields and "schema"}
        shown, roles = list(map(_shown, turns)), [turn["role"] for turn in turns]
        # The request before this one ended where the latest reply begins. A first one shares its system prompt.
        new = max((at for at, role in enumerate(roles) if role == "assistant"), default=int(roles[0] == "system"))
        question = super().__new__(cls, head + "\n\n".join(shown))
        vars(question).update(_fields=fields, _turns_start=len(head), needs=frozenset(NEEDS) & needs)
        vars(question).update(
            attachments=len(parts) - parts.count("text"), repeated=len(head) + sum(map(len, shown[:new]))
        )
        vars(question)["latest"] = next((text_of(turn) for turn in turns[::-1] if turn["role"] == "user"), shown[-1])
        return question

    @classmethod
    def of(cls, asked: "Asked") -> "Question":
        """From a question, a list of messages, or a mapping of FIELDS such as `stored` gives."""
        if isinstance(asked, Question):
            return asked
        if isinstance(asked, str):
            return str.__new__(cls, asked)
        if isinstance(asked, Mapping):
            return cls(*(asked.get(name) for name in FIELDS))  # type: ignore[arg-type]
        if not isinstance(asked, list | tuple):
            raise PuppeteerError(f"the question must be text or a list of messages, not {type(asked).__name__}")
        return cls(asked)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a Question never changes; make another")

    def __reduce__(self) -> tuple[Any, ...]:
        return Question.of, (self.stored(),)

    @property
    def is_plain(self) -> bool:
        return not self._fields

    @property
    def messages(self) -> list[Message]:
        return self._field("messages") or [{"role": "user", "content": str(self)}]

    @property
    def tools(self) -> list[dict[str, Any]]:
        return self._field("tools") or []

    @property
    def response_format(self) -> dict[str, Any] | None:
        return self._field("response_format")

    @property
    def tool_choice(self) -> str | dict[str, Any] | None:
        return self._field("tool_choice")

    @property
    def settings(self) -> dict[str, Any]:
        """What goes beside the messages: `client.chat.completions.create(messages=..., **settings)`."""
        return {name: self._field(name) for name in self._fields if name != "messages"}

    @cached_property
    def latest(self) -> str:
        """What the user wrote last."""
        return str(self)

    @cached_property
    def user_text(self) -> str:
        """All that the user wrote. It decides a task's split, so the turns of a tool loop share one."""
        return "\n\n".join(text_of(turn) for turn in self.messages if turn["role"] == "user") or str(self)

    @cached_property
    def functions(self) -> Mapping[str, Mapping[str, Any]]:
        """The function of each tool, by the name that a model calls it by."""
        return MappingProxyType({tool_name(tool["function"]["name"]): tool["function"] for tool in self.tools})

    def recent_text(self, characters: int) -> str:
        """The end of the conversation, without the tools and the format."""
        return self[max(self._turns_start, len(self) - characters) :]

    def stored(self) -> str | dict[str, Any]:
        """Plain JSON values, from which `of` makes it again."""
        return str(self) if self.is_plain else {"messages": self.messages, **self.settings}

    def _field(self, name: str) -> Any:
        return json.loads(self._fields.get(name, "null"))


Asked = str | Sequence[Mapping[str, Any]] | Mapping[str, Any]


def question_in(fields: Mapping[str, Any]) -> Question:
    """From a row, a graph's state or a function's arguments: `messages` or else `question`, and the other FIELDS."""
    asked = fields.get("question") if fields.get("messages") is None else fields["messages"]
    if asked is None:
        raise PuppeteerError("there is no question; it must be text, or else give `messages`")
    if settings := {name: fields[name] for name in FIELDS[1:] if fields.get(name) is not None}:
        asked = asked.stored() if isinstance(asked, Question) else asked
        asked = {**(asked if isinstance(asked, Mapping) else {"messages": asked}), **settings}
    return Question.of(asked)


def text_of(message: Message) -> str:
    """A message's content, with a short name in place of each image or file."""
    if isinstance(content := message["content"], str):
        return content
    return "\n".join(part["text"] if part["type"] == "text" else _named(part) for part in content)


def tool_name(name: str) -> str:
    """Providers allow no dot in a name, so a model that is offered math.sum calls math_sum."""
    return re.sub(r"[^\w-]", "_", name)


def written(text: str, tool_calls: Sequence[ToolCall]) -> str:
    """A reply as one text, with a line for each tool call."""
    calls = [f"{call['function']['name']}({call['function']['arguments']})" for call in tool_calls]
    return "\n".join([text, *calls] if text else calls)


def read_tool_calls(listed: Any, place: str = "tool_calls") -> tuple[ToolCall, ...]:
    """OpenAI's tool calls, as dictionaries or its SDK's objects; or each one's name and arguments, as in LangChain."""
    if not isinstance(listed, list | tuple | None):
        raise PuppeteerError(f"{place} must be a list, not {type(listed).__name__}")
    calls: list[ToolCall] = []
    for index, call in enumerate(map(_plain, listed or ())):
        function = call.get("function", call) if isinstance(call, dict) else None
        if not isinstance(function, dict) or not isinstance(function.get("name"), str):
            raise PuppeteerError(
                f'{place}[{index}] needs a name, as in {{"function": {{"name": ..., "arguments": ...}}}}'
            )
        given = function.get("arguments", function.get("args")) or "{}"
        arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False, default=str)
        named: FunctionCall = {"name": function["name"], "arguments": arguments}
        calls.append({"id": str(call.get("id") or f"call_{index}"), "type": "function", "function": named})
    return tuple(calls)


def _plain(value: Any) -> Any:
    return value.model_dump(exclude_none=True) if hasattr(value, "model_dump") else value


def _messages(given: Any) -> list[Message]:
    if not isinstance(given, list | tuple) or not given:
        raise PuppeteerError('messages must be a list such as [{"role": "user", "content": "..."}]')
    if len(given) > MAX_MESSAGES:
        raise PuppeteerError(
            f"there are {len(given):,} messages, and the limit is {MAX_MESSAGES:,}; leave out old turns"
        )
    return [_message(_plain(message), f"messages[{index}]") for index, message in enumerate(given)]


def _message(given: Any, place: str) -> Message:
    if not isinstance(given, dict) or not (role := _ROLES.get(str(given.get("role")))):
        raise PuppeteerError(f"{place} needs a role, which is one of {', '.join(_ROLES)}")
    content = given.get("content")
    message: Message = {"role": role, "content": content if isinstance(content, str) else _content(content, place)}
    if given.get("name"):
        message["name"] = str(given["name"])
    if given.get("tool_calls"):
        message["tool_calls"] = list(read_tool_calls(given["tool_calls"], f"{place}.tool_calls"))
    if role == "tool":
        if not given.get("tool_call_id"):
            raise PuppeteerError(f"{place} is a tool's result, so it needs the tool_call_id that it answers")
        message["tool_call_id"] = str(given["tool_call_id"])
    return message


def _content(parts: Any, place: str) -> str | list[dict[str, Any]]:
    """Parts that are bare text become one text, which every server takes."""
    if not isinstance(parts, list | None):
        raise PuppeteerError(f"{place}.content must be text or a list of parts, not {type(parts).__name__}")
    for part in parts or ():
        kind = str(part.get("type")) if isinstance(part, dict) else None
        if kind not in _PARTS or not isinstance(part.get(kind), str if kind == "text" else str | dict):
            raise PuppeteerError(
                f'each part of {place}.content must be {", ".join(_PARTS)}, as in {{"type": "text", "text": "..."}}'
            )
    if parts and any(part.keys() != {"type", "text"} for part in parts):
        return parts
    return "\n".join(part["text"] for part in parts or ())


def _settings(tools: Any, response_format: Any, tool_choice: Any) -> dict[str, str]:
    """The JSON text of each one that asks for anything."""
    if not isinstance(tools, list | tuple | None):
        raise PuppeteerError(f"tools must be a list, not {type(tools).__name__}")
    if tools and len(tools) > MAX_TOOLS:
        raise PuppeteerError(f"there are {len(tools):,} tools, and the limit is {MAX_TOOLS}; offer fewer")
    fields, names = {}, [_function_name(tool) for tool in tools or ()]
    if None in names:
        raise PuppeteerError(f'tools[{names.index(None)}] must be {{"type": "function", "function": {{"name": ...}}}}')
    if tools:
        texts = [schema_text(tool, f"tools[{index}]") for index, tool in enumerate(tools)]
        fields["tools"] = "[" + ",\n".join(texts) + "]"
    allowed = (None, "auto", "none", "required" if tools else None)
    if tool_choice not in allowed and _function_name(tool_choice) not in names:
        raise PuppeteerError("tool_choice must be auto, none, required or one of the functions in tools")
    if tools and tool_choice not in (None, "auto"):
        fields["tool_choice"] = schema_text(tool_choice, "tool_choice")
    if response_format not in (None, {"type": "text"}):
        kind = response_format.get("type") if isinstance(response_format, dict) else None
        if kind != "json_object" and not (kind == "json_schema" and isinstance(response_format.get(kind), dict)):
            raise PuppeteerError(
                'response_format must be {"type": "json_object"} or {"type": "json_schema", "json_schema": {...}}'
            )
        fields["response_format"] = schema_text(response_format, "response_format")
    return fields


def _function_name(tool: Any) -> str | None:
    function = tool.get("function") if isinstance(tool, dict) else None
    return function["name"] if isinstance(function, dict) and isinstance(function.get("name"), str) else None


def _shown(message: Message) -> str:
    return f"[{message['role']}]\n{written(text_of(message), message.get('tool_calls', ()))}"


def _named(part: Mapping[str, Any]) -> str:
    return f"[{part['type']} {hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:12]}]"
