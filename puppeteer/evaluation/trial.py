"""Playing a frozen router and the baselines on the same held-out tasks. Baselines are tuned on all the others."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Protocol, Self

import numpy as np

from puppeteer.evaluation.accounts import Account
from puppeteer.evaluation.baselines.fixed import Cascade, Oracle, one_shot, random_policy, untrained_policy
from puppeteer.evaluation.baselines.tuning import Tuner
from puppeteer.evaluation.diagnostics import swayed
from puppeteer.recording.replay import Recorded
from puppeteer.rollout.play import Outcomes, Policy, play
from puppeteer.rollout.prepare import agent_means, question_hashes
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pool.state import Pool, stop_with

LEARNED, CASCADE, ORACLE = "learned", "cascade", "oracle"
ABSTAINING = "cascade or no call"
RULES, TUNED_RULES = "rules", "tuned rules"


class Incomparable(PuppeteerError):
    """There are no tasks on which policies can be compared fairly."""


class Source(Protocol):
    """What the rows of outcomes point into: a replay, or the tables made of a pipeline's episodes."""

    @property
    def pool(self) -> Pool: ...

    @property
    def recorded(self) -> Recorded: ...


def agents_of(source: Source) -> np.ndarray:
    """[steps + 1]: the agent of each step, then -1 for row -1."""
    return np.append(source.recorded.steps["agent"].to_numpy(), -1)


@dataclass(frozen=True)
class Trial:
    tasks: np.ndarray
    left_out: dict[str, int]  # test tasks, by reason
    tuned_on: int
    weights: tuple[float, ...]
    outcomes: dict[str, list[Outcomes]]  # by policy, then by weight
    plans: dict[str, list[str]]  # what each tuned baseline does, by weight
    reference: str  # the agent that is most accurate on train
    of_reference: Outcomes
    untrained: dict[float, Outcomes]  # the policy as training begins, by weight
    # By weight: whether other replies change each of some episodes of the router. A pipeline's rules are not probed.
    swayed: dict[float, np.ndarray] = field(default_factory=dict)
    # By weight and place in `tasks`: some episodes of a pipeline's router. A pool's can be read from the recording.
    accounts: dict[tuple[float, int], Account] | None = None

    def at(self, policy: str, weight: float) -> Outcomes:
        return self.outcomes[policy][self.weights.index(weight)]

    @classmethod
    def pooled(cls, folds: Sequence[Self]) -> Self:
        """Trials on disjoint tasks as one. A baseline's plan differs by fold, so none is kept."""

        def joined(by_fold: Sequence[list[Outcomes]]) -> list[Outcomes]:
            return [Outcomes.joined(parts) for parts in zip(*by_fold, strict=True)]

        def of(fold: Self, name: str) -> list[Outcomes]:
            return fold.outcomes.get(name) or fold.outcomes[CASCADE]  # which stands where it never abstains

        first, names = folds[0], dict.fromkeys(name for fold in folds for name in fold.outcomes)
        return cls(
            np.concatenate([fold.tasks for fold in folds]),
            {reason: sum(fold.left_out[reason] for fold in folds) for reason in first.left_out},
            min(fold.tuned_on for fold in folds),
            first.weights,
            {name: joined([of(fold, name) for fold in folds]) for name in names},
            {},
            " / ".join(dict.fromkeys(fold.reference for fold in folds)),
            Outcomes.joined([fold.of_reference for fold in folds]),
            {weight: Outcomes.joined([fold.untrained[weight] for fold in folds]) for weight in first.untrained},
            {weight: np.concatenate([fold.swayed[weight] for fold in folds]) for weight in first.swayed},
        )


def held_out(replay: Replay, trained_on: np.ndarray) -> tuple[np.ndarray, np.ndarray, dict[str, int]]:
    """The tasks to tune baselines on, the tasks to compare on, and how many test tasks are left out for what reason."""
    tuning, covered = replay.tasks("train", "validation", covered=True), replay.tasks("test", covered=True)
    tasks = covered[~np.isin(question_hashes(replay.recorded, covered), trained_on)]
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


def run_trial(router: Router, replay: Replay, weights: Sequence[float], cost_weights: Sequence[float] = ()) -> Trial:
    """The curves run over `weights`. The router's conduct is looked into at `cost_weights`, or else at all of them."""
    pool = replay.pool
    tuning, tasks, left_out = held_out(replay, router.trained_on)
    tuner, oracle = Tuner(replay, tuning), Oracle(replay, tasks)

    def at_weight(policy: Policy, weight: float, paths: int = 1) -> Outcomes:
        return play(replay, policy, replay.start(tasks, weight), paths)

    @cache
    def fixed(cascade: Cascade) -> Outcomes:
        return at_weight(cascade, 1.0)

    tuned = {
        CASCADE: tuner.cascades(weights),
        "best single": [tuner.best_single(weight) for weight in weights],
        "majority vote": [tuner.majority_vote(weight) for weight in weights],
    }
    outcomes = {LEARNED: [at_weight(router.act, router.checked_weight(weight), pool.paths) for weight in weights]}
    outcomes |= {name: list(map(fixed, cascades)) for name, cascades in tuned.items()}
    worth = [tuner.utility(cascade, weight) > 0 for cascade, weight in zip(tuned[CASCADE], weights, strict=True)]
    if not all(worth):  # a router could otherwise win just by declining to answer
        idle = at_weight(lambda episodes, _: stop_with(pool, np.full(len(episodes), -1)), 1.0)
        outcomes[ABSTAINING] = [one if pays else idle for one, pays in zip(outcomes[CASCADE], worth, strict=True)]
    outcomes["one-shot"] = [at_weight(one_shot(pool), weight) for weight in weights]
    outcomes["random"] = [at_weight(random_policy(0), 1.0)] * len(weights)
    for index, agent in enumerate(pool.agents):
        outcomes[f"single:{agent}"] = [fixed(tuner.single(index, weight)) for weight in weights]
    outcomes[ORACLE] = [at_weight(oracle.at(weight), weight) for weight in weights]

    train = replay.tasks("train")
    best = agent_means(pool, replay.recorded, train if len(train) else tuning)["agent"][0]
    return Trial(
        tasks,
        left_out,
        len(tuning),
        tuple(weights),
        outcomes,
        {name: list(map(str, cascades)) for name, cascades in tuned.items()},
        pool.agents[best],
        fixed(Cascade(pool, (best,))),
        {weight: at_weight(untrained_policy(replay), weight, pool.paths) for weight in cost_weights or weights},
        {
            weight: swayed(replay, router.act, tasks, router.checked_weight(weight), played)
            for weight, played in zip(weights, outcomes[LEARNED], strict=True)
            if weight in (cost_weights or weights)
        },
    )
