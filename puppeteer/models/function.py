"""The `callable` back end: a user's Python function, plain or async, as a model."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace
from functools import partial

from puppeteer.models.failures import Transient
from puppeteer.models.keys import quotable
from puppeteer.models.tokens import likely_prompt_tokens, likely_tokens
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError

# It is given the messages, and `tools` and `tool_choice` as keywords where a request has them. It returns the reply's
# text, or a Reply if it calls tools or knows its token counts.
Function = Callable[..., str | Reply | Awaitable[str | Reply]]


class FunctionModel:
    def __init__(self, label: str, function: Function, timeout: float) -> None:
        self.label, self.function, self.timeout = label, function, timeout
        # Threads start as needed, so the caller's limits decide how many run, not the machine's core count.
        self._threads = ThreadPoolExecutor(4096, thread_name_prefix="callable")

    async def complete(self, request: Request) -> Reply:
        messages, started = deepcopy(list(request.messages)), time.monotonic()
        offered = {
            name: deepcopy(value) for name, value in request.sampling.items() if name in ("tools", "tool_choice")
        }
        work = partial(self.function, messages, **offered)
        try:
            async with asyncio.timeout(self.timeout):
                result = await asyncio.get_running_loop().run_in_executor(self._threads, work)
                if inspect.isawaitable(result):
                    result = await result
        except PuppeteerError:
            raise
        except Exception as error:
            raise Transient(f"the function raised {quotable(repr(error))}", maybe_billed=True) from error
        if isinstance(result, str):
            result = Reply(result, likely_prompt_tokens(request), likely_tokens(result), estimated=True)
        if not isinstance(result, Reply):
            raise PuppeteerError(f"{self.label}: the function returned {type(result).__name__}; return str or Reply")
        return replace(result, seconds=time.monotonic() - started) if result.seconds is None else result

    async def aclose(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)
