"""Cut-offs in use: which of them to allow, and finding out from the replies whether a server honours it."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from hashlib import sha256
from pathlib import Path

from puppeteer.models.tokens import DEFAULT_MAX_TOKENS
from puppeteer.models.types import Reply, Request
from puppeteer.pool.agents import Agent
from puppeteer.pool.environment import Environment
from puppeteer.recording.caller import Budget, CallMaker, drive
from puppeteer.recording.capped import cut_off
from puppeteer.recording.logged_steps import output_price
from puppeteer.router import Call, Router, Step

log = logging.getLogger(__name__)

NOTES = "ignored_cut_offs.txt"
_OVERSHOOT = 8  # tokens that a server which decodes several at a time may write past a cap

# The models that were seen to ignore a cap. `live.run` connects anew for each question, so this lasts for the process.
_ignoring: set[str] = set()


class CutOffs:
    """Which of a router's cut-offs an environment's models honour, as far as is known.

    With `notes`, a folder, what is found out is kept there for later processes too.
    """

    def __init__(self, router: Router, env: Environment, notes: Path | None = None) -> None:
        self._env, self._notes = env, notes and notes / NOTES
        self._caps: dict[str, list[int]] = {}  # by agent
        for agent, cap in router.workflow.pool.cut_offs if router.workflow.kind == "pool" else ():
            self._caps.setdefault(router.agents[agent], []).append(cap)
        self._models = {name: self._identity(name) for name in self._caps}
        self._noted = self._notes.read_text("utf-8").split() if self._notes and self._notes.is_file() else []

    def agents(self, max_tokens: int | None = None, wanted: bool | Iterable[str] | None = None) -> list[str] | bool:
        """The `cut_offs` to start an episode with, of those `wanted`: True for all that the router has.

        `max_tokens` is a client's own cap on each reply.
        """
        named = self._caps if wanted in (True, None) else {wanted} if isinstance(wanted, str) else set(wanted or ())  # type: ignore[arg-type]
        honoured = [name for name in self._caps if name in named and self._honours(name, max_tokens)]
        return bool(honoured) and (len(honoured) == len(self._caps) or honoured)

    async def perform(self, agent: Agent, call: Call, caller: CallMaker, budget: Budget | None) -> Step:
        """An agent's step, under the call's cut-off if it has one."""
        if agent.name not in self._caps or agent.spec.all_tools:
            return await drive(agent.reply_to(call), caller, budget)
        watched = _Watched(caller, self._caps[agent.name])
        step = await drive(agent.reply_to(call), watched, budget)
        if not (call.max_tokens and watched.replies):
            return step
        self._judge(agent, call.max_tokens, watched.replies[0])
        return cut_off(step) if step.cut_off else step

    def _honours(self, agent: str, max_tokens: int | None) -> bool:
        spec = self._env.spec.agents[agent]
        model = self._env.spec.models.get(spec.model or "")
        # A function is never told of a cap, and a step with a tool is more than one call.
        if not (model and model.price and output_price(model.price)) or model.kind == "callable" or spec.all_tools:
            return False
        own = spec.max_tokens or DEFAULT_MAX_TOKENS
        known = self._models[agent] in _ignoring or self._models[agent] in self._noted
        return not known and max(self._caps[agent]) < min(own, max_tokens or own)

    def _identity(self, agent: str) -> str:
        """It changes with whatever could mend the fault: the address, the version, the name of the cap's field."""
        spec = self._env.spec.agents[agent]
        model = self._env.spec.models.get(spec.model or "")
        settings = model.model_dump_json(exclude={"price"}) if model else ""
        return sha256(f"{settings}{spec.extra}".encode()).hexdigest()[:16]

    def _judge(self, agent: Agent, cap: int, reply: Reply) -> None:
        """A server that leaves thoughts out of the cap shows itself as one that ignores it does: they are billed."""
        model = self._models[agent.name]
        if model in _ignoring or not (reply.estimated or reply.completion_tokens > cap + _OVERSHOOT):
            return
        _ignoring.add(model)
        seen = "did not count its tokens" if reply.estimated else f"billed {reply.completion_tokens}"
        again = f"; to try them again, delete {self._notes}" if self._notes else ""
        log.warning("%s was capped at %d tokens and %s, so it gets no more cut-offs%s", agent.name, cap, seen, again)
        if self._notes:
            with suppress(OSError), self._notes.open("a", encoding="utf-8") as file:  # the answer matters more
                file.write(model + "\n")


@dataclass(frozen=True)
class _Watched:
    """A `CallMaker` that keeps the replies, and names the agent's other caps, under which a reply may be stored."""

    caller: CallMaker
    caps: list[int]
    replies: list[Reply] = field(default_factory=list)

    async def call(self, backend: str, request: Request, budget: Budget | None = None) -> Reply:
        request = replace(request, other_caps=(*request.other_caps, *self.caps))
        self.replies.append(await self.caller.call(backend, request, budget))
        return self.replies[-1]
