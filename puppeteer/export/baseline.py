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
from puppeteer.router.workflows.pool.cascade import Cascade

Baseline = Literal["cascade", "threshold", "one-shot", "single", "vote"]


def baseline_router(router: Router, replay: Replay, baseline: Baseline = "cascade") -> Router:
    """Tuned as in an evaluation, on the train and validation tasks. It takes the estimates of `replay`."""
    tuning = held_out(replay, router.trained_on)[0]
    tuner, weights = Tuner(replay, tuning), curve_weights(*router.weight_range)
    if baseline in ("cascade", "threshold"):
        cascades = tuner.plans(weights)[baseline == "threshold"]
    elif baseline == "one-shot":
        cascades = [Cascade(())] * len(weights)
    else:
        cascades = list(map(tuner.best_single if baseline == "single" else tuner.majority_vote, weights))
    tuned = Router(
        replay.workflow.changed(
            pool=replace(replay.pool, paths=1), cascades=tuple(zip(weights, cascades, strict=True))
        ),
        weight_range=router.weight_range,
        prices=router.prices,
        trained_on=np.union1d(router.trained_on, question_hashes(replay.recorded, tuning)),
        command=router.command,
    )
    return measured(tuned, replay)
