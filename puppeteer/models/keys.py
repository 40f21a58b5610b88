"""API keys: read from the variable that env.yaml names, and kept out of every message."""

import os
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator

from puppeteer.router.errors import PuppeteerError


def _variable(name: str) -> str:
    # The value is left out of the message, since the usual mistake is to paste the key itself here.
    if not name.isidentifier() or (len(name) >= 24 and name != name.upper()):
        raise ValueError("give the name of an environment variable, such as MY_KEY, and never the key itself")
    return name


def _address(url: str) -> str:
    parts = urlsplit(url)
    if parts.username or parts.password or parts.query:
        raise ValueError("an address must hold no password or query; name the key's variable in api_key_env")
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0 or len(url.split()) > 1:
        raise ValueError("give a full address, such as http://127.0.0.1:8000/v1")
    return url.rstrip("/")


Variable = Annotated[str, AfterValidator(_variable)]
Address = Annotated[str, AfterValidator(_address)]


def is_local(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def key_variables(spec: object) -> list[str]:
    """The variables that a model's or a tool's settings name."""
    return [name for name in (getattr(spec, "api_key_env", None), *getattr(spec, "pass_env", ())) if name]


def read_key(variable: str, place: str) -> str:
    key = os.environ.get(variable, "").strip()
    if not key:
        raise PuppeteerError(
            f"{place} needs a key, but the variable {variable} is not set; "
            f"export it, or take {variable} out of env.yaml if the server needs no key"
        )
    if not (key.isascii() and key.isprintable()):
        raise PuppeteerError(f"{place}: the variable {variable} holds characters that no key has; set it again")
    return key


def quotable(text: str, *keys: str | None) -> str:
    """A server's words, fit to print: short, on one line, and without a key that the server may have echoed."""
    for key in filter(None, keys):
        text = text.replace(key, "[key]")
    return " ".join("".join(c if c.isprintable() else " " for c in text[:2000]).split())[:400]
