"""What a provider's error means: try again, give up on this prompt, or stop the run.

Providers give the same status different meanings, so the error's words are read too.
"""

import re
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

from puppeteer.models.failures import Rejected, Transient, Unsupported
from puppeteer.router.errors import PuppeteerError

_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|max.model.len|(prompt|input) is too long|tokens \+ .?max_new_tokens", re.I
)
_FLAGGED = re.compile(r"was flagged|requires moderation|usage guidelines|safety_check|content.(policy|filter)", re.I)
_NO_CREDIT = re.compile(
    r"insufficient_quota|credit balance is too low|(all available|any) credits|(budget|key) limit exceeded"
    r"|specified.{0,20} usage limits",
    re.I,
)
_UNKNOWN_MODEL = re.compile(
    r"model_not_found|(invalid|unknown|not a valid) model|model.{0,200}(not found|not exist)|pinned to", re.I
)
_BAD_SETTING = re.compile(r"unsupported|not supported|unrecognized|unknown (field|param|name)", re.I)
_NO_SCHEMAS = re.compile(r"response_format|json_schema", re.I)
_BAD_KEY = re.compile(r"api[ _]key", re.I)


def field_of(body: Any, *path: str) -> Any:
    """A value in nested JSON objects, or None if they have another shape."""
    for name in path:
        body = body.get(name) if isinstance(body, dict) else None
    return body


def classify(status: int, error: Any, said: str, wait: float | None, place: str) -> Exception:
    """`error` is the response's error object, and `said` is its message, fit to print."""
    signs = f"{field_of(error, 'code')} {field_of(error, 'type')} {said}"
    # OpenRouter's 402 comes with a wait when the credit is only held by calls in flight.
    if (status == 402 and wait is None) or _NO_CREDIT.search(signs):
        return PuppeteerError(f"{place} says that the account is out of credit ({said}); add some and run again")
    if status in (200, 400, 403) and (_FLAGGED.search(signs) or field_of(error, "metadata", "flagged_input")):
        return Rejected(f"{place}: the provider's moderation refused a prompt ({said})")
    if status == 413 or (status not in (402, 429) and _OVERFLOW.search(signs)):
        return Rejected(
            f"{place}: the prompt and max_tokens do not fit the model's context ({said}); "
            "shorten the prompt, lower max_tokens or last_k, or serve a longer context"
        )
    if status in (401, 403) or (status == 400 and _BAD_KEY.search(signs)):
        return PuppeteerError(f"{place} refused the key ({said}); check api_key_env and the variable that it names")
    if status in (200, 402, 408, 409, 425, 429) or status >= 500:
        # A gateway that garbles a reply, or tires of waiting for one, has usually let the model write it.
        return Transient(said, wait=wait, maybe_billed=status in (200, 504, 524))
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
        return Unsupported(f"{place} refused a schema ({said}); set `constrained: false`, and replies are repaired")
    if status == 422 or _BAD_SETTING.search(signs):
        return Unsupported(f"{place} refused a setting ({said}); change it where the agent is defined")
    return Rejected(f"{place} refused a prompt ({said})")


def wait_asked(headers: Mapping[str, str], error: Any) -> float | None:
    """In seconds, from Retry-After or from the `retryDelay` among the details of Google's errors."""
    details = field_of(error, "details")
    delays = [field_of(detail, "retryDelay") for detail in details] if isinstance(details, list) else []
    value = headers.get("retry-after") or str(next(filter(None, delays), "")).removesuffix("s")
    try:
        seconds = (
            float(value) if re.fullmatch(r"[\d.]+", value) else parsedate_to_datetime(value).timestamp() - time.time()
        )
    except ValueError:
        return None
    return max(0.0, seconds)
