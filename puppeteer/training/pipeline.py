"""What `puppeteer train` does for a pipeline. Its episodes branch too widely to be recorded first, so it trains live.

A pilot of the rules gives the cost unit and the text estimates. The untrained network follows the rules, and the
rounds go on from there.
"""

import logging
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from puppeteer.evaluation.call_testbed import CallTestbed, episodes_in_trial, paid_weights
from puppeteer.evaluation.trial import Testbed, Trial, run_trial
from puppeteer.models.function import Function
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import rules_router
from puppeteer.recording.estimate import episode_cost
from puppeteer.recording.spending import agreed_limit
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.rollout.pilot import Splits, open_collector, run_pilot
from puppeteer.rollout.prepare import hash_questions
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.training.base import checkpoint_layout
from puppeteer.training.live_pool import live_fingerprint
from puppeteer.training.progress import CHECKPOINT
from puppeteer.training.run_folder import check_claim
from puppeteer.training.settings import TrainSettings
from puppeteer.training.trainer import Trainer

if TYPE_CHECKING:  # it needs an extra
    from puppeteer.estimators.encoders.transformer import Transformer

log = logging.getLogger(__name__)

_BACKLOG = 4  # groups in flight for each slot, as a group's episodes share most of their calls


class PipelineRun:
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
        self.online = settings.simulation if env.simulated else settings.online
        rules, self.splits, self.trained_on = check_pipeline(settings, env)
        splits = self.splits
        self.fingerprint = rules.fingerprint + live_fingerprint(env, splits.train)
        check_claim(out, {"training_data": self.fingerprint})

        limit = agreed_limit(env, settings.max_spend, self._estimate)
        calling = {"concurrency": settings.concurrency, "max_spend": limit, "callables": callables}
        self.collector = open_collector(stack.enter_context(EventLoop()), env, rules.workflow, self.splits, **calling)
        self.collector.reward, self.collector.conditions = settings.reward, settings.conditions
        self.collector.groups_in_flight = _BACKLOG * settings.concurrency
        log.info("Running the rules on a pilot")
        # A pilot with outages may have had nothing to fit estimates on. A run that began without them goes on so.
        reads_text = settings.policy.reads_text and checkpoint_layout(out / CHECKPOINT) != rules.layout
        self._pilot = run_pilot(self.collector, splits.train[: self.online.pilot], reads_text)

    def fit(self) -> Router:
        settings, online, collector = self.settings, self.online, self.collector
        if self.transformer:
            collector.workflow = collector.workflow.changed(estimates=self._encoded(self.transformer))
        changes = online.model_dump(include={"rounds", "groups", "group_size", "epochs"})
        own = settings.model_copy(update={"algorithm": settings.algorithm.model_copy(update=changes)})
        trainer = Trainer(collector, own)
        self.facts["live"] = trainer.fit_live(collector, online, self.out)
        self._trainer = trainer
        return trainer.router().changed(trained_on=self.trained_on)

    def measure(self, router: Router) -> tuple[Router, Trial, Testbed]:
        settings = self.settings.eval
        weights = settings.all_weights(router.weight_range)
        curve = self._trainer.measured(
            [weight for weight in paid_weights(weights, settings.cost_weights) if weight]
        ).curve
        router = router.changed(curve=curve, curve_tasks=len(self.splits.tuning))
        testbed = CallTestbed(router, self.collector, self.splits, settings)
        trial = run_trial(router, testbed, weights, settings.cost_weights)
        if caller := self.collector.runner.caller:
            self.facts["live"] |= {"calls_made": caller.calls_made, "spent": caller.spent}
        return router, trial, testbed

    def _estimate(self) -> float:
        """As if each episode cost what one of the rules does, and a group's shared half their calls."""
        online = self.online
        training = len(self.splits.train[: online.pilot]) + online.rounds * online.groups * online.group_size / 2
        return (training + episodes_in_trial(self.splits)) * episode_cost(self.env)

    def _encoded(self, transformer: "Transformer") -> Any:
        """The pilot's estimates, with the heads of a transformer."""
        from puppeteer.training.encoding import Encoding

        if self._pilot is None:
            raise PuppeteerError(
                "the rules scored the same on every task of the pilot, so an encoder has nothing to learn; "
                "use a larger pilot, or policy=light"
            )
        with ExitStack() as stack:
            encoding = Encoding(self._pilot, self.settings, transformer, self.out, stack)
            encoding.finish()
        return encoding.replay.estimates


def check_pipeline(settings: TrainSettings, env: Environment) -> tuple[Router, Splits, np.ndarray]:
    """Refuse what cannot be trained, at no cost. Returns the rules, the tasks, and the training questions' hashes."""
    _refuse_idle_settings(settings, "simulation" if env.simulated else "online")
    if settings.policy.finetune in ("ppo", "both"):
        raise PuppeteerError("a pipeline cannot be replayed, which finetune=ppo needs; use policy.finetune=right")
    rules, splits = rules_router(env), Splits.of(env, settings.eval.tuning_tasks)
    if not splits.train:
        raise PuppeteerError("there are no training tasks; add tasks, or give some the split train")
    trained_on = np.union1d(rules.trained_on, hash_questions(task.question for task in splits.train))
    online = settings.simulation if env.simulated else settings.online
    return rules, splits.without(trained_on, online.test_tasks), trained_on


def _refuse_idle_settings(settings: TrainSettings, section: str) -> None:
    plain = TrainSettings()
    idle = [
        name for name in ("folds", "paths", "online", "simulation") if getattr(settings, name) != getattr(plain, name)
    ]
    idle += [
        f"algorithm.{name}"
        for name in ("rounds", "groups", "group_size", "imitation", *["epochs"] * (section == "simulation"))
        if getattr(settings.algorithm, name) != getattr(plain.algorithm, name)
    ]
    if idle := [name for name in idle if name != section]:
        raise PuppeteerError(
            f"{idle[0]} has no effect on this pipeline; its training is set by {section}.rounds, {section}.groups "
            f"and {section}.group_size"
        )
