"""Fitting a router's estimates on the training tasks, and reading a whole recording with them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl
from scipy import sparse
from scipy.special import expit, logit

from puppeteer.estimators.linear import FOLDS, cross_fitted_by_agent, cross_fitted_ridge, regress_by_agent
from puppeteer.recording.replay import Recorded
from puppeteer.router.policy.estimates import MAX_LOGIT, Estimates, linear, question_inputs, reply_inputs
from puppeteer.router.policy.text import BUCKETS, Words, question_shape, read_words

MAX_FITTED_REPLIES = 200_000  # more would add memory, and next to no accuracy
_MANNER = np.float32(0.1)  # what a word counts for: about as much as in a TF-IDF vector of 100 words
_CHUNK = 1024  # texts read at once, so that their arrays stay in the processor's cache


@dataclass(frozen=True)
class Readings:
    """What the estimates make of a recording. For a task that they were fitted on, these are held-out values."""

    prior: np.ndarray  # [tasks, agents]
    cost: np.ndarray  # [tasks, agents]
    evidence: np.ndarray  # [steps]


def readings_of(estimates: Estimates, recorded: Recorded, splits: Sequence[str]) -> Readings:
    """Of every question, and of the replies in these splits. The evidence of any other reply is NaN."""
    prior, cost = np.zeros((2, len(recorded.tasks), len(estimates.skill)), np.float32)
    wanted = recorded.tasks["split"].is_in(splits).gather(recorded.steps["task"])
    readings = Readings(prior, cost, np.where(wanted, 0, np.nan).astype(np.float32))
    _read_questions(estimates, recorded, readings, np.arange(len(prior)))
    _read_replies(estimates, recorded, readings, np.flatnonzero(wanted & recorded.steps["answer"].is_not_null()))
    return readings


def fit_estimates(recorded: Recorded, train: np.ndarray, cost_unit: float) -> tuple[Estimates, Readings]:
    """`train` [tasks] marks the only tasks whose scores and costs are looked at. The belief is left blank."""
    steps, agents = recorded.steps, len(recorded.calls)
    task, agent, score = (steps[column].to_numpy() for column in ("task", "agent", "score"))
    fitted = np.flatnonzero(train)
    # Logs may hold a question under several task ids. Its repeats share a fold, or each would give the others away.
    first = recorded.tasks["group"].to_numpy()
    questions, question = np.unique(first[fitted], return_inverse=True)
    fold = np.zeros(len(train), np.intp)
    fold[fitted] = (np.random.default_rng(0).permutation(len(questions)) % FOLDS)[question]

    def per_cell(values: np.ndarray | None) -> np.ndarray:
        return np.bincount(task * agents + agent, values, len(train) * agents).reshape(-1, agents)[fitted]

    held = per_cell(None)
    scores, costs = (per_cell(values) / np.maximum(held, 1) for values in (score, steps["cost"].to_numpy() / cost_unit))
    estimates, inputs = _fit_questions(
        recorded.tasks["question"].gather(fitted), scores, costs, held > 0, fold[fitted], recorded.checkers
    )
    prior, cost = np.zeros((2, len(train), agents), np.float32)
    readings = Readings(prior, cost, np.zeros(len(steps), np.float32))
    prior[fitted], cost[fitted] = estimates.from_question_inputs(inputs)
    _read_questions(estimates, recorded, readings, np.flatnonzero(~train))

    answered = np.flatnonzero(steps["answer"].is_not_null())
    # Whole tasks are left out past the limit, since replies to one question share their words.
    share = MAX_FITTED_REPLIES / max(train[task[answered]].sum(), 1)
    learn = (train & (np.random.default_rng(0).random(len(train))[first] < share))[task[answered]]
    rows = answered[learn]
    if not {"tools", "schema"}.isdisjoint(recorded.needs(fitted)):
        estimates = replace(estimates, reads_calls=np.zeros(0, np.float32))
    estimates, evidence = _fit_replies(estimates, recorded, rows, prior[task[rows], agent[rows]], fold[task[rows]])
    readings.evidence[rows] = evidence
    _read_replies(estimates, recorded, readings, answered[~learn])
    return estimates, readings


def _fit_questions(
    questions: pl.Series,
    scores: np.ndarray,
    costs: np.ndarray,
    known: np.ndarray,
    fold: np.ndarray,
    checkers: Sequence[int],
) -> tuple[Estimates, np.ndarray]:
    """`scores`, `costs` and `known` are [tasks, agents]. The `checkers` have costs, and no scores."""
    texts = [questions.gather(chunk).to_list() for chunk in _chunks(np.arange(len(questions)))]
    words = [read_words(chunk) for chunk in texts]
    shape = np.concatenate([question_shape(*chunk) for chunk in zip(texts, words, strict=True)])
    matrix, rarity = _tf_idf(words)

    accuracy = (scores.sum(0) + 0.5) / (known.sum(0) + 1)
    mean_cost = costs.sum(0) / known.sum(0)
    scored = known & ~np.isin(np.arange(len(accuracy)), checkers)
    above = (scores - accuracy) * scored
    dearer = np.log((costs + 0.05 * mean_cost + 1e-30) / (1.05 * mean_cost + 1e-30)) * known
    ease, expense = above.sum(1) / scored.sum(1).clip(1), dearer.sum(1) / known.sum(1).clip(1)
    targets = np.column_stack([ease, expense - expense.mean(), above - ease[:, None]])
    present = np.column_stack([scored.any(1), known.any(1), scored])
    penalty = np.array([3, 1] + [5] * len(accuracy))
    weights, held_out = cross_fitted_ridge(matrix, targets, present, fold, penalty)

    inputs = question_inputs(shape, held_out)
    agent = np.nonzero(known)[1]
    # Agents succeed and fail together, so a task is worth less than its number of rows.
    shared = 10 * scored.sum(1).mean()
    asked, whose = np.nonzero(scored)
    success, _ = cross_fitted_by_agent(
        inputs[scored], scores[scored], whose, logit(accuracy), (shared, 100), fold[asked]
    )
    cost = regress_by_agent(inputs[known], dearer[known], agent, np.zeros(len(accuracy)), (shared, 30), logistic=False)
    cost[:, -1] -= np.log((np.exp(linear(inputs, cost)) * known).sum(0) / known.sum(0))  # so that the means match
    blank = np.zeros(0, np.float32)
    estimates = Estimates(
        logit(accuracy).astype(np.float32),
        mean_cost.astype(np.float32),
        np.column_stack([rarity, weights]).astype(np.float16),
        _range(inputs.reshape(-1, inputs.shape[2])),
        success,
        cost,
        reply_words=blank,
        reply_range=blank,
        right=blank,
        belief=blank,
    )
    return estimates, inputs


def _fit_replies(
    estimates: Estimates, recorded: Recorded, rows: np.ndarray, priors: np.ndarray, fold: np.ndarray
) -> tuple[Estimates, np.ndarray]:
    """Words get two scores: for the topic, from all of them, and for the manner, from the common ones of its own."""
    words, own, shapes = map(
        list, zip(*(estimates.read_replies(*_texts(recorded, c)) for c in _chunks(rows)), strict=True)
    )
    matrix, rarity = _tf_idf(words)
    agent, score = (recorded.steps[column].to_numpy()[rows] for column in ("agent", "score"))
    shape, base = np.concatenate(shapes), np.zeros(len(estimates.skill))

    def word_score(expected: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        surprise = (score - expit(expected))[:, None]
        return cross_fitted_ridge(matrix, surprise, np.ones(surprise.shape, bool), fold, 10)

    topic, by_topic = word_score(priors)
    kept = np.concatenate(own)
    kept &= (np.bincount(matrix.indices[kept], minlength=BUCKETS) > max(0.002 * len(rows), 5))[matrix.indices]
    matrix.data[:] = _MANNER * kept
    matrix.eliminate_zeros()
    inputs = reply_inputs(shape, priors)
    manner, by_manner = word_score(linear(inputs, regress_by_agent(inputs, score, agent, base, (10, 100))[agent]))

    inputs = reply_inputs(shape, priors, by_topic, by_manner)
    right, held_out = cross_fitted_by_agent(inputs, score, agent, base, (10, 100), fold)
    table = np.column_stack([rarity, topic, _MANNER * manner]).astype(np.float16)
    estimates = replace(estimates, reply_words=table, reply_range=_range(inputs), right=right)
    return estimates, estimates.from_reply_inputs(inputs, agent) if held_out is None else held_out.clip(
        -MAX_LOGIT, MAX_LOGIT
    )


def _read_questions(estimates: Estimates, recorded: Recorded, readings: Readings, tasks: np.ndarray) -> None:
    for chunk in _chunks(tasks):
        questions = recorded.tasks["question"].gather(chunk).to_list()
        readings.prior[chunk], readings.cost[chunk] = estimates.of_questions(questions)


def _read_replies(estimates: Estimates, recorded: Recorded, readings: Readings, rows: np.ndarray) -> None:
    task, agent = (recorded.steps[column].to_numpy() for column in ("task", "agent"))
    for chunk in _chunks(rows):
        replies, answers, questions, asked = _texts(recorded, chunk)
        priors = readings.prior[task[chunk], agent[chunk]]
        readings.evidence[chunk] = estimates.of_replies(replies, answers, agent[chunk], priors, questions, asked)


def _chunks(indices: np.ndarray) -> Iterator[np.ndarray]:
    return (indices[start : start + _CHUNK] for start in range(0, len(indices), _CHUNK))


def _texts(recorded: Recorded, rows: np.ndarray) -> tuple[list[str], list[str], list[str], np.ndarray]:
    steps = recorded.steps.select("task", "text", "answer")[rows]
    tasks, asked = np.unique(steps["task"].to_numpy(), return_inverse=True)
    return steps["text"].to_list(), steps["answer"].to_list(), recorded.questions(tasks), asked


def _tf_idf(chunks: list[Words]) -> tuple[sparse.csr_array, np.ndarray]:
    """The texts as rows, and each bucket's rarity. It empties `chunks`, to hold the words only once."""
    texts = sum(len(words.written) for words in chunks)
    seen = np.sum([np.bincount(words.bucket, minlength=BUCKETS) for words in chunks], 0)
    rarity = (np.log((1 + texts) / (1 + seen)) + 1).astype(np.float16)
    blocks = []
    while chunks:
        words = chunks.pop(0)
        ends = np.cumulative_sum(words.per_text(), include_initial=True).astype(np.int32)
        parts = (words.unit_lengths(rarity), words.bucket.astype(np.int32), ends)
        blocks.append(sparse.csr_array(parts, shape=(len(words.written), BUCKETS)))
    return sparse.vstack(blocks, "csr"), rarity


def _range(inputs: np.ndarray) -> np.ndarray:
    return np.array([inputs.min(0), inputs.max(0)], np.float32)
