"""Reading a chat-completions response: either a reply with its bill, or a classified failure."""

import json
import math
import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from puppeteer.models.failures import Rejected, Transient
from puppeteer.models.keys import quotable
from puppeteer.models.tokens import likely_prompt_tokens, likely_tokens, most_completion_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError

_OVERFLOW = re.compile(r"context[ _](length|size|window)|max.model.len|(prompt|input) is too long", re.I)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|not a valid) model|model.{0,200}(not found|not exist)|pinned to", re.I
)
_BAD_SETTING = re.compile(r"unsupported|not supported|unrecognized|unknown (field|param|name)", re.I)
_NO_SCHEMAS = re.compile(r"response_format|json_schema", re.I)
_BAD_KEY = re.compile(r"api[ _]key", re.I)


def read_response(
    request: Request, status: int, headers: Mapping[str, str], content: bytes, place: str, key: str | None
) -> Reply:
    """`place` names the model and its server for messages, from which `key` is kept."""
    try:
        body = json.loads(content)
    except (ValueError, RecursionError):
        body = None
    if status == 200 and not _field(body, "error") and (reply := _reply(request, body)):
        return reply
    error = _field(body, "error") or body
    words = _field(error, "message") or _field(error, "detail") or error or content.decode(errors="replace")
    said = f"HTTP {status}: {quotable(str(words), key) or 'an empty body'}"
    raise _failure(status, said, f"{_field(error, 'code')} {_field(error, 'type')} {said}", headers, place)


def _failure(status: int, said: str, signs: str, headers: Mapping[str, str], place: str) -> Exception:
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(signs)):
        return PuppeteerError(f"{place} refused the key ({said}); check api_key_env and the variable that it names")
    if status == 402 or "insufficient_quota" in signs:
        return PuppeteerError(f"{place} says that the account is out of credit ({said}); add some and run again")
    if status == 413 or (status != 429 and _OVERFLOW.search(signs)):
        return Rejected(
            f"{place}: the prompt and max_tokens do not fit the model's context ({said}); "
            "shorten the prompt, lower max_tokens or last_k, or serve a longer context"
        )
    if status in (200, 408, 409, 425, 429) or status >= 500:
        # A gateway that garbles a reply, or tires of waiting for one, has usually let the model write it.
        return Transient(said, wait=_retry_after(headers), maybe_billed=status in (200, 504, 524))
    if status in (404, 405) or _UNKNOWN_MODEL.search(signs):
        return PuppeteerError(
            f"{place} does not know the model or the path ({said}); check `name`, and that base_url ends as the "
            "server's documentation says, usually in /v1"
        )
    if status < 400:
        return PuppeteerError(f"{place} gave {said}. Redirects are not followed; put the final address in base_url")
    if "max_completion_tokens" in said and _BAD_SETTING.search(signs):
        return PuppeteerError(f"{place} refused max_tokens ({said}); set `max_tokens_as: max_completion_tokens`")
    if _NO_SCHEMAS.search(said):
        return PuppeteerError(f"{place} refused a schema ({said}); set `constrained: false`, and replies are repaired")
    if status == 422 or _BAD_SETTING.search(signs):
        return PuppeteerError(f"{place} refused a setting ({said}); change it where the agent is defined")
    return Rejected(f"{place} refused a prompt ({said})")


def _retry_after(headers: Mapping[str, str]) -> float | None:
    value = headers.get("retry-after", "")
    try:
        seconds = (
            float(value) if re.fullmatch(r"[\d.]+", value) else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return None
    return max(0.0, seconds)


def _field(body: Any, *path: str) -> Any:
    for name in path:
        body = body.get(name) if isinstance(body, dict) else None
    return body


def _count(usage: Any, *path: str) -> int:
    value = _field(usage, *path)
    return math.ceil(value) if isinstance(value, int | float) and 0 < value < 2**40 else 0


def _reply(request: Request, body: Any) -> Reply | None:
    choices = _field(body, "choices")
    choice = choices[0] if isinstance(choices, list) and choices else None
    message, reason = _field(choice, "message"), _field(choice, "finish_reason")
    if not isinstance(message, dict) or not message or reason in ("error", "abort") or _field(choice, "error"):
        return None
    text = message.get("content") or ""
    if isinstance(text, list):
        text = "".join(str(part.get("text") or "") for part in text if _field(part, "type") == "text")
    if not isinstance(text, str):
        return None
    thought = str(message.get("reasoning") or message.get("reasoning_content") or "")

    usage = body.get("usage")
    prompt, completion = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
    if prompt:  # some providers bill reasoning but leave it out of completion_tokens; their total has it
        completion = max(completion, _count(usage, "total_tokens") - prompt)
    estimated = not prompt or not completion
    prompt = prompt or likely_prompt_tokens(request)
    most = most_completion_tokens(request)
    completion = completion or (most if reason == "length" else min(most, likely_tokens(thought + text)))
    cached = _count(usage, "prompt_tokens_details", "cached_tokens") or _count(usage, "prompt_cache_hit_tokens")
    reasoning = _count(usage, "completion_tokens_details", "reasoning_tokens")
    declined = reason == "content_filter" or message.get("refusal")
    return Reply(
        text,
        prompt,
        completion,
        min(cached, prompt),
        min(reasoning, completion),
        "length" if reason == "length" else "error" if declined else "stop",
        estimated,
    )
