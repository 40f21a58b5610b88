"""Model-written Python, run in the Monty sandbox: no network, no files, and limits on time, memory and output."""

import asyncio
import re
from contextlib import AsyncExitStack

from pydantic_monty import AsyncMonty, CollectString, MontyError

from puppeteer.models.types import Reply, Request

MAX_SECONDS = 2.0
MAX_MEMORY = 64 * 2**20
MAX_OUTPUT = 10_000


def program_in(reply: str) -> str:
    """The last fenced block, or else the whole reply."""
    pieces = reply.split("```")
    if len(pieces) == 1:
        return reply.strip()
    return re.sub(r"\A(?:python3?|py)\s", "", pieces[1::2][-1]).strip()


class PythonTool:
    """Replies with what a program prints, then the value of its last expression."""

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._workers: AsyncMonty | None = None
        self._starting = asyncio.Lock()

    async def complete(self, request: Request) -> Reply:
        async with self._starting:
            if self._workers is None:
                self._workers = await self._stack.enter_async_context(AsyncMonty(request_timeout=5 * MAX_SECONDS))
        printed = CollectString(MAX_OUTPUT)
        try:
            async with self._workers.checkout(
                limits={"max_feed_duration_secs": MAX_SECONDS, "max_memory": MAX_MEMORY, "max_total_sleep_secs": 0}
            ) as session:
                value = await session.feed_run(request.messages[-1]["content"], print_callback=printed)
            text = printed.output + ("" if value is None else str(value))
        except (MontyError, ValueError) as error:  # ValueError: an integer too long to print
            return Reply(str(error)[:MAX_OUTPUT], finish="error")
        return Reply(text[:MAX_OUTPUT], finish="length" if len(text) > MAX_OUTPUT else "stop")

    async def aclose(self) -> None:
        await self._stack.aclose()
