"""An event loop for code that is not async, such as a training loop or a Gymnasium environment."""

import asyncio
from collections.abc import Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractAsyncContextManager, AsyncExitStack, suppress
from typing import Any, Self, TypeVar

T = TypeVar("T")


class EventLoop:
    """It runs only during `run`. Tasks that are left unfinished go on in the next."""

    def __init__(self) -> None:
        self._runner, self.stack = asyncio.Runner(loop_factory=asyncio.new_event_loop), AsyncExitStack()
        self._thread = ThreadPoolExecutor(1)  # for a caller whose own thread is running a loop, as a notebook's is
        self._closed = False

    def run(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            asyncio.get_running_loop()
        except RuntimeError:
            pass
        else:
            return self._thread.submit(self._runner.run, work).result()
        return self._runner.run(work)

    def enter(self, context: AbstractAsyncContextManager[T]) -> T:
        """The context stays open until the loop is closed."""
        return self.run(self.stack.enter_async_context(context))

    def close(self, interrupted: bool = False) -> None:
        async def unwind() -> None:
            if interrupted and (task := asyncio.current_task()):
                task.cancel()  # this is how the contexts learn that the user will not wait
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(0)
            await self.stack.aclose()

        if not self._closed:
            self._closed = True
            try:
                self.run(unwind())
            finally:
                self._thread.submit(self._runner.close).result()
                self._thread.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self.close(kind is KeyboardInterrupt)
