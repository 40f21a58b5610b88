"""The transformer policy's part in training: it corrects a replay's estimates, which the network then learns from."""

import logging
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from puppeteer.estimators.encoders.converting import converted
from puppeteer.estimators.encoders.transformer import Transformer
from puppeteer.estimators.heads import Lessons, answered, copied, read_with, ridge_scores
from puppeteer.rollout.prepare import with_belief
from puppeteer.rollout.replay import Replay
from puppeteer.router.policy.heads import Heads
from puppeteer.training.right_tuning import tuned_scores
from puppeteer.training.settings import Training

log = logging.getLogger(__name__)


class Encoding:
    """`replay` has held-out logits for the training tasks. Any LoRA weights stay until `stack` ends."""

    def __init__(
        self, plain: Replay, settings: Training, transformer: Transformer, folder: Path | None, stack: ExitStack
    ) -> None:
        self.plain, self.transformer = plain, transformer
        policy, recorded, width = settings.policy, plain.recorded, transformer.width
        self.lessons = lessons = Lessons.of(recorded, plain.readings, width)
        blank = np.zeros((width + 2, len(plain.pool.agents)), np.float32), np.zeros(2 * width + 2, np.float32)
        heads = Heads(transformer.vectors, policy.reads_jointly, *blank)
        log.info("Reading the training tasks with %s on %s", policy.encoder, transformer.device)
        if policy.finetune in ("right", "both"):
            question, reply = tuned_scores(transformer, heads, lessons, settings.seed, folder, stack)
        else:
            question, reply = ridge_scores(heads, lessons, plain.estimates.skill)
        self.heads = replace(heads, question=question.head, reply=reply.head)
        verdicts = ("improves on" if one.head.any() else "adds nothing to" for one in (question, reply))
        log.info("In cross-validation, the encoder %s the words of questions, and %s those of replies", *verdicts)

        readings = copied(plain.readings)
        readings.prior[lessons.tasks] = question.held_out
        readings.evidence[answered(recorded, lessons.tasks)] = reply.held_out
        read_with(self.heads, recorded, plain.readings, np.setdiff1d(plain.tasks("train"), lessons.tasks), readings)
        self.replay = with_belief(Replay(plain.pool, plain.estimates, recorded, readings))
        self._read: dict[str, Heads] = {}

    def read(self, split: str) -> None:
        """Bring a held-out split up to date with `heads`, in fp32 as the router will read it in use."""
        if self._read.get(split) is not self.heads:
            exact = replace(self.heads, encoder=partial(self.transformer.vectors, exact=True))
            read_with(exact, self.plain.recorded, self.plain.readings, self.plain.tasks(split), self.replay.readings)
            self._read[split] = self.heads

    def finish(self) -> None:
        """From here on the replay's estimates need no torch."""
        self.read("validation")
        self.read("test")
        heads = replace(self.heads, encoder=converted(self.transformer))
        self.replay.estimates = replace(self.replay.estimates, heads=heads)
