from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

from puppeteer.evaluation.baselines.fixed import random_policy
from puppeteer.rollout.play import play
from puppeteer.rollout.replay import Replay
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router.workflows.pool.masks import legal
from tests import pools


def test_the_masks_allow_exactly_the_steps_that_record_paid_for(readers):
    episodes, reached = readers.start(np.arange(len(readers.recorded.tasks)), 0.1), set()
    while len(episodes):
        parent, agent = np.nonzero(legal(readers.pool, episodes)[:, :4])
        rows = readers.next_rows(episodes)[parent, agent]
        reached |= set(rows.tolist())
        episodes = episodes.take(parent)
        readers.call(episodes, agent, rows)
    assert reached == set(range(len(readers.recorded.steps)))


def test_a_critic_is_replayed_only_for_the_draft_that_it_read(readers):
    outcomes = play(readers, random_policy(0), readers.start(np.arange(3000) % 100, 0.1))
    steps, checked = readers.recorded.steps.to_dicts(), 0
    for rows in outcomes.rows[:, 0].tolist():
        for position, row in enumerate(rows):
            if row >= 0 and readers.pool.agents[steps[row]["agent"]] == "critic":
                assert steps[row]["read"] == [earlier for earlier in rows[:position] if steps[earlier]["answer"]][-1:]
                checked += 1
    assert checked > 200


def test_a_miss_is_masked_but_never_seen(tmp_path):
    calls = pools.logs(pools.TWO_CHEAP, 60).filter((pl.col("task_id") != "t0") | (pl.col("agent") != "dear"))
    replay = pools.replay_of(pools.imported(tmp_path, calls))
    start = replay.start(np.zeros(200, int), 0.1)
    assert replay.workflow.observe(start).mask[:, 2].all()
    called = pools.agents_called(replay, play(replay, random_policy(0), start))
    assert {agent for agents in called for agent in agents} == {"left", "right"}
    assert 0 not in replay.tasks("train", "validation", "test", covered=True)


def test_a_masked_action_is_never_played(two_cheap):
    with pytest.raises(RuntimeError, match="masked action"):
        play(two_cheap, lambda episodes, _: np.zeros(len(episodes), int), two_cheap.start(np.arange(3), 0.1))


def at_weight(replay, weight):
    return ReplayCollector(replay, conditions=SimpleNamespace(start=lambda _, tasks, __: replay.start(tasks, weight)))


def test_group_returns_worked_out_by_hand(tmp_path):
    """A coin picks the first agent; after `wrong` comes `right`, and the last answer is returned."""
    replay = pools.replay_of(pools.imported(tmp_path, pools.logs({"wrong": (2, 0), "right": (8, 1)}, 30)))

    replay.training_score = replay.score

    def policy(seen):
        by_mask = {
            (1, 1, 0): [0.5, 0.5, 0, 0],
            (0, 1, 0): [0, 1, 0, 0],
            (1, 0, 0): [0, 0, 1, 0],
            (0, 0, 1): [0, 0, 0, 1],
        }
        return np.array([[*by_mask[tuple(mask[[0, 1, 3]])], 0] for mask in seen.mask], float)

    played = at_weight(replay, 0.2).sample(policy, np.array([0]), 10, np.random.default_rng(0))
    detours = played.counts[0, 0]
    assert 0 < detours < 10
    assert played.counts.sum(1).tolist() == [10, detours, 10 - detours, detours]
    assert played.returns[played.counts > 0] == pytest.approx([0.75, 0.8, 0.75, 0.8, 0.75])
    assert played.parent.tolist() == [0, 0, 0, 1]
    assert (played.episodes, played.score, played.cost) == (10, 1, pytest.approx(1 + 0.025 * detours))


def test_paths_are_credited_with_the_vote_and_charged_for_every_call(tmp_path):
    one = pools.replay_of(pools.imported(tmp_path, pools.logs({"a": (2, 0), "b": (8, 1), "c": (10, 1)}, 30)))
    replay = Replay(replace(one.pool, paths=3), one.estimates, one.recorded, one.readings)

    replay.training_score = replay.score

    def one_call_each(seen):
        return np.eye(7)[np.where(seen.mask[:, 3], 3, seen.mask.argmax(1))]

    played = at_weight(replay, 0.1).sample(one_call_each, np.arange(4), 2, np.random.default_rng(0))
    assert (played.score, played.cost, played.counts.sum()) == (1, pytest.approx(2.5), 8 * 6)
    assert played.returns[played.counts > 0] == pytest.approx(0.75)
