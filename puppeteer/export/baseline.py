"""A tuned baseline as a router, for pools where the evaluation shows that it is the one to ship."""

from dataclasses import replace
from typing import Literal

import numpy as np

from puppeteer.evaluation.baselines.tuning import Tuner
from puppeteer.evaluation.curves import measured
from puppeteer.evaluation.replay_testbed import held_out
from puppeteer.evaluation.settings import curve_weights
from puppeteer.rollout.prepare import question_hashes
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router

Baseline = Literal["cascade", "single", "vote"]


def baseline_router(router: Router, replay: Replay, baseline: Baseline = "cascade") -> Router:
    """Tuned as in an evaluation, on the train and validation tasks. `router` lends its pool and cost estimates."""
    tuning = held_out(replay, router.trained_on)[0]
    tuner, weights = Tuner(replay, tuning), curve_weights(*router.weight_range)
    if baseline == "cascade":
        cascades = tuner.plans(weights)[0]
    else:
        cascades = list(map(tuner.best_single if baseline == "single" else tuner.majority_vote, weights))
    tuned = Router(
        router.workflow.changed(
            pool=replace(replay.pool, paths=1), cascades=tuple(zip(weights, cascades, strict=True))
        ),
        weight_range=router.weight_range,
        prices=router.prices,
        trained_on=np.union1d(router.trained_on, question_hashes(replay.recorded, tuning)),
        command=router.command,
    )
    return measured(tuned, replay)
