"""Token counts without a tokenizer: a likely figure, and a ceiling to reserve money against."""

import json
from collections.abc import Iterator
from typing import Any

from puppeteer.models.types import Request
from puppeteer.router.messages import Message, text_of
from puppeteer.router.prompt_costs import IMAGE_TOKENS

# What a request without max_tokens means. It is not in the key, so it is part of the recording format.
DEFAULT_MAX_TOKENS = 2048
_PER_MESSAGE = 8  # the chat template's markers
_PER_PROMPT = 128  # the system prompt that some templates add
_MOST_PER_IMAGE = 50_000  # gpt-4o-mini counts up to 48,169 tokens for one


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _written(message: Message) -> str:
    calls = json.dumps(message["tool_calls"], ensure_ascii=False) if "tool_calls" in message else ""
    return text_of(message) + calls + message.get("tool_call_id", "")


def _attached(request: Request) -> Iterator[dict[str, Any]]:
    """The images and files of a prompt."""
    parted = (message["content"] for message in request.messages if not isinstance(message["content"], str))
    return (part for parts in parted for part in parts if part["type"] != "text")


def likely_tokens(text: str) -> int:
    """A token per four bytes, and never none: a reply without usage must not be free."""
    return max(1, -(-_size(text) // 4))


def likely_prompt_tokens(request: Request) -> int:
    messages = sum(likely_tokens(_written(message)) + _PER_MESSAGE // 2 for message in request.messages)
    tools = likely_tokens(json.dumps(request.sampling["tools"])) if "tools" in request.sampling else 0
    return messages + tools + sum(IMAGE_TOKENS for _ in _attached(request))


def most_prompt_tokens(request: Request) -> int:
    """No tokenizer makes more than a token of a byte. Settings count too, as a schema may join the prompt."""
    messages = sum(_size(_written(message)) + _PER_MESSAGE for message in request.messages)
    attached = sum(_MOST_PER_IMAGE + len(json.dumps(part.get("file", ""))) for part in _attached(request))
    return _PER_PROMPT + messages + attached + len(json.dumps(request.sampling))


def most_completion_tokens(request: Request) -> int:
    return int(request.sampling.get("max_tokens", DEFAULT_MAX_TOKENS))
