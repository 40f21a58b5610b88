"""Playing a frozen policy and the baselines on the same held-out tasks, whatever the workflow."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from puppeteer.evaluation.accounts import Account
from puppeteer.evaluation.weight_choice import DEFAULT, STORED, Validation, WeightChoice, choose_weight
from puppeteer.recording.replay import Recorded
from puppeteer.rollout.play import Outcomes
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.network import untrained_action
from puppeteer.router.workflows.pool.pool import Pool
from puppeteer.router.workflows.protocol import Choose

LEARNED, UNTRAINED, ORACLE = "learned", "untrained network", "oracle"
UNCUT = "learned, no cut-offs"  # what a caller that ignores them gets
CASCADE, THRESHOLD, ABSTAINING = "cascade", "threshold cascade", "cascade or no call"
RULES, TUNED_RULES, TUNED_ACTIONS = "rules", "tuned rules", "tuned actions"

Part = tuple[str, str]  # what an ablation takes away: ("agent", its name), or all the checkers
CHECKERS: Part = ("checkers", "")


class Incomparable(PuppeteerError):
    """There are no tasks on which policies can be compared fairly."""


class Baseline(NamedTuple):
    name: str
    outcomes: list[Outcomes]  # by weight
    plans: list[str] | None = None  # what it does at each weight, if it was tuned


class Source(Protocol):
    """The tables that the rows of outcomes point into."""

    @property
    def pool(self) -> Pool: ...

    @property
    def recorded(self) -> Recorded: ...


class Testbed(Source, Protocol):
    """Held-out tasks and the baselines that suit them. One testbed replays a recording, and one makes calls."""

    tasks: np.ndarray  # rows of `recorded.tasks`
    left_out: dict[str, int]  # test tasks, by reason
    watched: int  # how many of the first tasks have accounts
    tuned_on: int  # the number of tasks that the baselines are tuned on

    def weights(self, wanted: Sequence[float]) -> list[float]:
        """The cost weights at which it plays every policy."""

    def play(self, choose: Choose | None, weight: float, watched: bool = False) -> Outcomes:
        """An episode that could not be finished scores NaN. Those that are `watched` may be asked about later."""

    def validation(self, choose: Choose | None, weights: Sequence[float]) -> Validation | None:
        """The policy at each weight, and the reference, on the validation tasks. None if there are none to play."""

    def ablations(self, choose: Choose | None, weight: float, played: Outcomes) -> dict[Part, Outcomes]:
        """The policy without each part that the episodes `played` use. It never calls a real model."""

    def baselines(self, weights: Sequence[float]) -> Iterator[Baseline]: ...

    def variants(self, choose: Choose | None, weights: Sequence[float]) -> Iterator[Baseline]:
        """The same policy under other conditions. These are shown beside it, and are not its rivals."""

    def reference(self) -> tuple[str, Outcomes]:
        """What savings are measured against."""

    def swayed(self, choose: Choose | None, weight: float, played: Outcomes) -> np.ndarray | None:
        """For some watched episodes, whether another task's replies would change what the policy does."""

    def account(self, weight: float, played: Outcomes, at: int, task: int) -> Account | None:
        """A watched episode, told call by call. It is at place `at` in `played`."""

    def facts(self, trial: "Trial") -> dict[str, Any]:
        """What its workflow adds to eval.json."""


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
    reference: str  # the agent that is most accurate on train, or a pipeline's rules
    of_reference: Outcomes
    swayed: dict[float, np.ndarray]  # by weight; see Testbed.swayed
    choice: WeightChoice  # of the weight to recommend
    ablations: dict[Part, Outcomes]  # the router at that weight, without each part that it uses there
    ablate: Callable[[float], dict[Part, Outcomes]] | None = None  # the same at any weight, for pooling
    # In cross-validation, the fold of each task, and the weight that the other folds chose for each fold.
    folds: np.ndarray | None = None
    fold_weights: tuple[float, ...] = ()

    def at(self, policy: str, weight: float) -> Outcomes:
        return self.outcomes[policy][self.weights.index(weight)]

    def deployed(self, policy: str) -> Outcomes:
        """At the recommended weight. No task has had a say in the weight that it is played at."""
        if self.folds is None:
            return self.at(policy, self.choice.weight)
        played = [self.at(policy, weight) for weight in self.fold_weights]
        return Outcomes.joined([one.only(self.folds == at, one.rows.shape[2]) for at, one in enumerate(played)])

    @classmethod
    def pooled(cls, folds: Sequence[Self]) -> Self:
        """Trials on disjoint tasks as one. A baseline's plan differs by fold, so none is kept."""

        def joined(by_fold: Sequence[list[Outcomes]]) -> list[Outcomes]:
            return [Outcomes.joined(parts) for parts in zip(*by_fold, strict=True)]

        def of(fold: Self, name: str) -> list[Outcomes]:
            return fold.outcomes.get(name) or fold.outcomes[CASCADE]  # which stands where it never abstains

        def chosen_on(some: Sequence[Self]) -> WeightChoice:
            if not some:
                return first.choice
            played = joined([fold.outcomes[LEARNED] for fold in some])
            reference = Outcomes.joined([fold.of_reference for fold in some])
            return choose_weight(first.weights, played, reference) or first.choice

        first, names = folds[0], dict.fromkeys(name for fold in folds for name in fold.outcomes)
        weights = [chosen_on([*folds[:at], *folds[at + 1 :]]).weight for at in range(len(folds))]
        whole = [fold.at(LEARNED, weight) for fold, weight in zip(folds, weights, strict=True)]
        ablated = [fold.ablate(weight) if fold.ablate else {} for fold, weight in zip(folds, weights, strict=True)]
        parts = dict.fromkeys(part for found in ablated for part in found)
        return cls(
            np.concatenate([fold.tasks for fold in folds]),
            {reason: sum(fold.left_out[reason] for fold in folds) for reason in first.left_out},
            min(fold.tuned_on for fold in folds),
            first.weights,
            {name: joined([of(fold, name) for fold in folds]) for name in names},
            {},
            " / ".join(dict.fromkeys(fold.reference for fold in folds)),
            Outcomes.joined([fold.of_reference for fold in folds]),
            {weight: np.concatenate([fold.swayed[weight] for fold in folds]) for weight in first.swayed},
            chosen_on(folds),
            {
                part: Outcomes.joined([found.get(part, own) for found, own in zip(ablated, whole, strict=True)])
                for part in parts
            },
            folds=np.repeat(np.arange(len(folds)), [len(fold.tasks) for fold in folds]),
            fold_weights=tuple(weights),
        )


def run_trial(
    router: Router,
    testbed: Testbed,
    weights: Sequence[float],
    cost_weights: Sequence[float] = (),
    choose: Choose | None = None,
) -> Trial:
    """The curves run over `weights`. The policy's conduct is looked into at `cost_weights`, or else at all of them.

    `choose` is a policy to measure in place of the router's own.
    """
    weights, choose = testbed.weights(weights), choose or router.policy
    choice = _choice(router, testbed, choose, weights)
    weights = sorted({*weights, choice.weight})
    probed = [weight for weight in weights if weight in (cost_weights or weights)]
    outcomes = {LEARNED: [testbed.play(choose, weight, weight in (*probed, choice.weight)) for weight in weights]}
    baselines = [*testbed.variants(choose, weights), *testbed.baselines(weights)]
    outcomes |= {baseline.name: baseline.outcomes for baseline in baselines}
    outcomes[UNTRAINED] = [testbed.play(partial(untrained_action, router.layout), weight) for weight in weights]
    reference, of_reference = testbed.reference()
    swayed = {weight: testbed.swayed(choose, weight, outcomes[LEARNED][weights.index(weight)]) for weight in probed}

    distinct = {id(one): one for by_weight in [*outcomes.values(), [of_reference]] for one in by_weight}
    finished = ~np.isnan(np.sum([one.score for one in distinct.values()], 0))
    if not finished.any():
        raise Incomparable("no test task was finished and scored by every policy")
    same_tasks = _on(finished, list(distinct.values()))

    def ablate(weight: float) -> dict[Part, Outcomes]:
        played = testbed.ablations(choose, weight, outcomes[LEARNED][weights.index(weight)])
        kept = {part: one.only(finished, one.rows.shape[2]) for part, one in played.items()}
        return {part: one for part, one in kept.items() if not np.isnan(one.score).any()}

    return Trial(
        testbed.tasks[finished],
        testbed.left_out | ({} if finished.all() else {"without a reply or a score": int((~finished).sum())}),
        testbed.tuned_on,
        tuple(weights),
        {name: list(map(same_tasks, by_weight)) for name, by_weight in outcomes.items()},
        {baseline.name: baseline.plans for baseline in baselines if baseline.plans},
        reference,
        same_tasks(of_reference),
        {weight: changed for weight, changed in swayed.items() if changed is not None},
        choice,
        ablate(choice.weight),
        ablate,
    )


def _choice(router: Router, testbed: Testbed, choose: Choose | None, weights: Sequence[float]) -> WeightChoice:
    """A router that has a recommended weight is measured at that, since it is what a caller gets."""
    if router.recommended_weight is not None:
        return WeightChoice(router.checked_weight(None), STORED)
    weights = [weight for weight in weights if weight >= router.weight_range[0]] or weights
    played = testbed.validation(choose, weights)
    return (played and choose_weight(weights, *played)) or WeightChoice(router.checked_weight(None), DEFAULT)


def _on(kept: np.ndarray, outcomes: Sequence[Outcomes]) -> Callable[[Outcomes], Outcomes]:
    """A fixed policy has one outcome for many weights, and that stays one object."""
    width = max(one.rows.shape[2] for one in outcomes)
    cut = {id(one): one.only(kept, width) for one in outcomes}
    return lambda one: cut[id(one)]
