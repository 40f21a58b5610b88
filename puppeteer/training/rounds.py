"""Rounds of episodes that are played call by call, for any workflow: a live pool's, a pipeline's or a simulation's.

Several rounds are in flight at once, each with the policy as it was when the round began, so a slow call holds up
only its own episode. Every episode that is started is awaited, or fast agents would be favoured.
"""

import asyncio
import gc
import hashlib
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from tqdm import tqdm

from puppeteer.pool.agents import load_agents
from puppeteer.pool.environment import Environment
from puppeteer.recording.caller import SpendLimit
from puppeteer.recording.runner import Choose, Start, together
from puppeteer.rollout.experience import Chances, Experience, Trajectories, scored_episodes
from puppeteer.router.policy.network import View, probabilities, scores
from puppeteer.tasks.task import Task
from puppeteer.training.ppo import GroupPPO
from puppeteer.training.run_folder import Progress
from puppeteer.training.settings import Online, TrainSettings

log = logging.getLogger(__name__)


class Ended(NamedTuple):
    score: float
    costs: np.ndarray  # [calls], in cost units
    steps: np.ndarray  # [calls]: the place of each on its path, from 1


@dataclass(frozen=True)
class Rounds:
    learner: GroupPPO
    settings: TrainSettings
    online: Online
    first: int  # the learner's round at which these begin
    tasks: Sequence[Task]
    # The conditions of a round's groups, one for each of these tasks.
    draw: Callable[[Sequence[Task], np.random.Generator], list[Start]]
    # Plays at most `batch` episodes. None stands for one that was dropped.
    play: Callable[[Sequence[Start], Choose], Awaitable[list[Ended | None]]]
    batch: int = 1
    backlog: int = 4  # groups in flight for each slot

    async def run(self, progress: Progress) -> dict[str, Any]:
        """An account of the rounds, those of earlier runs in the same folder included."""
        learner, online, last = self.learner, self.online, self.first + self.online.rounds
        # A group's episodes share most of their calls, and a round's last ones keep few slots busy. Episodes that are
        # played in batches wait for nothing, and would gain only a staler policy.
        ahead = 1 if self.batch > 1 else max(2, math.ceil(self.backlog * self.settings.concurrency / online.groups))
        flying: deque[asyncio.Task[Experience | None]] = deque()
        # Older rounds go first. If all queued for the slots at once, all would also end at once, and leave them idle.
        turns = asyncio.Semaphore(2 * self.settings.concurrency * online.group_size)
        facts: dict[str, Any] = {}
        gc.freeze()  # or each full collection would walk all of torch, with every call waiting
        try:
            for number in tqdm(range(learner.round, last), unit="round", disable=None):
                while len(flying) < min(ahead, last - number):
                    flying.append(asyncio.create_task(self._round(self._frozen(), number + len(flying), turns)))
                played = await flying.popleft()
                metrics = learner.learn_from(played, online.pace * (last - number) / online.rounds)
                dropped = online.groups * online.group_size - (played.episodes if played else 0)
                progress.log(metrics | {"dropped": dropped})
                progress.save()
        except SpendLimit as limit:
            log.warning("Live training ends early: %s", limit)
            facts["stopped"] = str(limit)
        finally:
            gc.unfreeze()
            for task in flying:
                task.cancel()
            await asyncio.gather(*flying, return_exceptions=True)
        rounds = [metrics for metrics in progress.history() if "dropped" in metrics]
        return facts | {"rounds": len(rounds), "dropped_episodes": sum(metrics["dropped"] for metrics in rounds)}

    async def _round(self, policy: Chances, number: int, turns: asyncio.Semaphore) -> Experience | None:
        """None if every episode was dropped."""
        groups, size, reward = self.online.groups, self.online.group_size, self.settings.reward
        # The tasks are taken in turn, so that none is drawn twice before all have been drawn.
        tasks = [self.tasks[((number - self.first) * groups + group) % len(self.tasks)] for group in range(groups)]
        starts = self.draw(tasks, self.learner.generator(number, 0))
        totals = np.full((3, groups * size), np.nan)  # return, score and cost

        async def some(first: int) -> list[tuple[np.ndarray, ...]]:
            made = Trajectories(policy, self.learner.generator(number, 0, first))
            own = [starts[index // size] for index in range(first, min(first + self.batch, groups * size))]
            async with turns:
                ends = await self.play(own, lambda seen, whose: made.choose(seen, first + whose))
            for index, (start, end) in enumerate(zip(own, ends, strict=True), first):
                if end:
                    charges = reward.of_call(np.array(start.weight), end.costs, end.steps).sum()
                    totals[:, index] = reward.of_stop(np.array(end.score)) + charges, end.score, end.costs.sum()
            return made.decisions

        made = [
            decision for part in await together(map(some, range(0, groups * size, self.batch))) for decision in part
        ]
        columns = [np.concatenate(column) for column in zip(*made, strict=True)]
        if not made or not (kept := ~np.isnan(totals[0, columns[-1]])).any():
            return None
        return scored_episodes([tuple(column[kept] for column in columns)], *totals.reshape(3, groups, size))

    def _frozen(self) -> Chances:
        weights = self.learner.network.arrays()

        def chances(seen: View) -> np.ndarray:
            return probabilities(scores(weights, seen.context, seen.rows), seen.mask)

        return chances


def drawn_starts(
    settings: TrainSettings,
    agents: Sequence[str],
    costs: np.ndarray,
    unit: float,
    tasks: Sequence[Task],
    rng: np.random.Generator,
) -> list[Start]:
    """`costs`, one for each agent and in cost units, sets the range of the budgets."""
    # Among a round's few groups, one with a price 50 times as high would drown out the rest.
    drawn = settings.conditions.draw(costs, len(tasks), rng, mild=True)
    return [
        Start(
            task,
            drawn["weight"][group],
            drawn["budget"][group] * unit,
            [agent for agent, there in zip(agents, drawn["available"][group], strict=True) if not there],
            dict(zip(agents, drawn["price"][group], strict=True)),
        )
        for group, task in enumerate(tasks)
    ]


def live_fingerprint(env: Environment, tasks: Sequence[Task]) -> str:
    """Of what a live run asks, not of what it was told: a resumed run fills the gaps that outages left in its pilot."""
    agents = [
        (one.name, one.spec, one.model_name, one.price, one.tool, [r.render({}) for r in (one.role, one.then) if r])
        for one in load_agents(env)
    ]
    grading = env.tasks_spec.model_dump(include={"grader", "judge", "function", "answers"})
    asked = agents, env.spec.workflow, grading, [(task.question, task.gold) for task in tasks]
    return hashlib.sha256(repr(asked).encode()).hexdigest()[:32]
