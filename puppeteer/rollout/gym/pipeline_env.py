"""VMAO or MAVEN as a Gymnasium environment. It is the stage, with one episode at a time."""

import asyncio
from collections.abc import Awaitable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any, TypeVar

import gymnasium
import numpy as np

from puppeteer.models.function import Function
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from puppeteer.recording.caller import Outage
from puppeteer.recording.runner import Start, measured_rules, open_stage
from puppeteer.rollout.conditions import Conditions
from puppeteer.rollout.gym.spaces import spaces_of
from puppeteer.rollout.reward import Reward
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.network import View
from puppeteer.router.workflows.pipeline.features import rules_action
from puppeteer.tasks.task import in_hash_order

T = TypeVar("T")


class PipelineEnv(gymnasium.Env[np.ndarray, np.int64]):
    """An episode is one task, and a step is one decision with the calls that follow it, up to the next.

    Observations, masks, `reset(options=...)` and masked actions are as in PoolEnv. `info["rules_action"]` is what the
    paper's rules would do, and the last `info` has the `audit` trail. Calls go through the recording, and paid models
    need `max_spend`. The rules first run on `pilot` training tasks, which gives the cost unit. If a call gets no
    reply, or the answer no score, that is no wrong answer: the episode is `truncated`, with `info["outage"]`.
    """

    def __init__(
        self,
        env: str | Path = "vmao-sim",
        split: str = "train",
        cost_weight: float | None = None,
        reward: Reward | dict[str, Any] | None = None,
        pilot: int = 20,
        max_spend: float | None = None,
        callables: Mapping[str, Function] | None = None,
    ) -> None:
        loaded = load_environment(env)
        rules, every = rules_router(loaded), in_hash_order(loaded.tasks())
        self.cost_weight, self._by_id = cost_weight, {task.task_id: task for task in every}
        self.reward = reward if isinstance(reward, Reward) else Reward.checked(reward or {}, "reward")
        self.tasks = [task for task in every if task.split == split]
        if not self.tasks:
            raise PuppeteerError(f'there are no tasks in the split "{split}"; choose train, validation or test')
        self.layout = rules.layout
        self.observation_space, self.action_space = spaces_of(self.layout)
        self._loop, self._opened, self._over = asyncio.new_event_loop(), AsyncExitStack(), True
        self._thread = ThreadPoolExecutor(1)  # the caller's own may be running a loop, as a notebook's is
        try:
            opening = open_stage(loaded, rules, max_spend=max_spend, callables=callables)
            self._stage = self._run(self._opened.enter_async_context(opening))
            train = [task for task in every if task.split == "train"] or self.tasks
            self.rules = self._run(measured_rules(self._stage, rules, train[:pilot]))
        except BaseException:
            self.close()
            raise

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        super().reset(seed=seed)
        self._start = self._conditions_of(**(options or {}))
        self._episode, self._charged = self._start.begin(self.rules), 0
        self._run(self._stage.advance(self._episode))
        if self._episode.pending is None:
            raise PuppeteerError("these conditions leave no decision to make; raise the budget, or allow more agents")
        self._seen: View = self._episode.pending
        self._over = False
        return self._look({"task_id": self._start.task.task_id, "cost_weight": self._episode.weight})

    def _conditions_of(
        self,
        task_id: str | None = None,
        cost_weight: float | None = None,
        budget: float | None = None,
        unavailable: tuple[str, ...] = (),
    ) -> Start:
        task = self.tasks[self.np_random.integers(len(self.tasks))] if task_id is None else self._by_id.get(task_id)
        if task is None:
            raise PuppeteerError(f'there is no task with the id "{task_id}"')
        weight = self.cost_weight if cost_weight is None else cost_weight
        return Start(
            task, Conditions().weights(1, self.np_random)[0] if weight is None else weight, budget, unavailable
        )

    def step(self, action: np.int64 | int) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        if self._over:
            raise gymnasium.error.ResetNeeded("the episode is over; call reset()")
        self._over, episode = True, self._episode
        if not (0 <= action < len(self.layout.actions) and self._seen.mask[0, action]):
            observation, info = self._look({"answer": None, "score": 0.0, "illegal": True})
            return observation, 0.0, True, False, info
        episode.take(int(action))
        try:
            self._run(self._stage.advance(episode))
            score = 0.0 if episode.pending else self._run(self._stage.score(self._start.task, episode))
        except Outage:
            score = None
        costs = np.array([step.cost for step in episode.steps[self._charged :]])
        steps, self._charged = np.arange(len(costs)) + self._charged + 1, len(episode.steps)
        charge = self.reward.of_call(np.array(episode.weight), costs / self.rules.pipeline.cost_unit, steps).sum()
        facts: dict[str, Any] = {"cost": float(costs.sum())}
        if score is None:
            facts["outage"] = True
        elif episode.pending:
            self._seen, self._over = episode.pending, False
        else:
            facts |= {"answer": episode.answer, "score": score, "illegal": False, "audit": episode.audit}
        observation, info = self._look(facts)
        reward = float(charge + self.reward.of_stop(np.array(score or 0)))
        return observation, reward, "score" in facts, score is None, info

    def action_masks(self) -> np.ndarray:
        return self._seen.mask[0].copy()

    def close(self) -> None:
        if not self._loop.is_closed():
            self._run(self._opened.aclose())
            self._loop.close()
            self._thread.shutdown()

    def _run(self, work: Awaitable[T]) -> T:
        return self._thread.submit(self._loop.run_until_complete, work).result()

    def _look(self, facts: dict[str, Any]) -> tuple[np.ndarray, dict[str, Any]]:
        rule = int(rules_action(self._seen)[0])
        return self._seen.flat()[0], {"action_mask": self.action_masks(), "rules_action": rule, **facts}
