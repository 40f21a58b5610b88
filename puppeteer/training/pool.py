"""What `puppeteer train` does for a pool: it fits on the recording, and measures on the test split or by folds."""

import hashlib
import logging
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from threadpoolctl import threadpool_limits

from puppeteer.evaluation.curves import measured
from puppeteer.evaluation.replay_testbed import ReplayTestbed, held_out
from puppeteer.evaluation.trial import LEARNED, UNCUT, Incomparable, Testbed, Trial, run_trial
from puppeteer.models.function import Function
from puppeteer.pool.environment import Environment
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.rollout.play import with_curve
from puppeteer.rollout.prepare import fit_replay, pool_of, question_hashes, replay_for
from puppeteer.rollout.prices import remembered_prices
from puppeteer.rollout.replay import Replay
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router import Router
from puppeteer.training.base import one_thread
from puppeteer.training.live_pool import LivePool
from puppeteer.training.run_folder import begun_by_first_release, check_claim
from puppeteer.training.selection import AS_TRAINED, folds_of, select
from puppeteer.training.settings import Training, TrainSettings
from puppeteer.training.trainer import Trainer

if TYPE_CHECKING:  # it needs an extra
    from puppeteer.estimators.encoders.transformer import Transformer

log = logging.getLogger(__name__)

_FOLD_ROUNDS = 100  # of training on a fold of a small pool, where more would add little


def fit_pool(
    replay: Replay,
    settings: Training,
    folder: Path | None = None,
    transformer: "Transformer | None" = None,
    earlier: Router | None = None,
) -> tuple[Trainer, Replay]:
    """Train on a replay. With a transformer, the replay that comes back is one that it has read."""
    if transformer is None:
        trainer = Trainer(
            ReplayCollector(replay, settings.reward, settings.conditions.for_pool(replay)), settings, earlier
        )
        trainer.fit(folder)
        return trainer, replay
    from puppeteer.training.encoding import Encoding
    from puppeteer.training.ppo_tuning import EncoderRounds

    # The heads' sums would depend on the number of cores. torch, which runs the encoder, keeps its threads.
    with threadpool_limits(1, "blas"), ExitStack() as stack:
        encoding = Encoding(replay, settings, transformer, folder, stack)
        encoding.read("validation")
        collector = ReplayCollector(encoding.replay, settings.reward, settings.conditions.for_pool(replay))
        trainer, in_ppo = Trainer(collector, settings, earlier), settings.policy.finetune in ("ppo", "both")
        trainer.fit(folder, [EncoderRounds(encoding, collector, settings, trainer.model, stack)] if in_ppo else [])
        encoding.finish()
    return trainer, encoding.replay


def selected(router: Router, replay: Replay, settings: Training) -> tuple[Router, dict[str, Any]]:
    """The trained router or a simpler one in its place, and what eval.json says of that choice."""
    if not settings.algorithm.fallback or settings.warm_start:  # a router to start from has seen every fold
        return router, AS_TRAINED
    rounds = {"rounds": min(settings.algorithm.rounds, _FOLD_ROUNDS)}
    shorter = settings.model_copy(update={"algorithm": settings.algorithm.model_copy(update=rounds)})

    def fit(recorded: Recorded) -> tuple[Router, Replay]:
        if replay.estimates.heads:  # an encoder is slow to fit again, and its readings are held-out ones already
            fold = Replay(replay.pool, replay.estimates, recorded, replay.readings)
        else:
            fold = fit_replay(replay.pool, recorded, replay.pool.cost_unit, settings.policy.cut_offs)
        return fit_pool(fold, shorter)[0].router(), fold

    with one_thread():
        return select(router, replay, fit, settings.conditions.typical_weights)


class PoolRun:
    def __init__(
        self,
        env: Environment,
        settings: TrainSettings,
        out: Path,
        transformer: "Transformer | None",
        callables: Mapping[str, Function] | None,
        stack: ExitStack,
    ) -> None:
        self.env, self.settings, self.out, self.transformer = env, settings, out, transformer
        self.facts: dict[str, Any] = {}
        self.live = LivePool(env, settings, callables) if settings.live else None
        if self.live:
            check_claim(out, {"training_data": self.live.fingerprint})
        self.recorded = recorded = self.live.record_pilot() if self.live else read_recorded(env)
        pool = replace(pool_of(env, recorded), paths=settings.paths)
        if begun_by_first_release(out):
            pool = replace(pool, max_steps=env.spec.workflow.max_steps)
        self._fit = partial(fit_replay, pool, cut_offs=settings.policy.cut_offs)
        self.replay = self._fit(resplit(recorded, np.zeros(len(recorded.tasks), bool)) if settings.folds else recorded)
        if self.live:
            held_out(self.replay, question_hashes(recorded, self.replay.training_tasks))
        self.fingerprint = self.live.fingerprint if self.live else _fingerprint(self.replay)
        self._fitted: Replay | None = None

    def fit(self) -> Router:
        return self._trained().changed(prices=remembered_prices(self.env, self.recorded))

    def _trained(self) -> Router:
        trainer, self.replay = fit_pool(self.replay, self.settings, self.out, self.transformer)
        if not self.live:
            router, self.facts["shipped"] = selected(trainer.router(), self.replay, self.settings)
            with one_thread():
                return measured(router, self.replay)
        self.facts["live"] = self.live.play_rounds(trainer, self.out)
        # One pass over each task, with the pilot's estimates, gains next to nothing on real pools. This gains a point.
        log.info("Training on every call so far")
        called = self._fit(self.live.called(), self.replay.pool.cost_unit)
        router = fit_pool(called, self.settings, None, self.transformer, self.live.start_from(trainer))[0].measured()
        # Not the live tasks: those that came to be fully recorded are the hard ones, and would mistune the baselines.
        self._fitted, self.replay = self.replay, replay_for(router, self.env, self.recorded)
        return router

    def measure(self, router: Router) -> tuple[Router, Trial, Testbed]:
        settings = self.settings
        weights = settings.eval.all_weights(router.weight_range)
        if not settings.folds:
            replayed = ReplayTestbed(router, self.replay, settings.eval.decline, self._fitted)
            if self.live and self.live.plan.deep and self._fitted:
                return self.live.measure_deeply(replayed, self._fitted)
            return router, run_trial(router, replayed, weights, settings.eval.cost_weights), replayed
        self.facts["folds"] = settings.folds
        trial, testbed = self._cross_validate(weights)
        curves = {"curve": UNCUT, "curve_with_cut_offs": LEARNED} if UNCUT in trial.outcomes else {"curve": LEARNED}
        for name, policy in curves.items():
            router = with_curve(router, {weight: trial.at(policy, weight).means() for weight in weights}, name)
        return router.changed(curve_tasks=len(trial.tasks)), trial, testbed

    def _cross_validate(self, weights: list[float]) -> tuple[Trial, Testbed]:
        """Each task is held out once, from a router, estimates and baselines that are fitted on the other folds."""
        whole, settings, folds = self.replay, self.settings, self.settings.folds or 0
        fold_of = folds_of(whole.recorded, folds)
        trials, problem = [], Incomparable("cross-validation needs at least two different questions")
        for fold in range(fold_of.max() + 1 if fold_of.any() else 0):
            log.info("Fold %d of %d", fold + 1, folds)
            replay = self._fit(resplit(whole.recorded, fold_of == fold), whole.pool.cost_unit)
            seen = question_hashes(replay.recorded, replay.training_tasks)
            try:
                held_out(
                    replay,
                    np.union1d(seen, Router.load(settings.warm_start).trained_on) if settings.warm_start else seen,
                )
            except Incomparable as why:  # in sparse logs, a fold may hold no task that is fully recorded
                problem = why
                continue
            trainer, replay = fit_pool(replay, settings, self.out / "folds" / str(fold + 1), self.transformer)
            router = selected(trainer.router(), replay, settings)[0]
            testbed = ReplayTestbed(router, replay, settings.eval.decline)
            trials.append(run_trial(router, testbed, weights, settings.eval.cost_weights))
        if not trials:
            raise problem
        return Trial.pooled(trials), testbed


def resplit(recorded: Recorded, test: np.ndarray) -> Recorded:
    return replace(recorded, tasks=recorded.tasks.with_columns(split=np.where(test, "test", "train")))


def _fingerprint(replay: Replay) -> str:
    """Of what training reads. It leaves out fitted values, which may differ in their last bits on another machine."""
    tasks = replay.tasks("train")
    rows = np.flatnonzero(np.isin(replay.recorded.steps["task"].to_numpy(), tasks))
    digest = hashlib.sha256(repr(replay.pool).encode() + question_hashes(replay.recorded, tasks).tobytes())
    lengths = replay.recorded.steps["text"].str.len_bytes().to_numpy()
    plain = (
        Replay(replace(replay.pool, key_words=False), replay.estimates, replay.recorded, replay.readings)
        if replay.pool.key_words
        else replay
    )
    for column in (replay.score, replay.cost, plain.signature, lengths):
        digest.update(column[rows].tobytes())
    return digest.hexdigest()[:32]
