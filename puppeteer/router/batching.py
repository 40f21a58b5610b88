"""Reading many episodes' replies at once. With a batch of one, nearly all of a decision's time is numpy's overhead.

A batch's sums may differ in their last bits from a lone episode's, so whatever must repeat exactly does without this.
"""

import asyncio

from .episode import Call, Episode, Step
from .running import read_ahead
from .workflows.pool.episode import Move, PoolEpisode, work_out


class Batcher:
    """For the episodes of one router. A batch is what arrives in one turn of the event loop, so none waits long."""

    def __init__(self) -> None:
        self._moves: list[Move] = []
        self._waiters: list[asyncio.Future[None]] = []

    async def read_ahead(self, episode: Episode, call: Call | None = None, step: Step | None = None) -> None:
        await read_ahead(episode, call, step)
        if not isinstance(episode, PoolEpisode) or (call and not step):
            return
        loop = asyncio.get_running_loop()
        if not self._moves:
            loop.call_soon(self._flush)
        self._moves.append(episode.move(call, step))
        self._waiters.append(waiter := loop.create_future())
        await waiter

    def _flush(self) -> None:
        moves, waiters, self._moves, self._waiters = self._moves, self._waiters, [], []
        try:
            work_out(moves)
        finally:  # after an error each episode does its own work, so only the one at fault fails
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)
