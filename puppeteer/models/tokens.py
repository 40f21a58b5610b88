"""Token counts without a tokenizer: a likely figure, and a ceiling to reserve money against."""

import json

from puppeteer.models.types import Request
from puppeteer.router.messages import Message

# What a request without max_tokens means. It is not in the key, so it is part of the recording format.
DEFAULT_MAX_TOKENS = 2048
_PER_MESSAGE = 8  # the chat template's markers
_PER_PROMPT = 128  # the system prompt that some templates add


def _size(text: str) -> int:
    return len(text.encode(errors="replace"))


def _written(message: Message) -> str:
    calls = json.dumps(message["tool_calls"], ensure_ascii=False) if "tool_calls" in message else ""
    return message["content"] + calls + message.get("tool_call_id", "")


def likely_tokens(text: str) -> int:
    """A token per four bytes, and never none: a reply without usage must not be free."""
    return max(1, -(-_size(text) // 4))


def likely_prompt_tokens(request: Request) -> int:
    return sum(likely_tokens(_written(message)) + _PER_MESSAGE // 2 for message in request.messages)


def most_prompt_tokens(request: Request) -> int:
    """No tokenizer makes more than a token of a byte. Settings count too, as a schema may join the prompt."""
    messages = sum(_size(_written(message)) + _PER_MESSAGE for message in request.messages)
    return _PER_PROMPT + messages + len(json.dumps(request.sampling))


def most_completion_tokens(request: Request) -> int:
    return int(request.sampling.get("max_tokens", DEFAULT_MAX_TOKENS))
