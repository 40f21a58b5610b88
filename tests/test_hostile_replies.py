"""Everything that reads a model's text takes any text, in time linear in its length.

No test here is timed: on a megabyte, a quadratic match would take from minutes to hours.
"""

import re
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

import puppeteer
from puppeteer.graders.calls import verdict
from puppeteer.graders.scores import SCORES
from puppeteer.router.answers.extraction import EXTRACTORS, canonical, extract, signature
from puppeteer.router.workflows.pipeline.gate import MAX_REPLY, Invalid, admit, record, text
from puppeteer.router.workflows.vmao.plan import passages_of
from puppeteer.tasks.gold import read_gold
from puppeteer.tools.python import program_in

SCHEMA = record(answer=text(50))
GOLDS = {"number": "7", "choice": "B", "yes_no": "no", "exact": "x", "literal": "x", "f1": "x y", "coverage": "x, y"}
PIECES = [
    *(
        "1",
        "1,",
        "1.",
        "1 000",
        "1/",
        "1+1=",
        "1e9",
        "1e999",
        "10^",
        "0",
        "/0",
        " 1/2",
        "٣",
        "²",
        "\\frac{1}",
        "x^2",
        " or ",
    ),
    *("answer is ", "Answer: ", "####", "\\boxed{", '"answer":', "<answer>", "<think>", "</think>", "score: ", "/10"),
    *(
        "```",
        "```python\n",
        "def ",
        "a\n\n",
        "[s] ",
        "\\(",
        "\x1b[",
        "\u0301\u0316",
        "\uff9e\u0301",
        "\ufdfa",
        "1\u00a0",
    ),
    *(
        "答",
        "答案是",
        "答えは",
        "1万",
        "一",
        "one ",
        "１，",
        "A、",
        "选",
        "\nQ:",
        "<|a|>",
        "</s>",
        "~~~\n",
        "\\text{answer:}",
    ),
    *'{}[]($*"-.% \n\tAa\0',
]
replies = st.lists(st.sampled_from(PIECES) | st.text(max_size=2), max_size=20).map("".join)


def read_in_every_way(reply):
    for kind in EXTRACTORS.keys() - {"phrase"}:
        answer = canonical(kind, reply)
        assert (signature(answer, kind) == 0) == (answer is None)
    assert 0 <= (verdict(reply) or 0) <= 1
    assert len(program_in(reply)) <= len(reply)
    assert len(passages_of(reply, "tool")) <= 32
    with suppress(Invalid):
        assert len(admit(reply[:MAX_REPLY], SCHEMA)["answer"]) <= 50


@given(replies)
def test_any_reply_can_be_read(reply):
    read_in_every_way(reply)


@given(replies)
def test_any_reply_has_a_score(reply):
    assert all(0 <= puppeteer.grade(grader, reply, gold).score <= 1 for grader, gold in GOLDS.items())


@given(replies)
def test_any_gold_is_refused_or_equals_itself(gold):
    for grader in ("number", "choice", "yes_no", "exact", "literal", "f1"):
        wanted = read_gold(grader, gold)
        assert wanted is None or SCORES[grader](wanted, wanted) == 1
    assert read_gold("code", gold) is None  # none of these asserts anything


@given(replies)
def test_an_amount_is_plain_digits(reply):
    assert re.fullmatch(r"(-?[0-9]+(\.[0-9]+)?( or )?){0,2}", extract("number", reply) or "")


@given(replies, st.integers(0, 10))
def test_a_judges_last_score_counts(reply, score):
    assert verdict(f"<think>{reply}</think>Score: 3, I thought.\nScore: {score}/10") == score / 10


@given(st.text("abc =():\n", max_size=30), st.text("abc \n", max_size=10))
def test_fenced_code_is_found_among_prose(body, prose):
    program = f"def f():{body}".rstrip()
    assert extract("code", f"{prose}```python\n{program}\n```{prose}```\nf()\n```") == program


def megabyte_of(unit):
    return unit * (2**20 // len(unit))


@pytest.mark.parametrize("unit", ["\u0301\u0316", "\uff9e\u0301", "a\n\n", "score: ", "#"], ids=ascii)
def test_a_megabyte_of_accents_paragraphs_or_markers(unit):
    read_in_every_way(megabyte_of(unit))


@pytest.mark.slow
@pytest.mark.parametrize("unit", PIECES, ids=ascii)
def test_a_megabyte_of_anything(unit):
    for around in ("%s", "Answer: 0.%s!", "\\boxed{1%s}"):
        read_in_every_way(around % megabyte_of(unit))
