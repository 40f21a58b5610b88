"""Whether a pool's run ships the trained network, or a simpler policy that does better in cross-validation.

With few tasks, a network can learn their luck. So the whole training is repeated on folds of the training tasks, and
set beside the simpler policies, which are tuned on the same folds.
"""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from puppeteer.evaluation.baselines.tuning import Tuner, quick_plans
from puppeteer.evaluation.settings import curve_weights
from puppeteer.evaluation.trial import CASCADE, THRESHOLD, UNTRAINED
from puppeteer.recording.replay import Recorded
from puppeteer.rollout.play import play
from puppeteer.rollout.prepare import question_hashes
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.network import initial_bias
from puppeteer.router.workflows.pool.cascade import Cascade

log = logging.getLogger(__name__)

Plans = tuple[list[Cascade], list[Cascade]]

NETWORK, ONE_SHOT = "network", "one-shot"
FOLDS = 3
FEWEST_TASKS, ENOUGH_TASKS = 30, 1600  # below, the folds could tell nothing; above, a network learns no luck
_CLEAR = 2.0  # standard errors by which the network must lead for the remaining folds to be left out
_CAUTION = 0.5  # standard errors that a policy gives away, as the best of several is partly the luckiest
_EPISODES = 800
AS_TRAINED = {"policy": NETWORK, "text": "The router is the trained network."}


def simple_routers(router: Router, weights: Sequence[float], tuned: Plans) -> dict[str, Router]:
    """The policies that could ship in this router's place. `tuned` is from `Tuner.plans` at these weights."""
    blank = {name: np.zeros_like(array) for name, array in router.network.items()}
    routers = {UNTRAINED: router.changed(network=blank | {"emphasis_bias": initial_bias(router.layout)})}
    plans, by_belief = tuned
    for name, cascades in ((ONE_SHOT, [Cascade(())]), (CASCADE, plans), (THRESHOLD, by_belief)):
        routers[name] = router.changed(network={}).with_workflow(cascades=tuple(zip(weights, cascades, strict=False)))
    return routers


def cross_validated(
    replay: Replay, fit: Callable[[Recorded], tuple[Router, Replay]], weights: Sequence[float]
) -> dict[str, np.ndarray]:
    """Each policy's utility on the training tasks that it was not trained on. `fit` trains on a recording."""
    recorded, utilities = replay.recorded, dict[str, np.ndarray]()
    train, fold_of = (recorded.tasks["split"] == "train").to_numpy(), folds_of(recorded, FOLDS)
    for fold in range(FOLDS):
        split = np.where(train, np.where(fold_of == fold, "test", "train"), "unused")
        try:
            router, own = fit(replace(recorded, tasks=recorded.tasks.with_columns(split=pl.Series(split))))
        except PuppeteerError:  # the rest of the tasks may hold no answer at all
            continue
        for name, one in {NETWORK: router, **simple_routers(router, weights, quick_plans(own, tuple(weights)))}.items():
            utilities[name] = np.append(utilities.get(name, []), _utilities(one, own, weights))
        leads = [utilities[NETWORK] - theirs for name, theirs in utilities.items() if name != NETWORK]
        if all(lead.mean() > _CLEAR * _error(lead) for lead in leads):
            break
    return utilities


def select(
    router: Router, replay: Replay, fit: Callable[[Recorded], tuple[Router, Replay]], weights: Sequence[float]
) -> tuple[Router, dict[str, Any]]:
    """The router to ship, and what eval.json says of that choice."""
    tasks = replay.tasks("train", covered=True)
    sizes = np.bincount(folds_of(replay.recorded, FOLDS)[tasks], minlength=FOLDS)
    if sizes.min() < FEWEST_TASKS // FOLDS or len(replay.training_tasks) >= ENOUGH_TASKS or replay.pool.paths > 1:
        return router, AS_TRAINED
    log.info("Cross-validating the network against simpler policies")
    utilities = cross_validated(replay, fit, weights)
    if not utilities:
        return router, AS_TRAINED
    # One call is the simplest policy, so the further another strays from it, the more evidence it needs.
    merit = {name: own.mean() - _CAUTION * _error(own - utilities[ONE_SHOT]) for name, own in utilities.items()}
    best, means = max(merit, key=lambda name: merit[name]), {name: own.mean() for name, own in utilities.items()}
    text = "The router is the trained network, which cross-validation on the training tasks favoured."
    if best != NETWORK:
        every = curve_weights(*router.weight_range)
        tuned = Tuner(replay, tasks).plans(every) if best in (CASCADE, THRESHOLD) else ([], [])
        router = simple_routers(router, every, tuned)[best]
        text = (
            f'The router is the simpler policy "{best}", since cross-validation on the training tasks favoured it over '
            f"the trained network (utility {means[best]:.2f} against {means[NETWORK]:.2f}). More tasks would help."
        )
    return router, {"policy": best, "text": text, "cross_validation": means}


def folds_of(recorded: Recorded, folds: int) -> np.ndarray:
    """[tasks]: the fold of each, in the order of the questions' hashes. The tasks of a group share one."""
    return np.unique(question_hashes(recorded, recorded.tasks["group"].to_numpy()), return_inverse=True)[1] % folds


def _utilities(router: Router, replay: Replay, weights: Sequence[float]) -> np.ndarray:
    """[held-out tasks], as a mean over the weights and over some orders of each agent's samples."""
    tasks, totals = replay.tasks("test", covered=True), []
    repeats = max(min(_EPISODES // len(tasks), max(replay.pool.calls[agent] for agent in replay.pool.answerers)), 1)
    for weight in weights:
        start = replay.start(np.tile(tasks, repeats), weight)
        replay.shuffle_samples(start, np.random.default_rng(0))
        played = play(replay, partial(router.workflow.act, router.policy), start)
        totals.append(100 * (played.score - weight * played.cost))
    return np.reshape(totals, (-1, len(tasks))).mean(0)


def _error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(len(values)))
