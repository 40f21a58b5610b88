"""A whole run of `puppeteer train`: fit, save and evaluate, in a folder that belongs to this run alone."""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

from puppeteer.estimators.encoders.devices import chosen_device
from puppeteer.evaluation.evaluate import write_results
from puppeteer.evaluation.trial import Incomparable
from puppeteer.models.function import Function
from puppeteer.pool.environment import Environment, load_environment
from puppeteer.router.errors import PuppeteerError
from puppeteer.training import run_folder
from puppeteer.training.base import one_thread
from puppeteer.training.pipeline import PipelineRun, check_pipeline
from puppeteer.training.pool import PoolRun
from puppeteer.training.progress import history
from puppeteer.training.settings import Training, TrainSettings
from puppeteer.training.tracking import tracked
from puppeteer.training.trainer import warm_router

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
    settings = run_folder.as_begun(settings, out)
    # All that can be refused is refused before anything is paid for or written.
    chosen_device(settings.device)
    check_run(settings, env, out)
    with tracked(settings, env, out), ExitStack() as stack:
        transformer = transformer_for(settings)
        run = (PipelineRun if env.spec.pipeline else PoolRun)(env, settings, out, transformer, callables, stack)
        stack.enter_context(run_folder.locked(out))
        data = {"training_data": run.fingerprint} | ({"encoder_identity": transformer.identity} if transformer else {})
        run_folder.check_claim(out, settings.identity() | data)
        run_folder.write_config(out, settings.model_dump(mode="json") | data)

        router = run.fit().changed(command=command)
        router.save(out / "router")  # the evaluation may yet fail, or run into max_spend
        log.info("The router is in %s", out / "router")
        try:
            with one_thread():
                measured, trial, testbed = run.measure(router)
        except Incomparable as why:
            return {"env": env.name, "verdict": {"result": "unproven", "text": f"The router is untested: {why}."}}
        weight = trial.choice.weight
        measured.changed(recommended_weight=weight).save(out / "router")
        return write_results(trial, testbed, env, out, settings.eval, history(out), out, weight, **run.facts)


def check_run(settings: TrainSettings, env: Environment, out: Path) -> None:
    """The refusals that hold on any machine, so a sweep can make them before it starts a run elsewhere."""
    settings = run_folder.as_begun(settings, out)
    settings.eval.all_weights(settings.conditions.weight_range)
    kind = check_pipeline(settings, env)[0].workflow.kind if env.spec.pipeline else "pool"
    if settings.live and env.spec.outcomes:
        raise PuppeteerError(
            f"{env.name} was imported from logs; add calls with `puppeteer record`, and leave out live=true"
        )
    if settings.warm_start:
        warm_router(settings, kind)
    run_folder.check_claim(out, settings.identity())


def transformer_for(settings: Training) -> "Transformer | None":
    """Loaded, and known to convert, so that no training is spent on an encoder that a router could not run."""
    if settings.policy.kind == "light":
        return None
    from puppeteer.estimators.encoders.converting import converted
    from puppeteer.estimators.encoders.transformer import Transformer

    transformer = Transformer(settings.policy, settings.device)
    converted(transformer)
    return transformer
