"""Batches of episodes that wait for their actions. The Gymnasium and SB3 adapters are built on these."""

from collections.abc import Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self, cast

import numpy as np

from puppeteer.recording.caller import Outage
from puppeteer.recording.runner import together
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router.episode import amount
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.network import Observation, joined
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.pipeline.features import rules_action
from puppeteer.router.workflows.protocol import Conditions
from puppeteer.tasks.task import Task

_PREFETCHED = 64  # episodes


@dataclass(frozen=True)
class Options:
    """What a reset may fix. Without a cost weight, each episode draws one from the range that routers train on."""

    task_id: str | None = None
    cost_weight: float | None = None
    budget: float | None = None  # in the prices' unit
    unavailable: Sequence[str] = ()
    decline: bool = False
    varied: bool = False  # draw budgets, prices and unavailable agents too, as training does
    cut_offs: bool = True  # whether a pool's calls with a cut-off are legal


class Transition(NamedTuple):
    """Each array is [episodes]."""

    reward: np.ndarray
    cost: np.ndarray  # of the calls that the action led to, in the prices' unit
    score: np.ndarray  # of an episode that is over
    terminated: np.ndarray
    truncated: np.ndarray  # a call got no reply or the answer no score, which is not a wrong answer
    illegal: np.ndarray  # the action was masked, which ends the episode with no answer


class Stepper(Protocol):
    def reset(self, slots: np.ndarray, rng: np.random.Generator, options: Options) -> list[dict[str, Any]]:
        """Begin new episodes at these places in the batch, and return the `task_id` and `cost_weight` of each."""

    def observe(self) -> Observation: ...

    def step(self, actions: np.ndarray) -> Transition: ...

    def info(self, slot: int, over: bool) -> dict[str, Any]:
        """What else the workflow tells of one episode, such as its answer once it is over."""


def _weights(collector: ReplayCollector | CallCollector, count: int, rng: np.random.Generator, fixed: Any) -> Any:
    return (
        collector.conditions.weights(count, rng) if fixed is None else np.full(count, amount("the cost weight", fixed))
    )


def _is_legal(mask: np.ndarray, actions: np.ndarray) -> np.ndarray:
    return (actions >= 0) & (actions < mask.shape[1]) & mask[np.arange(len(mask)), actions % mask.shape[1]]


class ReplayStepper:
    def __init__(self, collector: ReplayCollector, tasks: np.ndarray, size: int) -> None:
        self.collector, self.replay, self.tasks = collector, collector.replay, tasks
        self.state, self.returned = self.replay.start(np.full(size, tasks[0]), 1.0), np.full(size, -1)
        self._task_ids = self.replay.recorded.tasks["task_id"].to_list()
        self._observed: tuple[Observation, np.ndarray] | None = None

    def reset(self, slots: np.ndarray, rng: np.random.Generator, options: Options) -> list[dict[str, Any]]:
        pool, tasks = self.replay.pool, self.tasks[rng.integers(len(self.tasks), size=len(slots))]
        if options.task_id is not None:
            if options.task_id not in self._task_ids:
                raise PuppeteerError(f'there is no task with the id "{options.task_id}"')
            tasks[:] = self._task_ids.index(options.task_id)
        if options.varied:
            fresh = self.collector.conditions.start(self.replay, tasks, rng)
        else:
            weights = _weights(self.collector, len(slots), rng, options.cost_weight)
            budget = np.inf if options.budget is None else options.budget / pool.cost_unit
            fresh = self.replay.start(tasks, weights, budget, pool.without(options.unavailable), 1, options.decline)
        fresh.may_cut &= bool(options.cut_offs)
        self.state.put(slots, fresh)
        self._observed = None
        drawn = zip(tasks.tolist(), fresh.weight.tolist(), strict=True)
        return [{"task_id": self._task_ids[task], "cost_weight": weight} for task, weight in drawn]

    def observe(self) -> Observation:
        return self._look()[0]

    def step(self, actions: np.ndarray) -> Transition:
        replay, reward, (obs, offered) = self.replay, self.collector.reward, self._look()
        legal = _is_legal(obs.mask, actions)
        calling = legal & (actions < len(replay.pool.options))
        calls, stops = np.flatnonzero(calling), np.flatnonzero(legal & ~calling)
        self.returned, cost = np.full(len(actions), -1), np.zeros(len(actions))
        self.returned[stops] = replay.returned(self.state, stops, actions[stops])
        if len(calls):
            going = self.state.take(calls)
            cost[calls] = replay.call(going, actions[calls], offered[calls, actions[calls]])
            self.state.put(calls, going)
            self._observed = None
        score = replay.score[self.returned]
        rewards = reward.of_stop(score) + reward.of_call(self.state.weight, cost, self.state.step + self.state.checks)
        return Transition(rewards, cost * replay.pool.cost_unit, score, ~calling, np.zeros_like(legal), ~legal)

    def info(self, slot: int, over: bool) -> dict[str, Any]:
        row = int(self.returned[slot])
        return {"answer": self.replay.recorded.steps.item(row, "answer") if row >= 0 else None} if over else {}

    def forked(self) -> Self:
        fork = copy(self)
        fork.state = self.state.take(np.arange(len(self.state)))
        return fork

    def _look(self) -> tuple[Observation, np.ndarray]:
        self._observed = self._observed or self.replay.observe(self.state)
        return self._observed


class PrefetchingStepper:
    """A batch of one that is taken from a larger batch, since stepping that takes hardly longer.

    The first episode to take some series of actions takes it for the whole batch. A policy keeps to a few series, so
    the other episodes mostly find their steps worked out.
    """

    def __init__(self, collector: ReplayCollector, tasks: np.ndarray) -> None:
        self._root = ReplayStepper(collector, tasks, _PREFETCHED)
        self._drawn_with: tuple[Options, np.random.Generator] | None = None
        self._started: list[dict[str, Any]] = []

    def reset(self, slots: np.ndarray, rng: np.random.Generator, options: Options) -> list[dict[str, Any]]:
        if not self._started or self._drawn_with != (options, rng):
            self._started, self._drawn_with = self._root.reset(np.arange(_PREFETCHED), rng, options), (options, rng)
            self._after: dict[tuple[int, ...], tuple[ReplayStepper, Transition]] = {}
        self._batch, self._slot = self._root, len(self._started) - 1
        self._actions: tuple[int, ...] = ()
        return [self._started.pop()]

    def observe(self) -> Observation:
        return Observation(*[array[self._slot, None] for array in self._batch.observe()])

    def step(self, actions: np.ndarray) -> Transition:
        self._actions += (int(actions[0]),)
        if self._actions not in self._after:
            batch = self._batch.forked()
            self._after[self._actions] = batch, batch.step(actions.repeat(_PREFETCHED))
        self._batch, transition = self._after[self._actions]
        return Transition(*[array[self._slot, None] for array in transition])

    def info(self, slot: int, over: bool) -> dict[str, Any]:
        return self._batch.info(self._slot, over)


class CallStepper:
    """A step is one decision of a pipeline, with the calls that follow it. The episodes' calls are made together."""

    def __init__(self, collector: CallCollector, tasks: Sequence[Task], every: Sequence[Task]) -> None:
        self.collector, self.tasks, self._by_id = collector, tasks, {task.task_id: task for task in every}
        self._running: dict[int, tuple[Task, PipelineEpisode]] = {}
        self._obs: dict[int, Observation] = {}
        self._charged: dict[int, int] = {}  # how many steps of each episode have been rewarded

    def reset(self, slots: np.ndarray, rng: np.random.Generator, options: Options) -> list[dict[str, Any]]:
        collector = self.collector
        if options.task_id is not None and options.task_id not in self._by_id:
            raise PuppeteerError(f'there is no task with the id "{options.task_id}"')

        async def begin(slot: int) -> dict[str, Any]:
            for _ in range(100 if options.varied else 1):  # drawn conditions may leave nothing to decide
                task = self._by_id.get(options.task_id or "") or self.tasks[int(rng.integers(len(self.tasks)))]
                weight = float(_weights(collector, 1, rng, options.cost_weight)[0])
                without = [options.unavailable] if isinstance(options.unavailable, str) else options.unavailable
                conditions = Conditions(weight, options.budget, without)
                if options.varied:
                    conditions = collector.conditions.of_episodes(collector.workflow, 1, rng)[0]
                episode = cast(PipelineEpisode, collector.workflow.start(task.question, conditions, None))
                episode.halts = True
                await collector.runner.advance(episode)
                if obs := episode.pending:
                    self._running[slot], self._obs[slot], self._charged[slot] = (task, episode), obs, 0
                    return {"task_id": task.task_id, "cost_weight": conditions.cost_weight}
            raise PuppeteerError("these conditions leave no decision to make; raise the budget, or allow more agents")

        return collector.loop.run(together(map(begin, slots.tolist())))

    def observe(self) -> Observation:
        return joined(self._obs[slot] for slot in range(len(self._obs)))

    def step(self, actions: np.ndarray) -> Transition:
        runner, reward = self.collector.runner, self.collector.reward
        self._legal = _is_legal(self.observe().mask, actions)

        async def one(slot: int) -> tuple[float, float, float, bool, bool, bool]:
            if not self._legal[slot]:
                return 0, 0, 0, True, False, True
            (task, episode), first = self._running[slot], self._charged[slot]
            episode.take(int(actions[slot]))
            try:
                await runner.advance(episode)
                score = 0.0 if episode.pending else await runner.score(task, episode.answer)
            except Outage:
                score = None
            self._obs[slot], self._charged[slot] = episode.pending or self._obs[slot], len(episode.steps)
            total = reward.of_calls(episode, first) + reward.alpha * (score or 0)
            cost, over = sum(step.cost for step in episode.steps[first:]), score is not None and not episode.pending
            return total, cost, score or 0, over, score is None, False

        results = self.collector.loop.run(together(map(one, range(len(actions)))))
        return Transition(*map(np.array, zip(*results, strict=True)))

    def info(self, slot: int, over: bool) -> dict[str, Any]:
        facts: dict[str, Any] = {"rules_action": int(rules_action(self._obs[slot])[0])}
        if over:
            episode = self._running[slot][1]
            facts |= {"answer": episode.answer, "audit": episode.audit} if self._legal[slot] else {"answer": None}
        return facts
