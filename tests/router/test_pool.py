from types import SimpleNamespace

import numpy as np
import pytest

from puppeteer.router.answers.extraction import signature
from puppeteer.router.policy.belief import agreement, answer_features
from puppeteer.router.workflows.pool import state as workflow
from puppeteer.router.workflows.pool.masks import legal
from puppeteer.router.workflows.pool.paths import branch, winner
from puppeteer.router.workflows.pool.pool import Pool
from puppeteer.router.workflows.pool.transition import Results, advance

SKILLED = SimpleNamespace(skill=np.ones(3))
PLAIN = Pool(("a", "b", "c"), ("task",) * 3, (1, 2, 1), max_steps=3)
READING = Pool(("a", "critic", "closer"), ("task", "latest", "steps"), (4, 3, 1), last_k=2, depth=2)


def after(pool, *steps, **conditions):
    state = workflow.start(pool, np.zeros((1, 3)), np.array([[1, 2, 4]]), 0.1, **{"decline": True} | conditions)
    for agent, answer in steps:
        signed = np.array([signature(answer, pool.extractor)], np.uint64)
        option, one = np.array([pool.index(agent)]), np.ones(1)
        advance(pool, SKILLED, state, Results(option, 1.5 * one, signed, one, np.zeros(1, bool), one))
    return state


def allowed(pool, *steps, **conditions):
    mask = legal(pool, after(pool, *steps, **conditions))[0]
    return [action.removeprefix("call ").replace("answer of step ", "") for action in np.array(pool.actions)[mask]]


def test_call_limits_and_the_step_limit():
    assert allowed(PLAIN) == ["a", "b", "c", "no answer"]
    assert allowed(PLAIN, ("a", "7"), ("b", "8")) == ["b", "c", "1", "2", "no answer"]
    assert allowed(PLAIN, ("a", "7"), ("b", None), ("b", "7")) == ["1", "no answer"]


def test_a_budget_masks_on_the_estimate_and_falls_by_what_was_paid():
    assert allowed(PLAIN, budget=2) == ["a", "b", "no answer"]
    assert allowed(PLAIN, ("b", "7"), budget=3) == ["a", "1", "no answer"]
    assert allowed(PLAIN, budget=0, available=np.array([1, 0, 1])) == ["no answer"]


def test_a_reader_needs_a_recent_draft_that_it_has_not_read():
    assert allowed(READING) == ["a", "no answer"]
    assert allowed(READING, ("a", None)) == ["a", "closer", "no answer"]
    assert "critic" in allowed(READING, ("a", "7"), ("a", None))
    assert "critic" not in allowed(READING, ("a", "7"), ("a", None), ("a", None))
    assert "critic" not in allowed(READING, ("a", "7"), ("critic", None))


def test_chains_of_readers_end_at_the_depth():
    assert "critic" in allowed(READING, ("a", "7"), ("critic", "8"))
    assert not {"critic", "closer"} & set(allowed(READING, ("a", "7"), ("critic", "8"), ("critic", "9")))


def test_votes_for_and_against_each_answer():
    state = after(READING, ("a", "7"), ("critic", "7"), ("a", "8"), ("a", None), ("a", "8"))
    tally = answer_features(READING, state.vote, state.step, agreement(READING, state))[:, 0]
    assert state.slot[0].tolist() == [0, 0, 2, -1, 2, -1]
    assert tally[0].tolist() == [2, 2, 2, 0, 2, 0]
    assert tally[len(workflow.VOTE), 0] == 2
    assert state.vote[0, :, workflow.VOTE.index("echo")].tolist() == [0, 1, 0, 0, 1, 0]


def test_similar_texts_vote_together_and_each_can_be_returned():
    pool = Pool(("a", "b", "c"), ("task",) * 3, (1, 1, 1), extractor="text")
    text = "The dog runs across the green field to catch the red frisbee that the boy has just thrown into the air"
    steps = ("a", text), ("b", text + " again"), ("c", "Stocks fell sharply on Monday after poor earnings reports")
    assert agreement(pool, after(pool, *steps)).sum(2).tolist() == [[2, 2, 1]]
    assert allowed(pool, *steps) == ["1", "2", "3", "no answer"]


def test_unless_it_may_decline_an_episode_ends_without_an_answer_only_when_it_has_tried_or_cannot():
    assert allowed(PLAIN, decline=False) == ["a", "b", "c"]
    assert allowed(PLAIN, ("a", "7"), decline=False) == ["b", "c", "1"]
    assert allowed(PLAIN, ("a", None), decline=False) == ["b", "c", "no answer"]
    assert allowed(PLAIN, budget=0, decline=False) == ["no answer"]


@pytest.mark.parametrize("decline", [False, True])
def test_paths_start_with_different_agents_until_none_is_left(decline):
    first = branch(PLAIN, legal(PLAIN, after(PLAIN, decline=decline)), 5, lambda _, mask: mask.argmax(1))
    assert first.tolist() == [[0, 1, 2, 6, 6]]


def test_the_vote_goes_to_the_commonest_answer_then_the_earliest():
    signatures = np.array([[5, 7, 7], [5, 7, 9], [0, 0, 9], [0, 0, 0]], np.uint64)
    assert winner(PLAIN, signatures).tolist() == [1, 0, 2, 0]


def test_similar_texts_agree_without_spaces_too():
    pool = Pool(("a", "b", "c"), ("task",) * 3, (1, 1, 1), extractor="text")
    text = "犬が緑の野原を走り、少年が投げたばかりの赤いフリスビーを空中で見事に捕まえた"
    steps = ("a", text), ("b", text.replace("赤", "青")), ("c", "月曜日の株価は決算の悪化を受けて大幅に下落しました")
    assert agreement(pool, after(pool, *steps)).sum(2).tolist() == [[2, 2, 1]]
