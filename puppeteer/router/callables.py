"""Whole episodes over the user's own functions."""

import asyncio
import inspect
import logging
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

from .episode import Call, Episode, Step
from .errors import PuppeteerError
from .running import run_episode

log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True)
class Result:
    """What an agent's function returns where the reply's text is not all: the arguments of `observe`."""

    text: str | None
    cost: float | None = None
    answer: str | None = None
    tool_calls: Sequence[Any] | None = None
    output_tokens: int | None = None
    verdict: float | None = None


# Plain or async. It is given a Call, and returns the reply's text or a Result.
AgentFunction = Callable[[Call], Any]


def check_agents(wanted: Iterable[str], given: Mapping[str, Any], unavailable: Iterable[str] = ()) -> None:
    wanted = list(wanted)
    if missing := [name for name in wanted if name not in given and name not in unavailable]:
        raise PuppeteerError(
            f"the router calls {', '.join(missing)}, but you gave only {', '.join(given) or 'none'}; "
            "add them, or start with unavailable=[...]"
        )
    if unknown := [name for name in given if name not in wanted]:
        raise PuppeteerError(f"the router never calls {', '.join(unknown)}; its agents are {', '.join(wanted)}")


def is_async(function: AgentFunction) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)


def as_step(episode: Episode, call: Call, result: Any, seconds: float) -> Step:
    given = result if isinstance(result, Result) else Result(result)
    fields = dict(vars(given))
    return episode.step_of(call, fields.pop("text"), **fields, seconds=seconds)


async def finish(episode: Episode, agents: Mapping[str, AgentFunction]) -> None:
    """An agent that raises is done without. If no agent replied at all, the last error is raised."""
    errors: list[Exception] = []

    async def perform(call: Call) -> Step | None:
        function, started = agents[call.agent], time.monotonic()
        try:
            result = function(call) if is_async(function) else await asyncio.to_thread(function, call)
            result = await result if inspect.isawaitable(result) else result
        except Exception as error:
            log.warning("Going on without %s: %s", call.agent, type(error).__name__)  # its message may hold a key
            errors.append(error)
            return None
        return as_step(episode, call, result, time.monotonic() - started)

    await run_episode(episode, perform)
    if errors and not episode.uncut_steps:
        raise errors[-1]


def wait_for(work: Coroutine[Any, Any, T]) -> T:
    """`asyncio.run`, also in a thread whose loop is running, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, work).result()
    return asyncio.run(work)
