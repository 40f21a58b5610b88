import json
from dataclasses import replace

import gymnasium
import numpy as np
import polars as pl
import pytest

import puppeteer
from puppeteer.estimators.cut_offs import capped_cost, choose_cut_offs
from puppeteer.export.standalone import export
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.play import play_policy
from puppeteer.rollout.prepare import replay_for
from puppeteer.router.workflows.pool.masks import legal
from tests import pools, thinking
from tests.cut_offs.repeating import differing


def test_the_cost_of_a_capped_call():
    tokens = np.array([100, 101, 1000, np.nan])
    assert capped_cost(np.full(4, 5.0), tokens, np.full(4, 0.004), 100) == pytest.approx([5, 4.996, 1.4, 5])


def test_a_capped_call_replays_as_the_same_reply_or_as_none(replay, capped, cap):
    """Task 1 takes the thinker 51 tokens, and task 3 takes it 2,000."""
    outcomes = play_policy(replay, capped.workflow, None, np.array([1, 3]), 0.05)
    assert pools.agents_called(replay, outcomes) == [["thinker"], ["thinker", "plain"]]
    assert (outcomes.score.tolist(), outcomes.caps[:, 0].tolist()) == ([1, 1], [[cap, 0], [cap, 0]])
    assert outcomes.cost * replay.pool.cost_unit == pytest.approx([0.061, 0.01 + cap / 1000 + 1])
    whole = play_policy(replay, capped.workflow, None, np.array([3]), 0.05, cut_offs=False)
    assert (whole.score[0], whole.cost[0] * replay.pool.cost_unit) == (0, pytest.approx(2.01))


def test_a_cut_off_is_a_quantile_past_which_calls_are_dear_and_mostly_wrong(replay):
    def chosen(score):
        """Tasks 0 to 99 take the thinker 10, 20, ... 1,000 tokens. The quantiles are 505, 753, 882 and 961."""
        tokens = (pl.col("task") + 1.0) * 10
        steps = replay.recorded.steps.with_columns(output_tokens=tokens, score=score.cast(pl.Float64))
        return choose_cut_offs(replace(replay.pool, cost_unit=1), replace(replay.recorded, steps=steps), train)

    train = np.arange(len(replay.recorded.tasks)) < 100
    # Past 882 too little is saved (0.0076 a call), and past 961 there are too few calls.
    assert chosen(pl.col("task") < 50) == ((0, 505), (0, 753))
    # Past 505, 12.5 is saved, which pays for at most 10 lost answers.
    assert chosen(pl.col("task") < 75) == ((0, 753),)
    assert chosen(pl.lit(True)) == ()


def test_a_cut_off_is_masked_unless_it_is_honoured_and_another_call_can_follow(replay):
    def offered(**conditions):
        return legal(replay.pool, replay.start(np.array([3]), 0.05, **conditions))[0, replay.pool.capped].any()

    alone = np.array([True, False])
    assert [offered(), offered(cut_offs=alone), offered(available=alone, decline=True)] == [True] * 3
    assert [offered(cut_offs=False), offered(cut_offs=~alone), offered(available=alone)] == [False] * 3


def test_after_a_cut_off_the_sample_is_used_up_and_the_episode_must_go_on(replay):
    state, option = replay.start(np.array([3]), 0.05), np.array([replay.pool.capped.start])
    replay.call(state, option, replay.next_rows(state)[0, option])
    assert np.array(replay.pool.actions)[legal(replay.pool, state)[0]].tolist() == ["call plain"]


def test_training_finds_the_cut_off(replay, learned):
    """Without one, the plain model alone is best at this weight: it scores 0.9, at a cost of 1."""
    with_caps, without = (pools.on_test(replay, learned, 0.2, cut_offs=on) for on in (True, False))
    assert (with_caps.caps[:, 0, 0] > 0).mean() > 0.9
    assert not without.caps.any()
    assert with_caps.utility(0.2) > without.utility(0.2) + 5
    assert learned.curve_with_cut_offs[-1] != learned.curve[-1]


@pytest.mark.parametrize("on", [False, True])
def test_a_routers_episodes_are_those_of_the_replay(replay, learned, on):
    assert [differing(replay, learned, weight, on) for weight in (0.01, 0.3)] == [0, 0]


@pytest.mark.parametrize("column", ["output_tokens", "output_price"])
def test_a_recording_that_cannot_replay_a_cap_is_played_without_any(thinking_env, learned, column):
    recorded = read_recorded(thinking_env)
    blank = replace(recorded, steps=recorded.steps.with_columns(pl.lit(None, pl.Float64).alias(column)))
    outcomes = pools.on_test(replay_for(learned, thinking_env, blank), learned, 0.2)
    expected = pools.on_test(replay_for(learned, thinking_env, recorded), learned, 0.2, cut_offs=False)
    assert not outcomes.caps.any()
    assert outcomes.means() == expected.means()


def test_an_export_repeats_capped_episodes_and_its_card_gives_both_cases(capped, thinking_env, replay, tmp_path):
    assert export(capped, tmp_path / "out", thinking_env).holds
    without, with_caps = (pools.on_test(replay, capped, 0.1, cut_offs=on).means() for on in (False, True))
    card, unit = (tmp_path / "out" / "CARD.md").read_text(), replay.pool.cost_unit
    assert "| Cost weight | Quality | Cost | Quality with `cut_offs=True` | Cost with `cut_offs=True` |" in card
    assert f"| {without[0]:.4g} | {without[1] * unit:.4g} | {with_caps[0]:.4g} | {with_caps[1] * unit:.4g} |\n" in card


def test_episodes_jsonl_holds_each_calls_cap_and_the_step_returned(capped, cap, thinking_env, tmp_path):
    puppeteer.evaluate(capped, thinking_env.folder, out=tmp_path)
    lines = [json.loads(line) for line in (tmp_path / "episodes.jsonl").read_text().splitlines()]
    thinker, plain = (
        {"agent": name, "sample": 0, "max_tokens": most} for name, most in (("thinker", cap), ("plain", None))
    )
    own = [line for line in lines if line["policy"] == "learned"]
    assert {len(line["steps"]) for line in own} == {1, 2}
    for line in own:
        is_cut = thinking.thought(int(line["task_id"][1:])) > cap
        assert (line["steps"], line["answer_step"]) == (([thinker, plain], 1) if is_cut else ([thinker], 0))
    assert any(
        "thinker" in line["calls"] and line["steps"][0]["max_tokens"] for line in lines if "cascade" in line["policy"]
    )


@pytest.mark.parametrize("on", [False, True])
def test_the_gymnasium_adapters_take_cut_offs(replay, on):
    _, info = gymnasium.make("Puppeteer-v0", env=replay, cut_offs=on).reset(seed=0)
    batch = puppeteer.make_vec_env(replay, 16, seed=0, varied=True, cut_offs=on)
    batch.reset()
    assert info["action_mask"][replay.pool.capped].any() == batch.action_masks()[:, replay.pool.capped].any() == on


def test_live_training_learns_cut_offs_and_pays_for_each_call_once(env, server, tmp_path):
    online = {"pilot": 60, "test_tasks": 20, "rounds": 3, "groups": 16}
    run = puppeteer.train(
        env.folder, out=tmp_path / "run", live=True, max_spend=1e4, online=online, algorithm=pools.QUICK
    )
    assert run.router.start(thinking.LONG, 0.2, cut_offs=True).next_calls()[0].max_tokens
    assert len({json.dumps([body["model"], body["messages"]]) for body in server.bodies}) == server.requests > 200


def test_with_folds_the_plain_curve_is_that_of_a_caller_who_ignores_cut_offs(thinking_env, tmp_path):
    run = puppeteer.train(thinking_env.folder, out=tmp_path, folds=2, algorithm=pools.QUICK | {"rounds": 20})
    for curve, policy in ((run.router.curve, "learned, no cut-offs"), (run.router.curve_with_cut_offs, "learned")):
        assert [row[2] for row in curve] == pytest.approx(
            [one["cost"] for one in run.results["policies"][policy]["curve"]], abs=1e-4
        )
    assert run.router.curve_with_cut_offs[-1][2] < 0.8 * run.router.curve[-1][2]
