"""Model-written Python, run in the Monty sandbox: no network, no files, and limits on time, memory and output."""

import asyncio
import re
import sys
from contextlib import AsyncExitStack

from pydantic_monty import AsyncMonty, CollectString, MontyCrashedError, MontyError

from puppeteer.models.failures import Transient
from puppeteer.models.types import Reply, Request
from puppeteer.tools.spec import PythonSpec


def program_in(reply: str) -> str:
    """The last fenced block, or else the whole reply."""
    pieces = reply.split("```")
    if len(pieces) == 1:
        return reply.strip()
    return re.sub(r"\A(?:python3?|py)\s", "", pieces[1::2][-1]).strip()


class PythonTool:
    """Replies with what a program prints, then the value of its last expression.

    Limits other than the defaults come in the request's `sampling`, since they decide its result.
    """

    def __init__(self) -> None:
        self._stack = AsyncExitStack()
        self._workers: dict[float, AsyncMonty] = {}  # by time limit
        self._starting = asyncio.Lock()

    async def complete(self, request: Request) -> Reply:
        spec = PythonSpec.model_validate(request.sampling)
        workers = await self._workers_for(spec.seconds)
        printed = CollectString(spec.max_characters)
        try:
            async with workers.checkout(
                limits={
                    "max_feed_duration_secs": spec.seconds,
                    "max_memory": spec.megabytes * 2**20,
                    "max_total_sleep_secs": 0,
                }
            ) as session:
                value = await session.feed_run(request.messages[-1]["content"], print_callback=printed)
            text = printed.output + ("" if value is None else str(value))
        except (MontyError, ValueError, RecursionError) as error:  # the last two: a value too big to print
            if isinstance(error, MontyCrashedError) and not error.timed_out:
                # Ctrl-C reaches the workers too, and that says nothing about the program.
                raise Transient(f"the sandbox was stopped ({error})") from error
            return Reply(str(error)[: spec.max_characters], finish="error")
        return Reply(text[: spec.max_characters], finish="length" if len(text) > spec.max_characters else "stop")

    async def _workers_for(self, seconds: float) -> AsyncMonty:
        async with self._starting:
            if seconds not in self._workers:
                # On the CPU's clock, which only Linux offers, a busy machine does not turn results into timeouts.
                workers = AsyncMonty(
                    request_timeout=10 * seconds + 10, execution_clock="cpu" if sys.platform == "linux" else "wall"
                )
                self._workers[seconds] = await self._stack.enter_async_context(workers)
        return self._workers[seconds]

    async def aclose(self) -> None:
        await self._stack.aclose()
        if self._workers:
            await asyncio.sleep(0.05)  # Monty's threads abort the process if Python exits while they are winding up
