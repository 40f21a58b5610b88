"""Fitting a transformer's heads on the training tasks, and reading a recording with them.

A head sees hundreds of numbers a text, and would learn the tasks by heart. So it is judged, and the policy is trained,
on held-out scores alone; and a head that does not clearly improve on the words is left at zero.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from puppeteer.estimators.estimates import MAX_FITTED_REPLIES, Readings
from puppeteer.estimators.linear import FOLDS, regress
from puppeteer.recording.replay import Recorded
from puppeteer.router.policy.heads import Heads, bounded, reply_inputs

_PENALTIES = (0.1, 0.3, 1, 3, 10, 30, 100)  # for inputs whose variances add up to 1
_CLEAR = 2.0  # standard errors by which a head must improve the held-out likelihood
_MOST_NUMBERS = 2**27  # of vectors that are held at once


class Scores(NamedTuple):
    """A linear model, and what it gave for texts that it had not seen."""

    head: np.ndarray  # shaped as in Heads
    held_out: np.ndarray  # shaped as the logits


@dataclass(frozen=True)
class Lessons:
    """The training tasks that heads learn from, and the words' logits on them. Past a limit, they are a sample."""

    recorded: Recorded
    plain: Readings
    tasks: np.ndarray
    question: np.ndarray  # [all tasks]: a random number from 0 up for each distinct question, which gives its fold

    @classmethod
    def of(cls, recorded: Recorded, plain: Readings, width: int) -> "Lessons":
        train = np.flatnonzero(recorded.tasks["split"] == "train")
        distinct, index = np.unique(recorded.tasks["group"].to_numpy()[train], return_inverse=True)
        question = np.zeros(len(recorded.tasks), np.intp)
        question[train] = np.random.default_rng(0).permutation(len(distinct))[index]
        share = min(MAX_FITTED_REPLIES, _MOST_NUMBERS // width) / max(len(answered(recorded, train)), 1)
        return cls(recorded, plain, train[question[train] < share * len(distinct)], question)

    def column(self, name: str) -> np.ndarray:
        return self.recorded.steps[name].to_numpy()

    def for_questions(self, candidates: Sequence[Sequence[Scores]]) -> Scores:
        """See `_stacked`. Scores are [tasks, agents]."""
        rows = np.flatnonzero(np.isin(self.column("task"), self.tasks))
        at = self.tasks.searchsorted(self.column("task")[rows]), self.column("agent")[rows]
        return self._stacked(candidates, self.plain.prior[self.tasks], at, rows)

    def for_replies(self, candidates: Sequence[Sequence[Scores]]) -> Scores:
        """See `_stacked`. Scores are for the steps that `answered` gives."""
        rows = answered(self.recorded, self.tasks)
        return self._stacked(candidates, self.plain.evidence[rows], (np.arange(len(rows)),), rows)

    def _stacked(
        self, candidates: Sequence[Sequence[Scores]], logits: np.ndarray, at: tuple[np.ndarray, ...], rows: np.ndarray
    ) -> Scores:
        """The best of each list of candidates, weighed with the words' logits: the head, and its held-out logits."""
        score, base = self.column("score")[rows], logits[at]

        def fitted(some: Sequence[Scores]) -> tuple[np.ndarray, np.ndarray]:
            """The weights of these scores, of the logit and of 1; and each step's log-likelihood."""
            inputs = np.column_stack([*(one.held_out[at] for one in some), base, np.ones(len(base))])
            spread = np.append(inputs[:, :-1].std(0) + 1e-6, 1)
            weights = regress(inputs / spread, score, np.ones(len(spread)), base) / spread
            stacked = base + inputs @ weights
            return weights, score * stacked - np.logaddexp(0, stacked)

        # Held-out scores of pure noise lean slightly the wrong way, which a negative weight would turn into a leak.
        tried = [[(one, *fitted([one])) for one in some] for some in candidates] if len(rows) else []
        useful = [[(fit.sum(), one) for one, weights, fit in some if weights[0] > 0] for some in tried]
        best = [max(some, key=lambda pair: pair[0])[1] for some in useful if some]
        while best and (weights := fitted(best)[0])[:-2].min() <= 0:
            best.pop(int(weights[:-2].argmin()))
        head = np.zeros_like(candidates[0][0].head, np.float32)
        if not best:
            return Scores(head, logits)
        question = np.unique(self.question[self.column("task")[rows]], return_inverse=True)[1]
        gains = np.bincount(question, fitted(best)[1] - fitted([])[1])
        if gains.sum() <= _CLEAR * np.sqrt(gains @ gains):
            return Scores(head, logits)
        held_out = logits * (1 + weights[-2]) + weights[-1]
        for weight, one in zip(weights, best, strict=False):
            head, held_out = head + weight * one.head, held_out + weight * one.held_out
        head[-2] += weights[-2]
        head[-1] += weights[-1]
        return Scores(head.astype(np.float32), bounded(held_out))


def answered(recorded: Recorded, tasks: np.ndarray) -> np.ndarray:
    """The steps of some tasks that gave an answer."""
    steps = recorded.steps
    return np.flatnonzero(np.isin(steps["task"].to_numpy(), tasks) & steps["answer"].is_not_null().to_numpy())


def ridge_scores(heads: Heads, lessons: Lessons, skill: np.ndarray) -> tuple[Scores, Scores]:
    """For a frozen encoder: the heads for questions and for replies."""
    recorded, tasks, agents = lessons.recorded, lessons.tasks, len(skill)
    task, agent, score = map(lessons.column, ("task", "agent", "score"))
    fold, questions = lessons.question[tasks] % FOLDS, heads.encoder(recorded.tasks["question"].gather(tasks).to_list())
    width = questions.shape[1]

    # Against each agent's skill alone: the words' held-out logits have seen the other folds, and would mislead.
    rows = np.flatnonzero(np.isin(task, tasks))
    cell, size = tasks.searchsorted(task[rows]) * agents + agent[rows], len(tasks) * agents
    surprise = np.bincount(cell, score[rows] - expit(skill)[agent[rows]], size)
    each = _ridge_path(questions, (surprise / np.bincount(cell, None, size).clip(1)).reshape(-1, agents), fold)
    ease = [Scores(*(part.mean(1, keepdims=True).repeat(agents, 1) for part in one)) for one in each]

    rows = answered(recorded, tasks)
    asked, surprise = tasks.searchsorted(task[rows]), score[rows] - expit(lessons.plain.evidence[rows])
    inputs = reply_inputs(heads.encoder(heads.texts(*_texts(recorded, rows))), questions[asked])
    halves = []
    for first in (0, width):
        path = _ridge_path(inputs[:, first : first + width], surprise[:, None], fold[asked])
        padded = (np.insert(head[:, 0], [width - first] * width, 0) for head, _ in path)
        halves.append([Scores(head, one.held_out[:, 0]) for head, one in zip(padded, path, strict=True)])
    return lessons.for_questions([each, ease]), lessons.for_replies(halves)


def read_with(heads: Heads, recorded: Recorded, plain: Readings, tasks: np.ndarray, into: Readings) -> None:
    """Write the corrected logits of some tasks and their replies."""
    size = _MOST_NUMBERS // 4 // len(heads.question)
    for start in range(0, len(tasks), size):
        some = tasks[start : start + size]
        into.prior[some] = heads.of_questions(recorded.tasks["question"].gather(some).to_list(), plain.prior[some])
    rows = answered(recorded, tasks)
    for start in range(0, len(rows), size):
        some = rows[start : start + size]
        into.evidence[some] = heads.of_replies(*_texts(recorded, some), plain.evidence[some])


def copied(readings: Readings) -> Readings:
    return replace(readings, prior=readings.prior.copy(), evidence=readings.evidence.copy())


def _texts(recorded: Recorded, rows: np.ndarray) -> tuple[list[str], list[str]]:
    """Each step's question and reply."""
    steps = recorded.steps.select("task", "text")[rows]
    return recorded.tasks["question"].gather(steps["task"]).to_list(), steps["text"].to_list()


def _ridge_path(inputs: np.ndarray, targets: np.ndarray, fold: np.ndarray) -> list[Scores]:
    """For each penalty, the mean of the folds' models. `targets` is [rows, targets]."""
    rows = max(len(inputs), 1)
    mean = (inputs.sum(0, np.float64) / rows).astype(np.float32)
    inputs, targets = inputs - mean, (targets - targets.sum(0) / rows).astype(np.float32)
    gram, moments = (inputs.T @ inputs).astype(np.float64), inputs.T @ targets
    penalties = np.array(_PENALTIES)[:, None, None] * (np.trace(gram) / rows + 1e-12)
    slopes, held_out = np.zeros((len(penalties), *moments.shape)), np.zeros((len(penalties), *targets.shape))
    for out in (fold == number for number in range(FOLDS)):
        left_out = inputs[out]
        spectrum, basis = np.linalg.eigh(gram - left_out.T @ left_out)
        models = basis @ (basis.T @ (moments - left_out.T @ targets[out]) / (spectrum.clip(0)[:, None] + penalties))
        slopes += models / FOLDS
        held_out[:, out] = left_out @ models.astype(np.float32)
    heads = (np.vstack([model, 0 * model[0], -mean @ model]) for model in slopes)
    return list(map(Scores, heads, held_out))
