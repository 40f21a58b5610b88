"""Whole episodes over the agents of an env.yaml, with its prompts, tools, prices and limits."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from puppeteer.export.exploring import Explorer, LivePool
from puppeteer.export.journal import Journal, Made
from puppeteer.export.session import Session, Usage, Watcher
from puppeteer.export.streaming import Relay, is_certain
from puppeteer.models.function import Function
from puppeteer.models.types import Delta, Finish
from puppeteer.pool.agents import Agent
from puppeteer.pool.backends import Terms, backend_terms, open_backends
from puppeteer.pool.environment import Environment, load_environment
from puppeteer.recording.branches import count_steps
from puppeteer.recording.caller import Caller
from puppeteer.rollout.cut_offs import CutOffs
from puppeteer.rollout.live import agents_for, answer, router_for
from puppeteer.rollout.prices import Repriced, follow_prices
from puppeteer.router import Call, Episode, Router, Step
from puppeteer.router.batching import Batcher
from puppeteer.router.callables import wait_for
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import Asked
from puppeteer.router.workflows.pool.cascade import Cascade

ATTEMPTS = 2  # where env.yaml does not say: someone is waiting, and another agent can take over


@dataclass(frozen=True)
class Answered:
    episode: Episode
    usage: Usage
    unfinished: Mapping[str, Finish]  # by their text, the replies that were cut off or declined
    shown: Step | None  # the chosen step; or else a solver's last reply that holds no answer, such as small talk
    id: str  # by which feedback is given
    version: str  # of the router


@dataclass
class _Shared:
    """What outlasts a change of router."""

    caller: Caller
    journal: Journal | None
    explorer: Explorer | None
    watch: Watcher
    callables: Mapping[str, Function]
    stack: AsyncExitStack  # closes the back ends
    specs: dict[str, Any] = field(default_factory=dict)  # of the open back ends, without their prices


class Service:
    """Made by `connect`. Many questions may be awaited at once."""

    def __init__(
        self, version: str, repriced: Repriced, env: Environment, agents: Mapping[str, Agent], shared: _Shared
    ) -> None:
        self.version, self.repriced, self.router = version, repriced, repriced.router
        self.env, self.agents, self._shared = env, agents, shared
        self.caller, self.journal, self.explorer = shared.caller, shared.journal, shared.explorer
        self.cut_offs = CutOffs(self.router, env)
        self._batchers: dict[int, Batcher] = {}  # by workflow
        self.budget_is_max_spend = False  # as `rollout.live.answer` takes it

    async def ask(self, question: Asked, sampling: Mapping[str, Any] | None = None, **conditions: Any) -> Answered:
        """`sampling` is as in `finish`, and `conditions` are as in `start`."""
        return await self.finish(self.start(question, (sampling or {}).get("max_tokens"), **conditions), sampling)

    def start(
        self, question: Asked, max_tokens: int | None = None, one_call: bool = False, **conditions: Any
    ) -> Episode:
        """The router's `start`. With `one_call`, the agent of the best value is called, and its reply is returned.

        Cut-offs are on for the models that honour them, unless the `conditions` have `cut_offs=False`.
        """
        cut_offs = self.cut_offs.agents(max_tokens, conditions.pop("cut_offs", None))
        if one_call:
            return self._one_call.start(question, **conditions)
        return self.repriced.start(question, **conditions, cut_offs=cut_offs)

    async def finish(
        self,
        episode: Episode,
        sampling: Mapping[str, Any] | None = None,
        on_delta: Callable[[Delta], None] | None = None,
        answer_id: str | None = None,
    ) -> Answered:
        """Raises SpendLimit if a call does not fit under max_spend, and Outage only if no agent replied.

        Args:
            sampling: Settings such as `temperature`, for every agent that answers. `max_tokens` can only lower theirs.
            on_delta: It is given the reply's pieces as they are written, if that reply is certain to be returned and
                its model streams. Otherwise it is never called.
        """
        session, budget = Session(self.caller, self._shared.watch, sampling or {}), episode.conditions.budget

        def session_for(call: Call) -> Session:
            if not (agent := self.agents[call.agent]).answers and episode.workflow.kind == "pool":
                return replace(session, sampling={})
            return replace(session, relay=Relay(on_delta)) if on_delta and is_certain(episode, call, agent) else session

        left = None if budget is None else max(budget - episode.cost, 0)
        batcher = self._batchers.setdefault(id(episode.workflow), Batcher())
        await answer(
            episode, self.agents, session_for, left, batcher.read_ahead, self.budget_is_max_spend, self.cut_offs
        )
        shown = episode.answered_by or self._unread(episode)
        answered = Answered(
            episode, session.usage, session.unfinished, shown, answer_id or uuid.uuid4().hex, self.version
        )
        self._record(answered, replace(session, usage=Usage(), unfinished={}) if self.explorer else session)
        return answered

    async def reloaded(self, router: Router, env: Environment) -> "Service":
        """A service with another router and other prices, under the same caps. Questions in hand can still finish."""
        return await _service(router, env, self._shared)

    @cached_property
    def _one_call(self) -> Repriced:
        if self.router.workflow.kind != "pool":
            raise PuppeteerError("one_call is for a pool; a pipeline's answer is built from many calls")
        router = self.router.with_workflow(
            cascades=((0.0, Cascade(())),), pool=replace(self.router.workflow.pool, paths=1)
        )
        return replace(self.repriced, router=router.changed(network={}))

    def _unread(self, episode: Episode) -> Step | None:
        if episode.workflow.kind != "pool":
            return None
        whole = episode.uncut_steps[::-1]
        return next((step for step in whole if not step.answer and self.agents[step.agent].answers), None)

    def _record(self, answered: Answered, session: Session) -> None:
        episode = answered.episode
        if self.journal:
            place = {id(step): at for at, step in enumerate(episode.steps)}
            made = [
                Made(step, self.agents[step.agent], call.sample, [place[id(s)] for s in call.read if id(s) in place])
                for call, step in zip(episode.calls, episode.steps, strict=True)
            ]
            self.journal.add_episode(answered.id, self.version, episode, made, answered.shown)
        # A client may have kept its question from an agent for a reason.
        if self.explorer and all(episode.question.needs & self.agents[a].lacks for a in episode.conditions.unavailable):
            pool = LivePool([*self.agents.values()], self.env.spec.workflow, self.cut_offs)
            self.explorer.offer(answered.id, episode.question, pool, session)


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
    explore: float = 0.0,
    explore_spend: float | None = None,
    callables: Mapping[str, Function] | None = None,
    concurrency: int = 1024,
    watch: Watcher = lambda backend, reply: None,
) -> AsyncIterator[Service]:
    """Paid models need `max_spend`, a cap on all questions together. `callables` is for models of kind callable.

    Nothing is kept unless `record` names a folder; then a repeated call is not paid for again, and episodes are logged.
    The share `explore` of the questions then goes to every agent too, for `explore_spend` at the most.
    """
    env = env if isinstance(env, Environment) else load_environment(env)
    if not 0 <= explore <= 1 or (explore and not record):
        raise PuppeteerError("explore is a share from 0 to 1, and needs record=FOLDER to keep what it finds")
    async with AsyncExitStack() as stack:
        backends = await stack.enter_async_context(AsyncExitStack())
        journal = stack.enter_context(Journal(Path(record))) if record else None
        caller = Caller(journal, {}, {}, concurrency, max_spend, interactive=True)
        stack.push_async_callback(caller.aclose)
        explorer = Explorer(explore, explore_spend, journal) if explore and journal else None
        try:
            yield await _service(router, env, _Shared(caller, journal, explorer, watch, callables or {}, backends))
            if explorer:
                await explorer.finish()
        finally:
            if explorer:
                await explorer.finish(0)


async def _service(router: Router, env: Environment, shared: _Shared) -> Service:
    """Nothing that is shared changes unless all is well."""
    agents = agents_for(router, env)
    repriced = await asyncio.to_thread(follow_prices, router, env)  # it may read a recording
    terms = {name: _impatient(terms) for name, terms in backend_terms(env, grading=False).items()}
    paid = ", ".join(one.label for one in terms.values() if one.paid)
    if paid and shared.caller.max_spend is None:
        raise PuppeteerError(f"{paid} cost money; give max_spend, the most that all answers together may cost")
    if shared.explorer:
        if router.workflow.kind != "pool":
            raise PuppeteerError("explore is for a pool; a pipeline's calls depend on each other")
        if paid and shared.explorer.cap.limit == float("inf"):
            raise PuppeteerError(f"{paid} cost money; give explore_spend, the most that exploring may cost")
        count_steps([agent.spec for agent in agents.values()], env.spec.workflow)
    specs = {name: _unpriced(env, name) for name in terms}
    if changed := [terms[name].label for name, spec in specs.items() if shared.specs.get(name, spec) != spec]:
        raise PuppeteerError(f"more than the price of {', '.join(changed)} has changed; that needs a restart")
    new = {name: one for name, one in terms.items() if name not in shared.specs}
    shared.caller.update(await shared.stack.enter_async_context(open_backends(env, new, shared.callables)), terms)
    shared.specs |= specs
    return Service(router.fingerprint, repriced, env, agents, shared)


def _unpriced(env: Environment, backend: str) -> dict[str, Any]:
    tool = backend.removeprefix("tool:")
    return (env.spec.models[backend] if tool == backend else env.spec.tool(tool)).model_dump(exclude={"price"})


def _impatient(terms: Terms) -> Terms:
    limits = terms.limits
    if "attempts" in limits.model_fields_set:
        return terms
    return replace(terms, limits=limits.model_copy(update={"attempts": min(limits.attempts, ATTEMPTS)}))


async def arun(
    router: Router,
    env: Environment | str | Path,
    question: Asked,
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


def run(router: Router, env: Environment | str | Path, question: Asked, **settings: Any) -> Episode:
    """`arun`, for code that is not async."""
    return wait_for(arun(router, env, question, **settings))
