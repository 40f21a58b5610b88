"""A conversation, in the shape of OpenAI's chat messages. A plain question is the case of one message.

Messages are plain dictionaries, so they are sent, stored and hashed as they are.
"""

from typing import Literal, NotRequired, TypedDict


class FunctionCall(TypedDict):
    name: str
    arguments: str  # JSON text as the model wrote it, which may not parse


class ToolCall(TypedDict):
    id: str
    type: Literal["function"]
    function: FunctionCall


class Message(TypedDict):
    role: str  # system, user, assistant or tool
    content: str  # empty where an assistant only calls tools
    tool_calls: NotRequired[list[ToolCall]]  # in an assistant's message
    tool_call_id: NotRequired[str]  # in a tool's message: the call that it answers


Conversation = tuple[Message, ...]
