"""Sending a random share of the questions to every agent, once they have been answered.

The draw takes no notice of the question or of what the router did, so these tasks are a fair sample of the traffic.
"""

import asyncio
import logging
import random
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from puppeteer.export.journal import Journal, Made
from puppeteer.export.session import Session
from puppeteer.models.failures import Outage, SpendLimit
from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import Agent
from puppeteer.pool.spec import WorkflowSpec
from puppeteer.recording.branches import Branch, open_branches
from puppeteer.recording.caller import Budget
from puppeteer.recording.runner import together
from puppeteer.rollout.cut_offs import CutOffs
from puppeteer.router import Call, Question, Step

log = logging.getLogger(__name__)

AT_ONCE = 32  # questions, so that clients keep most of the caller's slots
MOST_WAITING = 1024


class LivePool(NamedTuple):
    agents: Sequence[Agent]  # all those of env.yaml, in its order
    workflow: WorkflowSpec
    cut_offs: CutOffs  # through which a reply that was served under a cut-off is found


class Explorer:
    def __init__(self, share: float, max_spend: float | None, journal: Journal) -> None:
        self.cap, self._share, self._journal = Budget(max_spend), share, journal
        self.outcomes: Counter[str] = Counter()  # of the questions that were drawn: explored or skipped
        self._tasks: set[asyncio.Task[None]] = set()
        self._turns, self._stopped = asyncio.Semaphore(AT_ONCE), False

    def offer(self, answer_id: str, question: Question, pool: LivePool, session: Session) -> None:
        """`session` has the client's sampling settings, so the calls that were served are found in the recording."""
        if random.random() >= self._share:
            return
        if self._stopped or len(self._tasks) >= MOST_WAITING:
            self.outcomes["skipped"] += 1
            return
        task = asyncio.create_task(self._explore(answer_id, question, pool, _Capped(session, self.cap)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def finish(self, seconds: float | None = None) -> None:
        """Wait for the questions in hand, and give up on those that take longer."""
        try:
            if self._tasks:
                await asyncio.wait(self._tasks, timeout=seconds)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _explore(self, answer_id: str, question: Question, pool: LivePool, maker: "_Capped") -> None:
        agents, workflow, cut_offs = pool
        known: dict[Branch, Step | None] = {}

        async def take(branch: Branch) -> Step | None:
            if question.needs & (agent := agents[branch.agent]).lacks:
                return None
            call = Call(agent.name, question, tuple(branch.steps_read(known)), branch.sample)
            try:
                return await cut_offs.perform(agent, call, maker, None)
            except Outage as outage:
                log.warning("Exploring without %s: %s", agent.name, outage)
                return None

        async with self._turns:
            try:
                while not self._stopped and (branches := open_branches([a.spec for a in agents], workflow, known)):
                    known |= zip(branches, await together(map(take, branches)), strict=True)
            except SpendLimit as limit:
                # Going on with the questions that still fit would leave a sample of the cheap ones.
                if not self._stopped:
                    log.warning("Exploring has stopped: %s", limit)
                self._stopped = True
        self.outcomes["skipped" if self._stopped else "explored"] += 1
        if not self._stopped:
            steps = {branch: step for branch, step in known.items() if step}
            places = {branch: place for place, branch in enumerate(steps)}
            made = [
                Made(step, agents[branch.agent], branch.sample, [places[read] for read in branch.read])
                for branch, step in steps.items()
            ]
            self._journal.add_explored(answer_id, question, made)


@dataclass(frozen=True)
class _Capped:
    """A `CallMaker` that charges the cap for new calls only, and never shortens one to make it fit."""

    session: Session
    cap: Budget

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply:
        caller, sent = self.session.caller, self.session.adapted(backend, request)
        terms = caller.terms[backend]
        if caller.stored(sent):
            return await self.session.call(backend, request)
        if not await self.cap.wait_for_room(most := terms.price.most(sent)):
            raise SpendLimit(f"the next call to {terms.label} does not fit under explore_spend={self.cap.limit:g}")
        self.cap.reserve(cost := most)
        try:
            reply = await self.session.call(backend, request)
            cost = max(terms.price.of(reply), most if reply.estimated and terms.paid else 0)
            return reply
        except (Outage, SpendLimit):
            cost = 0
            raise
        finally:
            self.cap.settle(most, cost)
