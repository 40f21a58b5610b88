"""Reading a chat-completions response: either a reply with its bill, or a classified failure."""

import json
import logging
import math
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from puppeteer.models.http_errors import classify, field_of, wait_asked
from puppeteer.models.keys import quotable
from puppeteer.models.tokens import likely_prompt_tokens, likely_tokens, most_completion_tokens
from puppeteer.models.types import Finish, Reply, Request
from puppeteer.router.messages import ToolCall

log = logging.getLogger(__name__)

# Providers' finish reasons, in lower case and without the detail that Gemini adds after a colon.
_COMPLETE = {"stop", "eos", "eos_token", "end_turn", "stop_sequence", "tool_calls", "tool_use", "function_call"}
_CUT_OFF = {"length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"}
_DECLINED = {"content_filter", "content_filtered", "refusal", "safety", "recitation", "blocklist", "prohibited_content"}
_INTERRUPTED = {"error", "abort", "aborted", "insufficient_system_resource"}


def read_response(
    request: Request,
    status: int,
    headers: Mapping[str, str],
    content: bytes,
    place: str,
    key: str | None,
    on_model: Callable[[str], None] = lambda name: None,
) -> Reply:
    """`place` names the model and its server for messages, from which `key` is kept.

    `on_model` is told the name of the model that the server says has replied.
    """
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        body = None
    if isinstance(body, list) and body:  # Gemini puts its error in a list
        body = body[0]
    if status == 200 and not field_of(body, "error") and (reply := _reply(request, body)):
        if isinstance(name := field_of(body, "model"), str) and name:
            on_model(name)
        return reply
    error = field_of(body, "error") or body
    words = str(field_of(error, "message") or field_of(error, "detail") or error or content.decode(errors="replace"))
    if status == 400 and (reply := _reply_in_error(request, error, words)):
        return reply
    said = f"HTTP {status}: {quotable(words, key) or 'an empty body'}"
    raise classify(status, error, said, wait_asked(headers, error), place)


def _reply_in_error(request: Request, error: Any, words: str) -> Reply | None:
    """Some providers run the model and then report what it wrote as a bad request. A retry would pay for it again."""
    if "could not finish the message" in words.lower():  # OpenAI's reasoning models, when they run out of tokens
        return _billed(request, None, "", "length")
    if field_of(error, "code") in ("json_validate_failed", "tool_use_failed"):  # Groq
        written = str(field_of(error, "failed_generation") or "")
        if written.startswith("max completion tokens reached"):
            return _billed(request, None, "", "length")
        return _billed(request, None, written, "error")
    return None


def _reply(request: Request, body: Any) -> Reply | None:
    """None if the response holds no result, so that the call is tried again."""
    choices, usage = field_of(body, "choices"), field_of(body, "usage")
    choice = choices[0] if isinstance(choices, list) and choices else None
    message = field_of(choice, "message")
    reason = str(field_of(choice, "finish_reason") or "").partition(":")[0].lower()
    text = field_of(message, "content") or ""
    if isinstance(text, list):
        text = "".join(str(part.get("text") or "") for part in text if field_of(part, "type") == "text")
    if reason in _INTERRUPTED or field_of(choice, "error") or not isinstance(text, str):
        return None
    thought = str(field_of(message, "reasoning") or field_of(message, "reasoning_content") or "")
    tool_calls = _tool_calls(field_of(message, "tool_calls"))
    if not reason and _count(usage, "completion_tokens") >= most_completion_tokens(request):
        reason = "length"  # some servers never give a reason
    finish = "error" if field_of(message, "refusal") else _finish(reason)
    worked = text or thought or tool_calls or _count(usage, "prompt_tokens") or _count(usage, "completion_tokens")
    if finish == "stop" and not (worked and isinstance(message, dict)):
        return None
    return _billed(request, usage, text, finish, thought, tool_calls)


def _finish(reason: str) -> Finish:
    if not reason or reason in _COMPLETE:
        return "stop"
    if reason in _CUT_OFF:
        return "length"
    if reason not in _DECLINED:
        _warn_once(quotable(reason))
    return "error"


@cache
def _warn_once(reason: str) -> None:
    log.warning('A reply ended with the unknown finish reason "%s"; such replies are kept, with no answer', reason)


def _tool_calls(listed: Any) -> tuple[ToolCall, ...]:
    calls: list[ToolCall] = []
    for index, call in enumerate(listed if isinstance(listed, list) else ()):
        if name := field_of(call, "function", "name"):
            given = field_of(call, "function", "arguments") or "{}"
            arguments = given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
            call_id = str(call.get("id") or f"call_{index}")
            calls.append({"id": call_id, "type": "function", "function": {"name": str(name), "arguments": arguments}})
    return tuple(calls)


def _count(usage: Any, *path: str) -> int:
    value = field_of(usage, *path)
    return math.ceil(value) if isinstance(value, int | float) and 0 < value < 2**40 else 0


def _prompt_counts(usage: Any) -> tuple[int, int, int]:
    """All of the prompt's tokens, those read from the cache, and those written to it."""
    prompt, details = _count(usage, "prompt_tokens"), field_of(usage, "prompt_tokens_details")
    read = (
        _count(details, "cached_tokens")
        or _count(usage, "prompt_cache_hit_tokens")
        or _count(usage, "cache_read_input_tokens")
    )
    written = _count(details, "cache_write_tokens") or _count(usage, "cache_creation_input_tokens")
    # Gateways to Anthropic may keep its habit of leaving these out of the prompt's count.
    if read > prompt:
        prompt += read
    if read + written > prompt:
        prompt += written
    return prompt, read, written


def _billed(
    request: Request, usage: Any, text: str, finish: Finish, thought: str = "", tool_calls: tuple[ToolCall, ...] = ()
) -> Reply:
    """Counts that the server did not give are estimated."""
    prompt, cache_read, cache_written = _prompt_counts(usage)
    completion = _count(usage, "completion_tokens")
    if prompt:  # some providers bill reasoning but leave it out of completion_tokens; their total has it
        completion = max(completion, _count(usage, "total_tokens") - prompt)
    written = thought + text + (json.dumps(tool_calls, ensure_ascii=False) if tool_calls else "")
    blocked = prompt and finish == "error" and not written  # so no output tokens is a true count
    estimated = not blocked and not (prompt and completion)
    if estimated and not completion:
        most = most_completion_tokens(request)
        completion = most if finish == "length" else min(most, likely_tokens(written))
    return Reply(
        text,
        prompt_tokens=prompt or likely_prompt_tokens(request),
        completion_tokens=completion,
        cached_tokens=cache_read,
        reasoning_tokens=min(_count(usage, "completion_tokens_details", "reasoning_tokens"), completion),
        finish=finish,
        estimated=estimated,
        cache_write_tokens=cache_written,
        tool_calls=tool_calls,
    )
