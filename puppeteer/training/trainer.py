"""Training one router on a replay. Only the training tasks shape it; the validation tasks only measure it."""

import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from puppeteer.estimators.encoders.devices import chosen_device, on_threads
from puppeteer.evaluation.settings import curve_weights
from puppeteer.recording.replay import Recorded
from puppeteer.rollout.experience import Chances, Experience, sample
from puppeteer.rollout.play import Outcomes, play, with_curve
from puppeteer.rollout.prepare import fit_replay, question_hashes
from puppeteer.rollout.replay import Replay
from puppeteer.router import BaseRouter, Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.workflows.pipeline.router import PipelineRouter
from puppeteer.router.workflows.pool.features import layout
from puppeteer.training.imitation import imitate_cascade
from puppeteer.training.ppo import GroupPPO
from puppeteer.training.run_folder import Progress
from puppeteer.training.settings import Training

if TYPE_CHECKING:  # they need an extra
    from puppeteer.estimators.encoders.transformer import Transformer
    from puppeteer.training.encoding import Encoding
    from puppeteer.training.ppo_tuning import EncoderRounds

CHECKPOINT_SECONDS = 2.0
_VALIDATIONS = 10  # in a run, for metrics.jsonl


class Trainer:
    """With the transformer policy, `fit` replaces `replay` by one that the encoder has read."""

    def __init__(
        self,
        replay: Replay,
        settings: Training,
        transformer: "Transformer | None" = None,
        earlier: BaseRouter | None = None,
    ) -> None:
        """`transformer` is from `transformer_for`, if the caller has loaded it. `earlier` overrides `warm_start`."""
        self.replay, self.settings, self._transformer = replay, settings, transformer or transformer_for(settings)
        self._encoding: Encoding | None = None
        device = chosen_device(settings.device)
        self.learner = GroupPPO(layout(replay.pool), settings.policy, settings.algorithm, settings.seed, device)
        self._tasks = replay.tasks("train")
        self._trained_on = np.unique(question_hashes(replay.recorded, self._tasks))
        self._earlier = earlier or (warm_router(settings) if settings.warm_start else None)
        if self._earlier:
            self._trained_on = np.union1d(self._trained_on, self._earlier.trained_on)

    def fit(self, folder: Path | None = None) -> Router:
        """With a folder, write metrics and checkpoints to it, and resume from them."""
        # The heads' sums would depend on the number of cores. torch, which runs the encoder, keeps its threads.
        with threadpool_limits(1, "blas"), ExitStack() as stack:
            self._play_rounds(folder, self._read_texts(folder, stack))
            if self._encoding:
                self._encoding.finish()
        with one_thread():
            return self.measured(self.router())

    def _read_texts(self, folder: Path | None, stack: ExitStack) -> "EncoderRounds | None":
        if not self._transformer:
            return None
        from puppeteer.training.encoding import Encoding
        from puppeteer.training.ppo_tuning import EncoderRounds

        self._encoding = Encoding(self.replay, self.settings, self._transformer, folder, stack)
        self.replay, in_ppo = self._encoding.replay, self.settings.policy.finetune in ("ppo", "both")
        return EncoderRounds(self._encoding, self.settings, self.learner, stack) if in_ppo else None

    def _play_rounds(self, folder: Path | None, tuning: "EncoderRounds | None") -> None:
        learner, rounds = self.learner, self.settings.algorithm.rounds
        progress = Progress(folder, learner) if folder else None
        if tuning and learner.round > tuning.first:
            tuning.encoding.heads = tuning.tuner.heads()  # as they were restored
        saved = time.monotonic()
        with one_thread(), tqdm(total=rounds, initial=min(learner.round, rounds), unit="round", disable=None) as bar:
            if learner.round == 0:
                self.begin()
            while learner.round < rounds:
                if tuning and learner.round >= tuning.first:
                    metrics = tuning.play_round()
                else:
                    metrics = learner.play_round(self.collect)
                bar.set_postfix_str(f"score {metrics['score']:.3f}, cost {metrics['cost']:.3f}", refresh=False)
                bar.update()
                if progress:
                    due = (rounds - learner.round) % max(rounds // _VALIDATIONS, 1) == 0
                    progress.log(metrics | (self.validate() if due else {}))
                    if learner.round == rounds or time.monotonic() - saved > CHECKPOINT_SECONDS:
                        progress.save()
                        saved = time.monotonic()

    def continued(self, recorded: Recorded) -> "Trainer":
        """One that fits the estimates afresh on a fuller recording, and goes on from this one's network."""
        replay = fit_replay(self.replay.pool, recorded, self.replay.pool.cost_unit)
        return Trainer(replay, self.settings, self._transformer, self.router())

    def begin(self) -> None:
        if self._earlier:
            self.learner.network.adopt(self._earlier.network, self._earlier.layout)
        else:
            imitate_cascade(self.learner, self.replay, self.settings.conditions)

    def collect(self, policy: Chances, groups: int, size: int, rng: np.random.Generator) -> Experience:
        episodes = self.settings.conditions.start(self.replay, self._tasks, groups, rng)
        return sample(self.replay, self.settings.reward, policy, episodes, size, rng)

    def router(self) -> Router:
        replay, weights = self.replay, self.settings.conditions.weight_range
        return Router(replay.pool, replay.estimates, self.learner.network.arrays(), weights, (), self._trained_on)

    def validate(self) -> dict[str, float]:
        """The mean utility on the validation tasks, if there are any, over four weights across the trained range."""
        tasks = self.replay.tasks("validation", covered=True)[:2000]
        if not len(tasks):
            return {}
        if self._encoding:
            self._encoding.read("validation")
        on = partial(self._play, self.router(), tasks)
        weights = np.geomspace(*self.settings.conditions.weight_range, 9)[1::2]
        return {"validation_utility": float(np.mean([on(weight).utility(weight) for weight in weights]))}

    def measured(self, router: Router) -> Router:
        """With its curve on the validation tasks, which turns a spend or a quality into a weight."""
        tasks = self.replay.tasks("validation", covered=True)
        weights = curve_weights(*router.weight_range) if len(tasks) else []
        return with_curve(router, {weight: self._play(router, tasks, weight) for weight in weights})

    def _play(self, router: Router, tasks: np.ndarray, weight: float) -> Outcomes:
        return play(self.replay, router.act, self.replay.start(tasks, weight), router.pool.paths)


def warm_router(settings: Training, workflow: str = "pool") -> BaseRouter:
    router: BaseRouter = Router.load(settings.warm_start or "")
    kind = router.pipeline.kind if isinstance(router, PipelineRouter) else router.workflow
    if kind != workflow or not router.network:
        raise PuppeteerError(
            f"warm_start needs a router that was trained for a {workflow} workflow, and {settings.warm_start} is none"
        )
    if (width := len(router.network["hidden"])) != settings.policy.width:
        raise PuppeteerError(f"the router in {settings.warm_start} has a width of {width}; add policy.width={width}")
    return router


def transformer_for(settings: Training) -> "Transformer | None":
    """Loaded, and known to convert, so that no training is spent on an encoder that a router could not run."""
    if settings.policy.kind == "light":
        return None
    from puppeteer.estimators.encoders.converting import converted
    from puppeteer.estimators.encoders.transformer import Transformer

    transformer = Transformer(settings.policy, settings.device)
    converted(transformer)
    return transformer


@contextmanager
def one_thread() -> Iterator[None]:
    """Matrices this small gain nothing from threads, and their sums would depend on the number of cores."""
    torch.set_flush_denormal(True)  # a decided policy has tiny probabilities, which are slow to compute with
    try:
        with on_threads(1), threadpool_limits(1):
            yield
    finally:
        torch.set_flush_denormal(False)
