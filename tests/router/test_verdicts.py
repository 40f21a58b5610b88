"""Verdicts, the choice of a draft, logged reads and fixed plans, on states that are built by hand."""

from types import SimpleNamespace

import numpy as np
import pytest

from puppeteer.router.policy.belief import feature_count
from puppeteer.router.policy.estimates import Estimates
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.pool.masks import legal
from puppeteer.router.workflows.pool.pool import Pool
from puppeteer.router.workflows.pool.state import logged_reads, start
from puppeteer.router.workflows.pool.transition import Results, advance

CHECKED = Pool(("a", "sharp", "dull"), ("task", "latest", "latest"), (3, 1, 1), max_steps=9, checkers=(1, 2))
# An approval by `sharp` adds 2 to a draft's logit, and an objection takes 3. Two verdicts on one draft count 2/3 each.
RECORD = np.array([[2, 0.5], [-3, -0.5], [0.5, 0.5]], np.float32)
# `merge` was logged reading a draft and a critique of that draft, and each critique was made twice.
LOGGED = Pool(
    ("draft", "critic", "merge"),
    ("task", "logged", "logged"),
    (2, 4, 2),
    logged=((1, (((0,), 1),), 2), (2, (((1,), 1), ((0,), 1)), 1)),
)


def estimates_for(pool):
    """The belief in an answer is its votes, plus the mean support of its drafts."""
    belief = np.zeros(feature_count(pool), np.float32)
    belief[[0, -7]] = 1, bool(pool.checkers)
    fields = SimpleNamespace(verdicts=RECORD if pool.checkers else None)
    return SimpleNamespace(skill=np.zeros(3), belief=belief, support=lambda given: Estimates.support(fields, given))


def after(pool, *calls):
    """A call is an action's name, and an answer's signature or a verdict."""
    state = start(pool, np.zeros((1, len(pool.options))), np.ones((1, len(pool.options))), 0.1)
    for name, result in calls:
        option, value = np.array([pool.actions.index(f"call {name}")]), np.array([result])
        assert legal(pool, state)[0, option[0]], name
        results = Results(option, np.ones(1), value.astype(np.uint64), np.zeros(1), np.zeros(1, bool), value)
        advance(pool, estimates_for(pool), state, results)
    return state


def calls_allowed(pool, *calls):
    mask = legal(pool, after(pool, *calls))[0]
    return [pool.option_name(option) for option in np.flatnonzero(mask[: len(pool.options)])]


@pytest.mark.parametrize(
    ("verdicts", "belief"),
    [
        ([], 1),
        ([("sharp", 1)], 3),
        ([("dull", 1)], 1.5),
        ([("sharp", 0)], -2),
        ([("sharp", 0.5)], 0.5),
        ([("sharp", 1), ("dull", 0)], 2),
    ],
)
def test_a_verdict_enters_the_belief_by_its_checkers_record(verdicts, belief):
    state = after(CHECKED, ("a", 7), *verdicts)
    assert (state.belief[0, 0], state.step[0], state.checks[0]) == (pytest.approx(belief), 1, len(verdicts))


def test_a_checker_needs_a_draft_with_an_answer_that_it_has_not_read():
    assert calls_allowed(CHECKED) == calls_allowed(CHECKED, ("a", 0)) == ["a"]
    assert calls_allowed(CHECKED, ("a", 7), ("sharp", 0.5)) == ["a", "dull", "dull on the leading answer"]


def test_a_checker_can_be_sent_the_latest_draft_the_leader_or_its_rival():
    def targets(*more):  # of `sharp`
        return after(CHECKED, ("a", 7), ("a", 7), ("a", 8), *more).target[0, ::2].tolist()

    assert targets() == [2, 1, 2]
    assert targets(("sharp on the leading answer", 1)) == [2, 0, 2]
    assert targets(("dull on the leading answer", 1)) == [2, 0, 2]  # the least checked of its drafts
    assert targets(("sharp on its rival", 1)) == [-1, -1, 1]  # 8 now leads, by 3 to 2


def test_verdicts_count_against_the_step_limit():
    pool = Pool(CHECKED.agents, CHECKED.reads, CHECKED.calls, max_steps=3, checkers=(1, 2))
    assert calls_allowed(pool, ("a", 7), ("sharp", 1), ("dull", 1)) == []


def next_action(plan, *calls):
    state = after(CHECKED, *calls)
    return CHECKED.actions[plan.act(CHECKED, estimates_for(CHECKED), state, legal(CHECKED, state))[0]]


def test_a_fixed_plan_checks_each_draft_until_one_objects_and_returns_the_first_that_all_approve():
    plan, failed = Cascade((0, 0, 0), checkers=(1, 2)), [("a", 7), ("sharp", 0)]
    assert next_action(plan, ("a", 7)) == "call sharp"
    assert next_action(plan, *failed) == "call a"
    assert next_action(plan, *failed, ("a", 8), ("sharp", 1)) == "call dull"
    assert next_action(plan, *failed, ("a", 8), ("sharp", 1), ("dull", 1)) == "answer of step 2"
    assert plan.describe(CHECKED) == "a × 3, each checked by sharp and dull, until one is approved"


def test_a_fixed_plan_with_a_threshold_stops_once_the_belief_reaches_it():
    plan = Cascade((0, 0, 0), threshold=0.9, checkers=(1, 2))  # a logit of 2.2
    assert next_action(plan, ("a", 7), ("sharp", 1)) == "answer of step 1"
    assert next_action(plan, ("a", 7), ("sharp", 0)) == "call a"


def test_a_logged_reader_waits_for_what_it_read_and_repeats_only_as_often_as_it_did():
    assert calls_allowed(LOGGED) == ["draft"]
    assert calls_allowed(LOGGED, ("draft", 7)) == ["draft", "critic"]
    assert calls_allowed(LOGGED, ("draft", 7), ("critic", 8)) == ["draft", "critic", "merge"]
    assert calls_allowed(LOGGED, ("draft", 7), ("critic", 8), ("critic", 8), ("merge", 8)) == ["draft"]


def test_a_logged_reader_gets_the_draft_that_its_critique_read_and_not_a_later_one():
    read, sample = logged_reads(LOGGED, after(LOGGED, ("draft", 7), ("critic", 8), ("draft", 9)), 2)
    assert (read[0], sample[0]) == (0b011, 0)
