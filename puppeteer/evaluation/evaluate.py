"""Evaluating a frozen policy, and writing eval.json, episodes.jsonl and report.html."""

import json
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from puppeteer.evaluation.advice import serve_command
from puppeteer.evaluation.call_testbed import CallTestbed, episodes_in_trial
from puppeteer.evaluation.episodes import write_episodes
from puppeteer.evaluation.recommended import money
from puppeteer.evaluation.replay_testbed import ReplayTestbed
from puppeteer.evaluation.report.page import report
from puppeteer.evaluation.report.samples import samples_of
from puppeteer.evaluation.results import results_of
from puppeteer.evaluation.settings import CURVE_WEIGHTS, EvalSettings
from puppeteer.evaluation.text import printable
from puppeteer.evaluation.trial import Testbed, Trial, run_trial
from puppeteer.models.function import Function
from puppeteer.pool.environment import Environment, load_environment
from puppeteer.pool.pipelines import at_prices_of, rules_router
from puppeteer.recording.estimate import episode_cost
from puppeteer.recording.replay import read_recorded
from puppeteer.recording.spending import agreed_limit
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.rollout.gym.making import PILOT, open_source
from puppeteer.rollout.live import router_for
from puppeteer.rollout.pilot import Splits, open_collector, run_pilot
from puppeteer.rollout.prepare import hash_questions, replay_for, replay_for_baselines
from puppeteer.rollout.prices import follow_prices
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import write_text
from puppeteer.router.policy.network import Observation
from puppeteer.router.workflows.protocol import Choose

log = logging.getLogger(__name__)


def evaluate(
    policy: Router | str | Path | Callable[[np.ndarray, np.ndarray], Any] | Any,
    env: str | Path | Environment,
    out: str | Path | None = None,
    *,
    eval: EvalSettings | Mapping[str, Any] | None = None,
    concurrency: int = 64,
    max_spend: float | None = None,
    callables: Mapping[str, Function] | None = None,
) -> dict[str, Any]:
    """Compare a policy with the baselines on an environment's test tasks, and return the contents of eval.json.

    Args:
        policy: A router or its folder; a Stable-Baselines3 model that takes masks; or a function from a batch of
            observations and their masks to one action each. The last two observe what `make_vec_env(env)` gives.
        env: A folder with env.yaml, or the name of a shipped environment.
        out: The folder for eval.json, episodes.jsonl and report.html. Without one, nothing is written.
        eval: The command's `eval.*` settings, such as `{"cost_weights": [0.02, 0.2]}`.
        concurrency: For a pipeline, which makes the calls that its recording lacks: calls in flight.
        max_spend: For a pipeline: the most that new calls may cost.
        callables: For a pipeline: a function for each model of kind callable.
    """
    settings = eval if isinstance(eval, EvalSettings) else EvalSettings.checked(eval or {}, "eval")
    env = env if isinstance(env, Environment) else load_environment(env)
    router = router_for(Path(policy), env) if isinstance(policy, str | Path) else policy
    router, choose = (router, None) if isinstance(router, Router) else (None, _as_choose(policy))
    folder = None if out is None else Path(out)
    taken = folder and (folder / "router" / "router.json").exists()
    if taken and (router is None or Router.load(out or "", onnx=False).fingerprint != router.fingerprint):
        # Its report would be lost, and its export would carry these figures.
        raise PuppeteerError(f"{folder} is the run folder of another router; give another out=")
    with EventLoop() as loop:
        if env.spec.pipeline if router is None else router.workflow.kind != "pool":
            calling = {"concurrency": concurrency, "callables": callables}
            router, testbed = _with_calls(router, env, settings, loop, max_spend, calling)
        else:
            router, testbed = _with_replay(router, env, settings)
        trial = run_trial(router, testbed, settings.all_weights(router.weight_range), settings.cost_weights, choose)
    saved = Path(policy) if isinstance(policy, str | Path) else None
    return write_results(trial, testbed, env, folder, settings, (), saved, router.checked_weight(None))


def write_results(
    trial: Trial,
    testbed: Testbed,
    env: Environment,
    out: Path | None,
    settings: EvalSettings,
    history: Sequence[Mapping[str, float]] = (),
    router: Path | None = None,
    default_weight: float | None = None,
    /,
    **facts: Any,
) -> dict[str, Any]:
    """Return the contents of eval.json, to which `facts` are added.

    Args:
        history: The metrics of training, for the report's curves.
        router: The router's folder, if it has one, for the command that serves it.
        default_weight: The weight that the router uses where it is given none.
    """
    results = results_of(trial, testbed, printable(env.name), settings.cost_weights) | testbed.facts(trial) | facts
    results["recommended"]["is_default"] = default_weight == trial.choice.weight
    results |= money(env, testbed, results)
    text = json.dumps(results, indent=1, ensure_ascii=False, allow_nan=False)
    if out:
        write_episodes(out / "episodes.jsonl", trial, testbed, settings.cost_weights)
        write_text(out / "eval.json", text + "\n")
        samples = samples_of(trial, testbed, results, _gold(env)) if settings.samples else []
        command = serve_command(results, router, env, out) if router else ""
        write_text(out / "report.html", report(results, history, samples, command))
        log.info("The report is in %s", out / "report.html")
    return json.loads(text)


def _gold(env: Environment) -> dict[str, str]:
    """The expected answers by task id. Imported logs keep only the scores."""
    return {task.task_id: task.gold for task in env.tasks()} if env.spec.tasks else {}


def _as_choose(policy: Any) -> Choose:
    if not callable(policy) and not hasattr(policy, "predict"):
        raise PuppeteerError(
            f"a {type(policy).__name__} is no policy; give a router, an SB3 model, or f(observations, masks) -> actions"
        )

    def choose(obs: Observation) -> np.ndarray:
        flat, masks = obs.flat(), obs.mask.copy()
        if (space := getattr(policy, "observation_space", None)) and space.shape != flat.shape[1:]:
            raise PuppeteerError(
                f"the model observes {space.shape}, but this environment gives {flat.shape[1:]}; "
                "train it on make_vec_env of the same environment"
            )
        if hasattr(policy, "predict"):
            actions = policy.predict(flat, action_masks=masks, deterministic=True)[0]
        else:
            actions = np.asarray(policy(flat, masks))
        if actions.shape != (len(flat),) or actions.dtype.kind not in "iu":
            raise PuppeteerError(f"the policy must give {len(flat)} whole numbers, one for each observation")
        if not ((actions >= 0) & (actions < masks.shape[1])).all() or not obs.mask[range(len(flat)), actions].all():
            raise PuppeteerError("the policy took a masked action; choose only among those whose mask is true")
        return actions.astype(np.intp)

    return choose


def _untrained_range(settings: EvalSettings) -> tuple[float, float]:
    """A policy that states no range of weights is charted over the usual one."""
    return min(CURVE_WEIGHTS[0], *filter(None, settings.cost_weights), 1), max(
        CURVE_WEIGHTS[-1], *settings.cost_weights
    )


def _with_replay(router: Router | None, env: Environment, settings: EvalSettings) -> tuple[Router, Testbed]:
    if router is None:
        source = open_source(env.folder)
        assert isinstance(source.collector, ReplayCollector)
        router, replay = source.router().changed(weight_range=_untrained_range(settings)), source.collector.replay
        return router, ReplayTestbed(router, replay, settings.decline)
    settings.all_weights(router.weight_range)
    recorded = read_recorded(env)
    played = ("validation", "test") if router.recommended_weight is None else ("test",)
    replay = replay_for(router, env, recorded, played)
    # The baselines are tuned at the environment's prices, so the router is told of those that have changed.
    repriced = follow_prices(router, env, recorded)
    if repriced.router is not router:
        router, replay = repriced.router, replay_for(repriced.router, env, recorded, played)
    replay.readings.cost[:] *= [repriced.factors.get(agent, 1) for agent in router.agents]
    return router, ReplayTestbed(router, replay, settings.decline, replay_for_baselines(router, env, recorded))


def _with_calls(
    given: Router | None,
    env: Environment,
    settings: EvalSettings,
    loop: EventLoop,
    max_spend: float | None,
    calling: Mapping[str, Any],
) -> tuple[Router, Testbed]:
    splits = Splits.of(env, settings.tuning_tasks)
    router = given or rules_router(env).changed(trained_on=hash_questions(task.question for task in splits.train))
    if not router.network:
        router = router.changed(weight_range=_untrained_range(settings))
    settings.all_weights(router.weight_range)  # refused before anything is paid for
    router, splits = at_prices_of(env, router), splits.without(router.trained_on)
    limit = agreed_limit(env, max_spend, lambda: episodes_in_trial(splits) * episode_cost(env))
    collector = open_collector(loop, env, router.workflow, splits, max_spend=limit, **calling)
    if given is None:
        run_pilot(collector, (splits.train or splits.test)[:PILOT])
    elif not router.workflow.mean_tokens:
        run_pilot(collector, splits.tuning or splits.test, reads_text=False)
    router = router.changed(workflow=collector.workflow)
    return router, CallTestbed(router, collector, splits, settings)
