"""Training one router on a collector's episodes. Only training tasks shape it; validation tasks only measure it."""

import gc
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback

from puppeteer.estimators.encoders.devices import chosen_device
from puppeteer.evaluation.curves import measured
from puppeteer.evaluation.settings import curve_weights
from puppeteer.recording.caller import SpendLimit
from puppeteer.rollout.call_collector import CallCollector
from puppeteer.rollout.gym.making import Source
from puppeteer.rollout.gym.vec_env import make_vec_env
from puppeteer.rollout.play import with_curve
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.training.base import RouterPPO, one_thread
from puppeteer.training.imitation import imitate_cascade
from puppeteer.training.ppo import GroupPPO, Phase
from puppeteer.training.progress import Progress, history
from puppeteer.training.settings import Online, Training

log = logging.getLogger(__name__)


class Trainer:
    """It builds the model, gives it its starting weights, and runs it with the run folder's callback."""

    def __init__(
        self, collector: ReplayCollector | CallCollector, settings: Training, earlier: Router | None = None
    ) -> None:
        """`earlier` is a router to start from, in place of the one in `warm_start`."""
        self.source, self.settings, algorithm = Source(collector), settings, settings.algorithm
        self._earlier = earlier or (warm_router(settings, collector.workflow.kind) if settings.warm_start else None)
        stock = algorithm.kind == "maskable_ppo"
        env = make_vec_env(self.source, algorithm.groups if stock else 1, varied=True)
        options: dict[str, Any] = {
            "width": settings.policy.width,
            "seed": settings.seed,
            "device": chosen_device(settings.device),
        }
        self.model = (RouterPPO if stock else GroupPPO)(env, **options, **algorithm.model_dump())

    def begin(self) -> None:
        """Set the weights from which the first round starts."""
        if self._earlier:
            self.model.network.adopt(self._earlier.network, self._earlier.layout)
        elif isinstance(collector := self.source.collector, ReplayCollector):
            imitate_cascade(self.model, collector.replay, collector.conditions)

    def fit(self, folder: Path | None = None, callbacks: Sequence[BaseCallback] = ()) -> None:
        """Run the algorithm's rounds. With a folder, write metrics and checkpoints to it, and resume from them."""
        rounds = range(self.settings.algorithm.rounds)
        self._learn(rounds, [*callbacks, *([Progress(folder, self.model, rounds, self.validate)] if folder else [])])

    def fit_live(self, collector: CallCollector, online: Online, folder: Path) -> dict[str, Any]:
        """Run rounds that make calls, and return an account of them with those of earlier runs in the same folder."""
        rounds, facts = range(collector.first_round, collector.first_round + online.rounds), {}
        progress = Progress(folder, self.model, rounds)
        if isinstance(self.model, GroupPPO):
            self.model.phase = Phase(collector, online, online.pace, rounds.start)
        gc.freeze()  # or each full collection would walk all of torch, with every call waiting
        try:
            self._learn(rounds, [progress])
        except SpendLimit as limit:
            log.warning("Live training ends early: %s", limit)
            facts["stopped"] = str(limit)
            collector.loop.run(collector.cancel())
        finally:
            gc.unfreeze()
            progress.save()
        played = history(folder)[rounds.start :]
        return facts | {"rounds": len(played), "dropped_episodes": sum(one.get("dropped", 0) for one in played)}

    def router(self) -> Router:
        router = self.model.router()
        earlier = self._earlier.trained_on if self._earlier else router.trained_on
        return replace(router, trained_on=np.union1d(router.trained_on, earlier))

    def measured(self, weights: Sequence[float] | None = None) -> Router:
        """The router with its curve on the validation tasks, which turns a spend or a quality into a weight."""
        router, collector = self.router(), self.source.collector
        with one_thread():
            if isinstance(collector, ReplayCollector):
                return measured(router, collector.replay)
            router = router.changed(curve_tasks=len(collector.validation))
            weights = weights or curve_weights(*router.weight_range)
            return with_curve(router, {weight: collector.validate(router.choose, weight) for weight in weights})

    def validate(self) -> dict[str, float]:
        """The mean utility on the validation tasks, if there are any, over four weights across the trained range."""
        collector = self.source.collector
        choose = Router(collector.workflow, self.model.network.arrays()).choose
        weights = collector.conditions.typical_weights
        utilities = [
            100 * (one[0] - weight * one[1]) for weight in weights if (one := collector.validate(choose, weight))
        ]
        return {"validation_utility": float(np.mean(utilities))} if utilities else {}

    def _learn(self, rounds: range, callbacks: list[BaseCallback]) -> None:
        model = self.model
        with one_thread():
            if model.round == 0:
                self.begin()
            if isinstance(model, GroupPPO):
                model.learn(callback=callbacks, reset_num_timesteps=False)
            elif model.round < rounds.stop:
                steps = (rounds.stop - model.round) * model.n_envs * model.n_steps
                model.learn(steps, callbacks, reset_num_timesteps=False)


def warm_router(settings: Training, kind: str = "pool") -> Router:
    router = Router.load(settings.warm_start or "")
    if not router.network and (checkpoint := (settings.warm_start or Path()) / "checkpoint.safetensors").exists():
        router = router.changed(network=RouterPPO.load(checkpoint).network.arrays())  # a simpler policy was shipped
    if router.workflow.kind != kind or not router.network:
        raise PuppeteerError(
            f"warm_start needs a router that was trained for a {kind} workflow, and {settings.warm_start} is none"
        )
    if (width := len(router.network["hidden"])) != settings.policy.width:
        raise PuppeteerError(f"the router in {settings.warm_start} has a width of {width}; add policy.width={width}")
    return router
