"""A recorded pool's test tasks and baselines. The baselines are tuned on all the other tasks."""

from collections.abc import Iterator, Sequence
from functools import cache, cached_property, partial
from typing import Any

import numpy as np

from puppeteer.evaluation.accounts import Account, recorded_account
from puppeteer.evaluation.baselines.fixed import Oracle, random_policy
from puppeteer.evaluation.baselines.tuning import Tuner
from puppeteer.evaluation.diagnostics import swayed
from puppeteer.evaluation.trial import (
    ABSTAINING,
    CASCADE,
    CHECKERS,
    ORACLE,
    THRESHOLD,
    UNCUT,
    Baseline,
    Incomparable,
    Part,
    Trial,
)
from puppeteer.evaluation.weight_choice import Validation
from puppeteer.rollout.play import Outcomes, Policy, play, play_policy
from puppeteer.rollout.prepare import agent_means, question_hashes
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.pool.state import stop_with
from puppeteer.router.workflows.protocol import Choose


def held_out(replay: Replay, trained_on: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """The tasks to tune baselines on, the tasks to compare on, and how many test tasks are left out for what reason."""
    tuning, covered = replay.tasks("train", "validation", covered=True), replay.tasks("test", covered=True)
    group = replay.recorded.tasks["group"].to_numpy()
    seen = np.isin(question_hashes(replay.recorded, np.arange(len(group))), trained_on)
    tasks = covered[~np.isin(group[covered], group[seen])]
    left_out = {"not fully recorded": len(replay.tasks("test")) - len(covered), "trained on": len(covered) - len(tasks)}
    if not len(tuning) or (left_out["not fully recorded"] and not len(covered)):
        calls = np.bincount(replay.recorded.steps["agent"].to_numpy(), minlength=len(replay.pool.agents))
        rarest = replay.pool.agents[int((calls / replay.pool.call_limits).argmin())]
        raise Incomparable(
            f"no {'test' if len(tuning) else 'train or validation'} task has a call by every agent, so policies cannot "
            f"be compared; record all agents on a random sample of tasks, or remove rare ones such as {rarest}"
        )
    if not len(covered):
        raise Incomparable("there are no test tasks to compare policies on; add some, or train with folds=5")
    if not len(tasks):
        raise Incomparable("the router has been trained on every test task, so compare policies on other tasks")
    return tuning, tasks, left_out


class ReplayTestbed:
    def __init__(self, router: Router, replay: Replay, decline: bool = False, fitted: Replay | None = None) -> None:
        """`fitted` is the same recording with estimates fitted on its training tasks, if `replay` is not that."""
        self.router, self.replay, self.decline, self._fitted = router, replay, decline, fitted or replay
        self.pool, self.recorded = replay.pool, replay.recorded
        self._tuning, self.tasks, self.left_out = held_out(replay, router.trained_on)
        self.watched, self.tuned_on = len(self.tasks), len(self._tuning)
        self._fixed = cache(partial(self._follow, tasks=self.tasks))

    def weights(self, wanted: Sequence[float]) -> list[float]:
        return list(wanted)

    def play(self, choose: Choose | None, weight: float, watched: bool = False) -> Outcomes:
        return self._own(choose, self.tasks, weight)

    def validation(self, choose: Choose | None, weights: Sequence[float]) -> Validation | None:
        if not len(tasks := self.replay.tasks("validation", covered=True)):
            return None
        return [self._own(choose, tasks, weight) for weight in weights], self._follow(self._reference, tasks)

    def ablations(self, choose: Choose | None, weight: float, played: Outcomes) -> dict[Part, Outcomes]:
        called = np.unique(self.replay.agent[played.rows[played.rows >= 0]]).tolist()
        parts = {("agent", self.pool.agents[agent]): [agent] for agent in called}
        if set(called) & set(self.pool.checkers):
            parts[CHECKERS] = list(self.pool.checkers)
        everyone = np.arange(len(self.pool.agents))
        return {
            part: self._own(choose, self.tasks, weight, available=~np.isin(everyone, gone))
            for part, gone in parts.items()
        }

    def baselines(self, weights: Sequence[float]) -> Iterator[Baseline]:
        pool, tuner = self._fitted.pool, Tuner(self._fitted, self._tuning)
        cascades, by_belief = tuner.plans(weights)
        tuned = {
            CASCADE: cascades,
            THRESHOLD: by_belief,
            "best single": [tuner.best_single(weight) for weight in weights],
            "majority vote": [tuner.majority_vote(weight) for weight in weights],
        }
        for name, chosen in tuned.items():
            yield Baseline(name, list(map(self._fixed, chosen)), [cascade.describe(pool) for cascade in chosen])
        worth = [tuner.utility(cascade, weight) > 0 for cascade, weight in zip(cascades, weights, strict=True)]
        if self.decline and not all(worth):  # a router could otherwise win just by declining to answer
            idle = self._play(lambda episodes, _: stop_with(self.pool, np.full(len(episodes), -1)))
            yield Baseline(
                ABSTAINING, [self._fixed(one) if pays else idle for one, pays in zip(cascades, worth, strict=True)]
            )
        yield Baseline(
            "one-shot",
            [self._play(partial(Cascade(()).act, self.pool, self.replay.estimates), weight) for weight in weights],
        )
        yield Baseline("random", [self._play(random_policy(0))] * len(weights))
        for index in pool.answerers:
            yield Baseline(
                f"single:{pool.agents[index]}", [self._fixed(tuner.single(index, weight)) for weight in weights]
            )
        oracle = Oracle(self.replay, self.tasks, self.decline)
        yield Baseline(ORACLE, [self._play(oracle.at(weight), weight) for weight in weights])

    def variants(self, choose: Choose | None, weights: Sequence[float]) -> Iterator[Baseline]:
        if self.pool.cut_offs:
            yield Baseline(UNCUT, [self._own(choose, self.tasks, weight, cut_offs=False) for weight in weights])

    def reference(self) -> tuple[str, Outcomes]:
        return self.pool.agents[self._reference.order[0]], self._fixed(self._reference)

    def swayed(self, choose: Choose | None, weight: float, played: Outcomes) -> np.ndarray | None:
        start = self.replay.start(self.tasks, self.router.checked_weight(weight), decline=self.decline)
        return swayed(self.replay, partial(self.router.workflow.act, choose), start, played)

    def account(self, weight: float, played: Outcomes, at: int, task: int) -> Account | None:
        return recorded_account(self.recorded, self.pool.agents, played, at, task)

    def facts(self, trial: Trial) -> dict[str, Any]:
        return {"decline": self.decline}

    @cached_property
    def _reference(self) -> Cascade:
        train = self.replay.tasks("train")
        return Cascade((agent_means(self.pool, self.recorded, train if len(train) else self._tuning)["agent"][0],))

    def _own(self, choose: Choose | None, tasks: np.ndarray, weight: float, **conditions: Any) -> Outcomes:
        weight = self.router.checked_weight(weight)
        return play_policy(self.replay, self.router.workflow, choose, tasks, weight, decline=self.decline, **conditions)

    def _play(self, policy: Policy, weight: float = 1.0) -> Outcomes:
        return play(self.replay, policy, self.replay.start(self.tasks, weight, decline=self.decline))

    def _follow(self, cascade: Cascade, tasks: np.ndarray) -> Outcomes:
        replay = self._fitted
        return play(replay, partial(cascade.act, replay.pool, replay.estimates), replay.start(tasks, 1.0))
