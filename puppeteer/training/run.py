"""A whole run of `puppeteer train`: fit, train, save and evaluate, in a folder that belongs to this run alone."""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from puppeteer.estimators.encoders.devices import chosen_device
from puppeteer.evaluation.evaluate import write_results
from puppeteer.evaluation.trial import LEARNED, Incomparable, Trial, held_out, run_trial
from puppeteer.models.function import Function
from puppeteer.pool.environment import Environment, load_environment
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.rollout.play import with_curve
from puppeteer.rollout.prepare import fit_replay, pool_of, question_hashes, replay_for
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.training import run_folder
from puppeteer.training.settings import TrainSettings
from puppeteer.training.tracking import tracked
from puppeteer.training.trainer import Trainer, transformer_for, warm_router

if TYPE_CHECKING:
    from puppeteer.estimators.encoders.transformer import Transformer

log = logging.getLogger(__name__)


def train(
    settings: TrainSettings, command: str = "", callables: Mapping[str, Function] | None = None
) -> dict[str, Any]:
    """Return the contents of eval.json, or only a verdict if nothing can be compared.

    `callables` has the functions of models of kind callable, for a live run.
    """
    env = load_environment(settings.env)
    out = settings.folder(env.name)
    # All that can be refused is refused before anything is paid for or written.
    chosen_device(settings.device)
    if env.spec.pipeline and settings.policy.kind != "light":
        raise PuppeteerError(f"{env.name} is a pipeline, and policy=transformer serves only pools; leave it out")
    check_run(settings, env, out)

    with tracked(settings, env, out):
        if env.spec.pipeline:
            from puppeteer.training.pipeline import PipelineRun

            return PipelineRun(env, settings, out, command).run(callables)
        return _train_pool(env, settings, out, command, callables)


def check_run(settings: TrainSettings, env: Environment, out: Path) -> None:
    """The refusals that hold on any machine, so a sweep can make them before it starts a run elsewhere."""
    settings.eval.all_weights(settings.conditions.weight_range)
    if settings.warm_start:
        warm_router(settings, env.spec.pipeline.kind if env.spec.pipeline else "pool")
    run_folder.check_claim(out, settings.identity())


def _train_pool(
    env: Environment, settings: TrainSettings, out: Path, command: str, callables: Mapping[str, Function] | None
) -> dict[str, Any]:
    weights, live = settings.eval.all_weights(settings.conditions.weight_range), None
    transformer = transformer_for(settings)
    if settings.live:
        from puppeteer.training.live import LiveRun

        live = LiveRun(env, settings, callables)
        run_folder.check_claim(out, {"training_data": live.fingerprint})
    recorded = live.record_pilot() if live else read_recorded(env)
    pool = replace(pool_of(env, recorded), paths=settings.paths)
    replay = fit_replay(pool, _resplit(recorded, np.zeros(len(recorded.tasks), bool)) if settings.folds else recorded)
    if live:
        held_out(replay, question_hashes(recorded, replay.tasks("train")))

    with run_folder.locked(out):
        data = {"training_data": live.fingerprint if live else _fingerprint(replay)} | (
            {"encoder_identity": transformer.identity} if transformer else {}
        )
        run_folder.check_claim(out, settings.identity() | data)
        run_folder.write_config(out, settings.model_dump(mode="json") | data)
        facts: dict[str, Any] = {}
        trainer = Trainer(replay, settings, transformer)
        router = trainer.fit(out)
        replay = trainer.replay
        if live:
            router, facts["live"] = live.train(trainer, out)
            # Not the live tasks: those that came to be fully recorded are the hard ones, and would mistune baselines.
            replay = replay_for(router, env, recorded)
        router = replace(router, command=command)
        router.save(out / "router")
        log.info("The router is in %s", out / "router")
        try:
            if settings.folds:
                trial, facts["folds"] = _cross_validate(replay, settings, out, weights, transformer), settings.folds
                with_curve(router, dict(zip(weights, trial.outcomes[LEARNED], strict=True))).save(out / "router")
            else:
                trial = run_trial(Router.load(out / "router"), replay, weights)
        except Incomparable as why:
            return {"env": env.name, "verdict": {"result": "unproven", "text": f"The router is untested: {why}."}}
        log.info("The report is in %s", out / "report.html")
        return write_results(trial, replay, env.name, out, settings.eval, **facts)


def _cross_validate(
    whole: Replay, settings: TrainSettings, out: Path, weights: list[float], transformer: "Transformer | None"
) -> Trial:
    """Each task is held out once, from a router, estimates and baselines that are fitted on the other folds."""
    recorded, folds = whole.recorded, settings.folds or 0
    questions, question = np.unique(question_hashes(recorded, np.arange(len(recorded.tasks))), return_inverse=True)
    trials, problem = [], Incomparable("cross-validation needs at least two different questions")
    for fold in range(min(folds, len(questions)) if len(questions) > 1 else 0):
        log.info("Fold %d of %d", fold + 1, folds)
        replay = fit_replay(whole.pool, _resplit(recorded, question % folds == fold), whole.pool.cost_unit)
        trainer = Trainer(replay, settings, transformer)
        try:
            held_out(replay, trainer.router().trained_on)
        except Incomparable as why:  # in sparse logs, a fold may hold no task that is fully recorded
            problem = why
            continue
        router = trainer.fit(out / "folds" / str(fold + 1))
        trials.append(run_trial(router, trainer.replay, weights))
    if not trials:
        raise problem
    return Trial.pooled(trials)


def _resplit(recorded: Recorded, test: np.ndarray) -> Recorded:
    return replace(recorded, tasks=recorded.tasks.with_columns(split=np.where(test, "test", "train")))


def _fingerprint(replay: Replay) -> str:
    """Of what training reads. It leaves out fitted values, which may differ in their last bits on another machine."""
    tasks = replay.tasks("train")
    rows = np.flatnonzero(np.isin(replay.recorded.steps["task"].to_numpy(), tasks))
    digest = hashlib.sha256(repr(replay.pool).encode() + question_hashes(replay.recorded, tasks).tobytes())
    lengths = replay.recorded.steps["text"].str.len_bytes().to_numpy()
    for column in (replay.score, replay.cost, replay.signature, lengths):
        digest.update(column[rows].tobytes())
    return digest.hexdigest()[:32]
