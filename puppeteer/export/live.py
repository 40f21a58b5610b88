"""Whole episodes over the agents of an env.yaml, with its prompts, tools, prices and limits."""

import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from puppeteer.export.journal import Journal
from puppeteer.export.session import Session, Usage, Watcher
from puppeteer.models.function import Function
from puppeteer.pool.agents import Agent
from puppeteer.pool.backends import Terms, backend_terms, open_backends
from puppeteer.pool.environment import Environment, load_environment
from puppeteer.recording.caller import Caller
from puppeteer.rollout.cut_offs import CutOffs
from puppeteer.rollout.live import agents_for, answer, router_for
from puppeteer.rollout.prices import Repriced, follow_prices
from puppeteer.router import Episode, Router
from puppeteer.router.batching import Batcher
from puppeteer.router.callables import wait_for
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Message

ATTEMPTS = 2  # where env.yaml does not say: someone is waiting, and another agent can take over


@dataclass(frozen=True)
class Answered:
    episode: Episode
    usage: Usage
    cut_off: set[str]  # the replies that ran out of tokens


class Service:
    """Made by `connect`. Many questions may be awaited at once."""

    def __init__(
        self,
        repriced: Repriced,
        agents: Mapping[str, Agent],
        caller: Caller,
        journal: Journal | None,
        watch: Watcher,
        cut_offs: CutOffs,
    ) -> None:
        self.repriced, self.router = repriced, repriced.router
        self.agents, self.caller, self.journal = agents, caller, journal
        self._watch, self._batcher, self.cut_offs = watch, Batcher(), cut_offs
        self.budget_is_max_spend = False  # as `rollout.live.answer` takes it

    async def ask(
        self, question: str, history: Sequence[Message] = (), max_tokens: int | None = None, **conditions: Any
    ) -> Answered:
        """`history` is the system prompt and the earlier turns; `conditions` are those of the router's `start`."""
        return await self.finish(self.start(question, max_tokens, **conditions), history, max_tokens)

    def start(self, question: str, max_tokens: int | None = None, **conditions: Any) -> Episode:
        """Cut-offs are on for the models that honour them, unless the `conditions` have `cut_offs=False`."""
        wanted = conditions.pop("cut_offs", None)
        return self.repriced.start(question, **conditions, cut_offs=self.cut_offs.agents(max_tokens, wanted))

    async def finish(
        self, episode: Episode, history: Sequence[Message] = (), max_tokens: int | None = None
    ) -> Answered:
        """Raises SpendLimit if a call does not fit under max_spend, and Outage only if no agent replied."""
        session, budget = Session(self.caller, self._watch, history, max_tokens), episode.conditions.budget
        left = None if budget is None else max(budget - episode.cost, 0)
        await answer(
            episode, self.agents, session, left, self._batcher.read_ahead, self.budget_is_max_spend, self.cut_offs
        )
        if self.journal:
            state = {"time": time.time(), "history": history, "answer": episode.answer, "cost": episode.cost}
            self.journal.add_episode(state | episode.state())
        return Answered(episode, session.usage, session.cut_off)


def load_router(name: Path, env: Environment | None) -> Router:
    """A folder, which then scores with numpy; or, with a pipeline's environment, one of its fixed policies."""
    return router_for(name, env, onnx=False) if env else Router.load(name, onnx=False)


@asynccontextmanager
async def connect(
    router: Router,
    env: Environment | str | Path,
    *,
    max_spend: float | None = None,
    record: str | Path | None = None,
    callables: Mapping[str, Function] | None = None,
    concurrency: int = 1024,
    watch: Watcher = lambda backend, reply: None,
) -> AsyncIterator[Service]:
    """Paid models need `max_spend`, a cap on all questions together. `callables` is for models of kind callable.

    Nothing is kept unless `record` names a folder; then a repeated call is not paid for again, and episodes are logged.
    """
    env = env if isinstance(env, Environment) else load_environment(env)
    agents, repriced = agents_for(router, env), follow_prices(router, env)
    terms = {name: _impatient(terms) for name, terms in backend_terms(env, grading=False).items()}
    if max_spend is None and (paid := [one.label for one in terms.values() if one.paid]):
        raise PuppeteerError(
            f"{', '.join(paid)} cost money; give max_spend, the most that all answers together may cost"
        )
    async with AsyncExitStack() as stack:
        backends = await stack.enter_async_context(open_backends(env, terms, callables or {}))
        journal = stack.enter_context(Journal(Path(record))) if record else None
        caller = Caller(journal, backends, terms, concurrency, max_spend, interactive=True)
        stack.push_async_callback(caller.aclose)
        yield Service(repriced, agents, caller, journal, watch, CutOffs(router, env))


def _impatient(terms: Terms) -> Terms:
    limits = terms.limits
    if "attempts" in limits.model_fields_set:
        return terms
    return replace(terms, limits=limits.model_copy(update={"attempts": min(limits.attempts, ATTEMPTS)}))


async def arun(
    router: Router,
    env: Environment | str | Path,
    question: str,
    *,
    max_spend: float | None = None,
    record: str | Path | None = None,
    callables: Mapping[str, Function] | None = None,
    **conditions: Any,
) -> Episode:
    """One question, for which a `budget` can stand in for `max_spend`. For many, keep one `connect` open."""
    cap = conditions.get("budget") if max_spend is None else max_spend
    async with connect(router, env, max_spend=cap, record=record, callables=callables) as service:
        service.budget_is_max_spend = max_spend is None
        return (await service.ask(question, **conditions)).episode


def run(router: Router, env: Environment | str | Path, question: str, **settings: Any) -> Episode:
    """`arun`, for code that is not async."""
    return wait_for(arun(router, env, question, **settings))
