"""Fine-tuning the encoder to predict whether a reply is right, and how each agent will do on a question.

A tuned model is too sure of the tasks that it has seen, and a policy trained on those would trust it blindly. So each
task is scored by a model tuned without it, and the router gets a last one, tuned on them all.
"""

import logging
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError
from torch.nn.functional import binary_cross_entropy_with_logits
from tqdm import tqdm

from puppeteer.estimators.encoders.lora import FineTuner, Texts, with_lora
from puppeteer.estimators.encoders.transformer import Transformer
from puppeteer.estimators.heads import Lessons, Scores, answered, copied, read_with
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import replacing
from puppeteer.router.policy.heads import Heads
from puppeteer.router.storage import pack, unpack

log = logging.getLogger(__name__)

SAMPLE = 64  # tasks, which give the scale of the heads' inputs
_TASKS = 16  # in a step


def tuned_scores(
    transformer: Transformer, blank: Heads, lessons: Lessons, seed: int, folder: Path | None, stack: ExitStack
) -> tuple[Scores, Scores]:
    """The heads for questions and for replies. The transformer keeps its last LoRA weights until `stack` ends."""
    folds, recorded, plain, tasks = transformer.settings.right_folds, lessons.recorded, lessons.plain, lessons.tasks
    fold, held_out = lessons.question[tasks] % folds, copied(plain)
    for number in range(folds + 1):
        log.info("Fine-tuning %d of %d", number + 1, folds + 1)
        with ExitStack() as own:
            (stack if number == folds else own).enter_context(with_lora(transformer, seed))
            kept = folder and folder / "fine-tuned" / f"{number + 1}.safetensors"
            heads = _tuned(transformer, blank, replace(lessons, tasks=tasks[fold != number]), seed, kept)
            read_with(heads, recorded, plain, tasks[fold == number], held_out)
    question = Scores(heads.question, (held_out.prior - plain.prior)[tasks])
    reply = Scores(heads.reply, (held_out.evidence - plain.evidence)[answered(recorded, tasks)])
    return lessons.for_questions([[question]]), lessons.for_replies([[reply]])


def texts_of(lessons: Lessons, tasks: np.ndarray) -> tuple[Texts, np.ndarray]:
    """With the step of each reply. `tasks` is sorted."""
    recorded, plain, rows = lessons.recorded, lessons.plain, answered(lessons.recorded, tasks)
    questions, replies = recorded.tasks["question"].gather(tasks), recorded.steps["text"].gather(rows)
    asked = tasks.searchsorted(lessons.column("task")[rows])
    return Texts(questions.to_list(), plain.prior[tasks], replies.to_list(), asked, plain.evidence[rows]), rows


def _tuned(transformer: Transformer, blank: Heads, lessons: Lessons, seed: int, kept: Path | None) -> Heads:
    """A finished fine-tuning is kept in the run folder, so a resumed run repeats only the one that it was in."""
    if not len(lessons.tasks):
        return blank
    rng = np.random.default_rng(seed)
    tuner = FineTuner(transformer, blank, texts_of(lessons, np.sort(rng.permutation(lessons.tasks)[:SAMPLE]))[0])
    if kept and kept.exists():
        try:
            tuner.restore(unpack(kept.read_bytes()))
        except (SafetensorError, KeyError) as error:
            raise PuppeteerError(f"{kept} is damaged ({error}); delete it to fine-tune again") from error
        return tuner.heads()
    steps = -(-len(lessons.tasks) // _TASKS)
    epochs = (rng.permutation(lessons.tasks) for _ in range(transformer.settings.right_epochs))
    batches = [np.sort(batch) for epoch in epochs for batch in np.array_split(epoch, steps)]
    task, agent, score = map(lessons.column, ("task", "agent", "score"))
    for number, tasks in enumerate(tqdm(batches, unit="step", disable=None, leave=False)):
        (texts, rows), every = texts_of(lessons, tasks), np.flatnonzero(np.isin(task, tasks))
        prior, evidence = tuner.read(texts)
        cells = torch.tensor(tasks.searchsorted(task[every]) * prior.shape[1] + agent[every])
        logits = torch.cat([prior.flatten().index_select(0, cells), evidence])
        targets = torch.tensor(score[np.concatenate([every, rows])], dtype=torch.float32)
        loss = binary_cross_entropy_with_logits(logits, targets, reduction="sum") / max(len(targets), 1)
        tuner.step(loss, 1 - number / len(batches))
    if kept:
        with replacing(kept) as file:
            file.write(pack(tuner.snapshot(moments=False)))
    return tuner.heads()
