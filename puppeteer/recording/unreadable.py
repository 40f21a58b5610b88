"""Stopping a recording whose replies hold no answers, before the rest of it is paid for."""

from collections import Counter, defaultdict
from collections.abc import Generator, Iterable
from dataclasses import dataclass
from math import sqrt
from typing import Any, TypeVar

from puppeteer.graders.calls import MARKER
from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import Agent
from puppeteer.recording.caller import Budget, Caller, drive
from puppeteer.router import Step
from puppeteer.router.answers.passages import without_thoughts
from puppeteer.router.errors import PuppeteerError

T = TypeVar("T")

NEARLY_ALL = 0.9  # of one agent's steps. A weak agent that is often without an answer can still be worth its price
FEWEST_TO_STOP = 20  # steps
FEWEST_TO_REPORT = 6  # once the run is over

# What is wrong with a step, and the fix.
_THOUGHTS = "hold only reasoning, or nothing; raise max_tokens, which covers a model's thoughts too"
_CUT_OFF = "are cut off; raise max_tokens"
_DECLINED = "were declined or ended for an unknown reason; look at the prompt and the provider's filters"
_UNREAD = "hold no answer that can be read; check tasks.grader, and that the prompt asks for that kind of answer"
_NO_VERDICT = "hold no verdict that can be read; have the prompt ask for a last line such as Verdict: correct"


class Unreadable(PuppeteerError):
    """Most replies hold no answer, so a router could learn little from more of them."""


class ReplyWatch:
    """Stands in for the caller, and counts the steps without an answer. Stored steps count like new ones."""

    def __init__(self, caller: Caller, agents: Iterable[Agent], extracts: bool, logs: bool = False) -> None:
        """`extracts` says whether a step comes with its answer. A pipeline's steps do not."""
        self._judge = "outcomes.judge" if logs else "tasks.judge"
        self._caller, self._agents, self._extracts = caller, {agent.name: agent for agent in agents}, extracts
        self._faults: dict[str, Counter[str | None]] = defaultdict(Counter)  # by who replied; None counts sound steps
        self._stopped: str | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._caller, name)

    async def run(self, calls: Generator[tuple[str, Request], Reply, T], budget: Budget | None = None) -> T:
        if self._stopped:
            raise Unreadable(self._stopped)
        result = await drive(calls, last := _LastReply(self._caller), budget)
        if last.reply:
            self._count(result, last.reply)
            self._stopped = self._stopped or self.finding(final=False)
        return result

    def _count(self, result: object, reply: Reply) -> None:
        if not isinstance(result, Step):
            self._faults[self._judge][(_fault_in(reply) or _UNREAD) if result is None else None] += 1
            return
        agent, fault = self._agents[result.agent], _fault_in(reply)
        if agent.checks and not agent.tests:  # tests that fail to run give no verdict, which is no fault of the reply
            fault = (fault or _NO_VERDICT) if result.verdict is None else None
        elif self._extracts and not agent.answers:
            fault = fault if fault == _THOUGHTS else None  # part of a plan is still of use
        elif self._extracts and result.answer is None and not agent.tool:  # a program that fails is a wrong answer
            fault = fault or _UNREAD
        self._faults[f"agents.{agent.name}"][fault] += 1

    def finding(self, final: bool = True) -> str | None:
        """Why the recording is of little use, if it is. Before the end, a majority must be beyond chance."""
        fewest = FEWEST_TO_REPORT if final else FEWEST_TO_STOP
        failed = {who: steps.total() - steps[None] for who, steps in self._faults.items()}
        total = sum(steps.total() for steps in self._faults.values())
        if total >= fewest and sum(failed.values()) > total / 2 + (0 if final else 1.5 * sqrt(total)):
            return self._account(who for who, count in failed.items() if count > self._faults[who][None])
        enough = {who: steps.total() for who, steps in self._faults.items() if steps.total() >= fewest}
        useless = [who for who, count in enough.items() if failed[who] >= NEARLY_ALL * count]
        return self._account(useless) if useless else None

    def _account(self, blamed: Iterable[str]) -> str:
        lines = ["too many replies have no answer:"]
        for who in blamed:
            steps = self._faults[who]
            lines += [f"  {who}: {n:,} of {steps.total():,} {fault}" for fault, n in steps.most_common() if fault]
        return "\n".join([*lines, "They are stored. `record` goes on regardless with allow_unreadable=true"])


def _fault_in(reply: Reply) -> str | None:
    if reply.finish == "error":
        return _DECLINED
    if not without_thoughts(reply.text).strip() and not reply.tool_calls:
        return _THOUGHTS
    return _CUT_OFF if reply.finish == "length" else None


@dataclass
class _LastReply:
    """Passes one step's calls on, and keeps the last reply that a model gave."""

    caller: Caller
    reply: Reply | None = None

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply:
        reply = await self.caller.call(backend, request, budget)
        if backend != MARKER and not backend.startswith("tool:"):
            self.reply = reply
        return reply
