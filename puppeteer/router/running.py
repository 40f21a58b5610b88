"""The loop that makes an episode's calls, each as soon as the episode asks for it."""

import asyncio
from collections.abc import Awaitable, Callable

from .episode import Call, Episode, Step

Perform = Callable[[Call], Awaitable[Step | None]]
ReadAhead = Callable[[Episode, Call | None, Step | None], Awaitable[None]]


async def read_ahead(episode: Episode, call: Call | None = None, step: Step | None = None) -> None:
    await episode.read_ahead(step)


async def run_episode(episode: Episode, perform: Perform, ahead: ReadAhead = read_ahead) -> None:
    """Make an episode's calls until it is over. Where `perform` gives None, the episode goes on without that agent.

    The first error cancels the other calls, and is raised as it is.
    """

    async def follow(call: Call) -> None:
        step = await perform(call)
        await ahead(episode, call, step)
        if call not in episode.next_calls():
            return  # another call's result has made this one needless
        if step:
            episode.add(call, step)
        else:
            episode.fail(call)
        asked[:] = [other for other in asked if other != call]  # it may be asked for again

    asked: list[Call] = []
    tasks: set[asyncio.Task[None]] = set()
    await ahead(episode, None, None)
    try:
        while calls := episode.next_calls():
            new = [call for call in calls if call not in asked]
            asked[:] = calls
            if len(new) == 1 and not tasks:
                await follow(new[0])
                continue
            tasks |= {asyncio.create_task(follow(call)) for call in new}
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
            tasks -= done
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
