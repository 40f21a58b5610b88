"""What a model is asked, what it returns, and the key under which that call is paid for once."""

import hashlib
import json
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple, Protocol

from puppeteer.router.messages import Conversation, ToolCall

# Complete, cut off, or a result with no answer in it: a model declined, or a tool ran and failed.
Finish = Literal["stop", "length", "error"]


class Delta(NamedTuple):
    """A piece of a reply that is being written: of its text, or of the arguments of one of its tool calls."""

    text: str
    call: int | None = None  # the tool call's place among the reply's
    id: str = ""  # these two come with a tool call's first piece
    name: str = ""


class Listener(Protocol):
    """Told of a reply as it is written, by back ends that can. The whole reply is returned all the same."""

    def add(self, delta: Delta) -> None: ...

    def fail(self) -> None:
        """The attempt has failed, so its pieces are no reply."""


@dataclass(frozen=True)
class Request:
    """One call. Its first four fields make its key; a model's address, timeout and price are not here."""

    model: str  # the model's own name, as its server knows it, or `tool:<name>`
    messages: Conversation
    sampling: dict[str, Any] = field(default_factory=dict)  # only the settings that were given, such as `tools`
    sample: int = 0
    # Settings of `sampling` in the form that servers are sent, which can change without orphaning stored calls.
    wire: dict[str, Any] = field(default_factory=dict, compare=False)
    # Other values of max_tokens, or None for none, under which a stored reply may answer this request.
    other_caps: tuple[int | None, ...] = field(default=(), compare=False)
    listener: Listener | None = field(default=None, compare=False)

    @cached_property
    def key(self) -> bytes:
        """Part of the recording format: any change to this orphans every stored call."""
        canonical = json.dumps([self.model, self.messages, self.sampling, self.sample], sort_keys=True)
        return hashlib.sha256(canonical.encode()).digest()[:16]


@dataclass(frozen=True)
class Reply:
    """A paid result. It holds tokens rather than money, so that prices can change later."""

    text: str
    prompt_tokens: int = 0  # includes cached_tokens and cache_write_tokens
    completion_tokens: int = 0  # includes reasoning_tokens
    cached_tokens: int = 0
    reasoning_tokens: int = 0
    finish: Finish = "stop"
    estimated: bool = False  # the server gave no token counts
    cache_write_tokens: int = 0  # prompt tokens that the server put into its cache
    tool_calls: tuple[ToolCall, ...] = ()
    seconds: float | None = field(default=None, compare=False)  # the latency of the attempt that gave it, if known

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


class Model(Protocol):
    """A back end. Many calls may be awaited at once."""

    async def complete(self, request: Request) -> Reply: ...

    async def aclose(self) -> None: ...
