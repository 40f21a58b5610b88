"""The answer and score of each logged call, and the grader to use where none is named."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache, partial

import polars as pl

from puppeteer.graders.scores import SCORES
from puppeteer.pool.spec import OutcomesSpec
from puppeteer.recording.importers.reads import helper_agents
from puppeteer.recording.importers.rows import check_answers
from puppeteer.router.answers.extraction import canonical, extract
from puppeteer.router.answers.numerals import NUMBER
from puppeteer.router.errors import PuppeteerError
from puppeteer.tasks.gold import read_gold, unreadable
from puppeteer.tasks.numbers import numbers, numeric_answers
from puppeteer.tasks.spec import ANSWER_KINDS
from puppeteer.tasks.tables import Table, quoted

_NEARLY_ALL = 0.95
_FEW_REPLIES = 10  # too few to tell that an agent's replies cannot be read
_BATCH = 10_000
_EVIDENCE = 2000  # rows that a choice of extractor is tried on
_WAITING = pl.col("score").is_null() & pl.col("gold").is_not_null()  # to be graded
_GOLD_SHAPES = {
    "number": re.compile(rf"(?s:.*####\s*)?[(−]?(?!-?0\d){NUMBER.pattern}(?:\s\d{{3}})*(?:[.,]\d+)?\s?[%€)]?"),
    "yes_no": re.compile(r"yes|no|true|false", re.I),
    "choice": re.compile(r"\(?[A-Za-z][).]?"),
}


@dataclass(frozen=True)
class Scored:
    table: Table  # with `answer` in canonical form and `score` filled in
    grader: str | None  # None if the logs' own scores were enough
    extractor: str | None
    given_by: list[str]
    notes: list[str]


def score_calls(
    table: Table, grader: str | None, has_answers: bool, decimal_commas: bool, settled: OutcomesSpec | None
) -> Scored:
    """A row's own score stands; one without is graded against its task's gold answer, or else stays without.

    `settled` says how the environment's earlier answers were read.
    """
    if grader is not None and grader not in ANSWER_KINDS:
        raise PuppeteerError(f'unknown grader "{grader}"; choose from {", ".join(ANSWER_KINDS)}')
    table = numbers(table, "score", decimal_commas, "give a number from 0 to 1, or true or false", most=1)
    table = table.having(pl.col("gold").str.strip_chars(), pl.col("response").fill_null(""))
    table = table.having(pl.col("gold").fill_null(pl.col("gold").drop_nulls().first().over("task_id")))
    helpers = helper_agents(table.cells)
    unlabelled = pl.col("score").is_null() & pl.col("gold").is_null()
    only_helps = pl.col("agent").is_in(helpers) & unlabelled.all().over("agent") & ~unlabelled.all()
    # Our server's log says who answers, and there few calls have a label.
    only_helps &= pl.col("tool").is_null() | pl.col("answer").is_null().all().over("agent")
    silent = pl.col("verdict").is_not_null() | only_helps
    answerless = table.cells.filter(silent).with_columns(answer=pl.lit(None, pl.String), score=0.0)
    table = replace(table, cells=table.cells.filter(~silent))
    _refuse_conflicting_scores(table)
    named, graded = grader, table.cells.select(_WAITING.any()).item()
    grader = named or _grader_for(table.cells["gold"])
    if not (named or graded or grader in _GOLD_SHAPES):
        grader = None  # the gold texts were a judge's references, for all we know
    extractor = (
        ANSWER_KINDS[grader] if grader else None if has_answers else None if settled else _extractor_for(table.cells)
    )
    if settled and extractor != settled.extractor:
        if named:
            raise PuppeteerError(
                f"this is a different environment, whose answers are read as {settled.extractor or 'given'}; leave "
                f"out grader={named}, or choose another out"
            )
        extractor = settled.extractor
        grader = None if extractor == "text" else _grader_of(extractor) or grader
    if extractor == "number":
        table = numeric_answers(table, ["gold", "answer"], decimal_commas)
    if has_answers:
        table = table.having(answer=_each(partial(canonical, extractor), table.cells["answer"]))
    else:
        table = replace(table, cells=read_answers(table.cells, extractor))
    if table.cells["answer"].is_null().all():
        source = "the column answer is empty" if has_answers else f"no response holds a {extractor} answer"
        raise PuppeteerError(f"{table.place}: {source}; check that column, and the choice of grader")
    if not has_answers:
        _refuse_unread_replies(table, extractor, helpers)
    # The last number of a reply that was cut off is no answer.
    unfinished = pl.col("cut_off").eq_missing("true") & (pl.col("score").fill_null(0) == 0)
    table = table.having(answer=pl.when(~unfinished).then("answer"))
    graded = graded and grader != "judge"  # `record` asks the judge, and the gold answer is its reference
    if grader and graded:
        table = _graded(table, grader)
        if not (named or settled) and not table.cells["score"].sum():
            raise PuppeteerError(
                f"{table.place}: by the {grader} grader every call is wrong; name the one that fits, as in grader=f1"
            )
    table, notes = _without_unreturnable(table, extractor, has_answers)
    given_by = _unreadable_agents(table.cells, extractor) if has_answers and extractor else []
    given_by += answerless.filter(pl.col("verdict").is_null())["agent"].unique(maintain_order=True).to_list()
    if has_answers:
        check_answers(table)
    table = replace(table, cells=pl.concat([table.cells, answerless], how="diagonal").sort("order"))
    return Scored(table, grader if graded else None, extractor, given_by, notes)


def read_answers(calls: pl.DataFrame, extractor: str | None) -> pl.DataFrame:
    """With `answer` read from each reply and its tool calls."""
    kind, calling = extractor or "text", calls["tool_calls"].is_not_null()
    answers = _each(partial(extract, kind), calls["response"])
    replies = calls.select("response", "tool_calls").filter(calling).iter_rows()
    read = pl.Series([extract(kind, text, json.loads(made)) for text, made in replies], dtype=pl.String)
    return calls.with_columns(answer=answers.scatter(calling.arg_true(), read) if len(read) else answers)


def score_waiting(calls: pl.DataFrame, grader: str | None, extractor: str | None, place: str) -> pl.DataFrame:
    """Grade the calls without a score whose task has a gold answer in another import."""
    known = calls.with_columns(pl.col("gold").fill_null(pl.col("gold").drop_nulls().last().over("task_id")))
    grader = grader or _grader_of(extractor)
    if grader not in SCORES or not known.select(_WAITING.any()).item():
        return calls
    graded = _graded(Table(f"{place}, with the calls already imported,", known.with_row_index("row", 1)), grader or "")
    return calls.with_columns(graded.cells["score"])


def _grader_of(extractor: str | None) -> str | None:
    return OutcomesSpec(path="", extractor=extractor).gold_grader


def _refuse_conflicting_scores(table: Table) -> None:
    """Some harnesses log a reply once for each way of scoring it. As samples, those rows would be false repeats."""
    if not table.cells["sample"].max():
        return
    reply = pl.when(pl.col("response") != "").then("response").otherwise("answer")
    unnamed = table.cells.filter(pl.col("call_id").is_null())  # calls with ids are known to be different calls
    scored = Table(table.place, unnamed.drop_nulls("score").with_columns(reply=reply).drop_nulls("reply"))
    call = ("task_id", "agent", "reply", "tool_calls")
    scored.having(first=pl.col("row").first().over(call), other=pl.col("score").first().over(call)).refuse(
        pl.col("score") != pl.col("other"),
        lambda row: (
            f"score is {row['score']:g}, but row {row['first']} gives {row['other']:g} to the same reply by "
            f"{quoted(row['agent'])}; give a reply one score (lm-eval writes a row for each filter: keep one filter)"
        ),
    )


def _refuse_unread_replies(table: Table, extractor: str | None, helpers: list[str]) -> None:
    """A reply that cannot be read is graded as wrong. If most are, in all or of one agent, the reading is at fault."""
    needs_answer = _WAITING & (pl.col("response") != "") & ~pl.col("agent").is_in(helpers)
    graded = Table(table.place, table.cells.filter(needs_answer))
    unread = pl.col("answer").is_null()
    of_its_agent = ((unread.mean() > 0.5) & (pl.len() >= _FEW_REPLIES)).over("agent")
    graded.refuse(
        unread & (of_its_agent | (unread.mean() > 0.5)),
        lambda row: (
            f"no {extractor} answer can be read in most replies, such as {quoted(row['response'])} by "
            f"{quoted(row['agent'])}; choose another grader, or add an answer or a score column"
        ),
    )


def _each(read: Callable[[str], str | None], texts: pl.Series) -> pl.Series:
    """In batches, since Python's strings take much room. A text that is its own answer is not copied."""
    parts, known = [texts.clear()], lru_cache(_BATCH)(read)
    for start in range(0, len(texts), _BATCH):
        batch = texts.slice(start, _BATCH)
        pairs = [(text, text if text is None else known(text)) for text in batch.to_list()]
        others = pl.Series([None if answer == text else answer for text, answer in pairs], dtype=pl.String)
        parts.append(batch.zip_with(pl.Series([answer == text for text, answer in pairs]), others))
    return pl.concat(parts)


def _grader_for(gold: pl.Series) -> str | None:
    """By the shape of the gold answers. A stray one does not change the grader: it is then reported with its row."""
    gold = gold.drop_nulls()
    if gold.is_empty():
        return None
    sample = gold.gather_every(1 + len(gold) // _EVIDENCE)
    for grader, shape in _GOLD_SHAPES.items():
        if sum(bool(shape.fullmatch(text)) for text in sample) > 0.75 * len(sample):
            return grader
    return "math" if sample.str.contains(r"\\(frac|sqrt|pi|boxed)").sum() > 0.02 * len(sample) else "exact"


def _extractor_for(cells: pl.DataFrame) -> str:
    """The kind of answer that explains the logs' own scores: on a task, a right reply's answer is the right one."""
    # Scores on the test split decide nothing.
    if cells.select((pl.col("tool_calls").fill_null("[]") != "[]").mean() > 0.5).item():
        return "tool_calls"
    rows = cells.filter(pl.col("split") != "test", pl.col("score").is_not_null()).sort("task_id", "row").head(_EVIDENCE)
    is_right = pl.col("score") == 1
    for kind in ("choice", "yes_no", "number", "exact"):
        tried = rows.with_columns(answer=_each(partial(extract, kind), rows["response"]))
        tried = tried.with_columns(first=pl.col("row").filter(is_right).first().over("task_id"))
        tried = tried.with_columns(right=pl.col("answer").filter(is_right).first().over("task_id"))
        others = tried.filter(pl.col("row") != pl.col("first"))
        agrees = (pl.col("answer") == pl.col("right")).fill_null(False)
        shares = [
            tried.select(pl.col("answer").filter(is_right).is_not_null().mean()).item(),
            others.select(agrees.filter(is_right).mean()).item(),
            others.select((agrees == is_right).mean()).item(),
        ]
        if all(share is not None and share >= _NEARLY_ALL for share in shares):
            return kind
    return "text"


def _graded(table: Table, grader: str) -> Table:
    needs = _WAITING
    if grader not in SCORES:
        table.refuse(needs, lambda _: f"score is empty, and the {grader} grader cannot run on logs; give the score")
    gold = table.cells.select(pl.when(needs).then("gold")).to_series()
    table = table.having(wanted=_each(partial(read_gold, grader), gold))
    table.refuse(needs & pl.col("wanted").is_null(), lambda row: unreadable(grader, row["gold"]))
    table.having(first=pl.col("row").filter(needs).first().over("task_id")).refuse(
        pl.col("wanted") != pl.col("wanted").drop_nulls().first().over("task_id"),
        lambda row: (
            f"gold is {quoted(row['gold'])}, but row {row['first']} gives the same task another; correct one, or "
            "give each its own task_id"
        ),
    )
    pairs = table.cells.select("answer", "wanted").drop_nulls().unique()
    pairs = pairs.with_columns(graded=pl.Series([SCORES[grader](*pair) for pair in pairs.rows()], dtype=pl.Float64))
    scores = table.cells.select("answer", "wanted").join(pairs, ["answer", "wanted"], "left", maintain_order="left")
    return table.having(score=pl.when(needs).then(scores["graded"].fill_null(0.0)).otherwise("score"))


def _without_unreturnable(table: Table, extractor: str | None, has_answers: bool) -> tuple[Table, list[str]]:
    """A call without an answer cannot be returned, so it earns nothing. Many such calls mean a wrong extractor."""
    lost = pl.col("answer").is_null() & (pl.col("score") > 0)
    count, scored = table.cells.select(lost.sum(), (pl.col("score") > 0).sum()).row(0)
    if count > (1 - _NEARLY_ALL) * scored:
        cause = (
            "answer is empty; fill it in, or remove the column"
            if has_answers
            else f"the response holds no {extractor} answer; choose another grader, or add an answer column"
        )
        table.refuse(lost, lambda row: f"score is {row['score']:g}, but {cause}")
    notes = [f"{count:,} calls have a score but no answer to return, so they count as wrong."] if count else []
    return table.having(score=pl.when(lost).then(0.0).otherwise("score")), notes


def _unreadable_agents(cells: pl.DataFrame, extractor: str) -> list[str]:
    """The agents whose logged answers are not what the extractor reads in their replies, such as a program's result."""
    rows = cells.filter(pl.col("row").cum_count().over("agent") <= _EVIDENCE)
    rows = rows.with_columns(read=read_answers(rows, extractor)["answer"])
    shares = rows.group_by("agent", maintain_order=True).agg(same=pl.col("answer").eq_missing(pl.col("read")).mean())
    return shares.filter(pl.col("same") < _NEARLY_ALL)["agent"].to_list()
