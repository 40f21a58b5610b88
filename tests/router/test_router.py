import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from puppeteer import PuppeteerError, Router
from tests import pools

QUESTION = "Which number is in box 5000?"


def run(router, replies, **conditions):
    episode = router.start(QUESTION, **conditions)
    while (agent := episode.next_agent()) is not None:
        episode.observe(agent, f"The answer is {replies[agent]}.", cost=pools.TWO_CHEAP[agent][0])
    return episode


def called(episode):
    return sorted(step.agent for step in episode.steps)


def test_corrupting_a_draft_changes_the_next_action(router):
    agreed = run(router, {"left": 4321, "right": 4321}, cost_weight=0.1)
    assert (called(agreed), agreed.answer, agreed.cost) == (["left", "right"], "4321", 0.04)
    corrupted = run(router, {"left": 4321, "right": 4327, "dear": 5555}, cost_weight=0.1)
    assert (called(corrupted), corrupted.answer) == (["dear", "left", "right"], "5555")
    assert corrupted.answered_by.agent == "dear"


def test_conditions_change_the_route_without_retraining(router):
    replies = {"left": 4321, "right": 4327, "dear": 5555}
    assert "dear" not in called(run(router, replies, budget=0.5))
    assert called(run(router, replies, unavailable=["left", "right"])) == ["dear"]
    repriced = router.start(QUESTION, cost_weight=0.3, price_factors={"dear": 0.05, "left": 30, "right": 30})
    assert repriced.next_agent() == "dear" != router.start(QUESTION, cost_weight=0.3).next_agent()
    broke = run(router, replies, budget=0)
    assert (broke.steps, broke.answer) == ([], None)


def test_twins_share_their_states_but_not_their_fates(router):
    first = router.start(QUESTION, 0.1)
    second, agent = first.twin(router.choose), first.next_agent()
    first.observe(agent, "4321")
    second.observe(agent, "4321")
    failed = first.next_agent()
    first.fail(failed)
    assert first.next_agent() != second.next_agent() == failed
    assert first.twin(router.choose).steps == []


def test_editing_a_saved_state_leaves_the_episode_alone(router):
    episode = router.start(QUESTION, unavailable=["dear"])
    episode.state()["conditions"]["unavailable"].clear()
    assert episode.state()["conditions"]["unavailable"] == ["dear"]


def test_a_failed_agent_is_done_without(router):
    episode = router.start(QUESTION)
    failed = episode.next_agent()
    episode.fail(failed)
    while (agent := episode.next_agent()) is not None:
        episode.observe(agent, "whatever", answer="1,250")
    assert failed not in called(episode)
    assert episode.answer == "1250"


@pytest.mark.parametrize("paths", [1, 3])
def test_one_episode_at_a_time_decides_as_the_batched_replay_does(router, two_cheap, paths):
    router = pools.with_pool(router, paths=paths)
    outcomes, steps = pools.on_test(two_cheap, router, 0.1), two_cheap.recorded.steps
    for index, task in enumerate(two_cheap.tasks("test")[:60]):
        episode, made = router.start(two_cheap.recorded.tasks.item(int(task), "question"), 0.1), [[], [], []]
        while calls := episode.next_calls():
            for call in calls:
                row = int(two_cheap.first[task, router.workflow.pool.index(call.agent), call.sample])
                episode.observe(call, steps.item(row, "text"), steps.item(row, "cost"))
                made[call.path].append(row)
        assert made[:paths] == [rows[rows >= 0].tolist() for rows in outcomes.rows[index]]
        assert episode.answer == steps.item(int(outcomes.returned[index]), "answer")
        assert episode.cost == pytest.approx(outcomes.cost[index] * router.workflow.pool.cost_unit)


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda router: router.start(None), "must be text"),
        (lambda router: router.start("q", cost_weight=2), "trained for 0.007 to 0.4"),
        (lambda router: router.start("q", cost_weight=float("nan")), "cost weight is nan"),
        (lambda router: router.start("q", budget=-1), "budget must be a number"),
        (lambda router: router.start("q", paths=0), "paths must be from 1"),
        (lambda router: router.start("q", unavailable=["lfet"]), 'no agent "lfet"; its agents are left, right, dear'),
        (lambda router: router.start("q", unavailable="dear").observe("dear", "7"), "did not ask for dear"),
        (lambda router: router.start("q").answer, "not over"),
        (lambda router: (e := router.start("q")).observe(e.next_agent(), None), "must be text"),
        (lambda router: (e := router.start("q")).observe(e.next_agent(), "7", cost=float("nan")), "cost must be"),
    ],
)
def test_misuse_is_named(router, misuse, message):
    with pytest.raises(PuppeteerError, match=message):
        misuse(router)


@pytest.mark.parametrize("change", [{"extractor": None}, {"given_by": ("left", "right", "dear")}])
def test_a_router_that_cannot_read_an_answer_says_so(router, change):
    episode = pools.with_pool(router, **change).start(QUESTION)
    with pytest.raises(PuppeteerError, match="pass answer="):
        episode.observe(episode.next_agent(), "7")
    episode.observe(episode.next_agent(), "7", answer="")
    assert episode.steps[0].answer is None


def test_a_spend_or_a_quality_becomes_a_weight(router):
    router = replace(router, curve=((0.01, 0.9, 8.0), (0.04, 0.8, 4.0), (0.16, 0.6, 1.0)))
    assert router.weight_for(spend=6) == pytest.approx(0.02)
    assert router.weight_for(quality=0.7, confidence=0.5) == pytest.approx(0.08)
    assert router.weight_for(spend=100) == pytest.approx(0.01)
    assert router.weight_for(quality=0.1) == pytest.approx(0.16)
    with pytest.raises(PuppeteerError, match="least that this router spends is 1"):
        router.weight_for(spend=0.5)
    with pytest.raises(PuppeteerError, match=r"best quality that this router reaches is 0\.900"):
        router.weight_for(quality=0.95)


def test_a_quality_is_promised_only_with_room_for_the_noise_of_validation(router):
    """On 100 tasks, 0.8 has a variance of 2 × (0.16 + 0.01) / 100, and 1.2816 deviations less is 0.7253."""
    router = replace(router, curve=((0.01, 0.9, 8.0), (0.04, 0.8, 4.0), (0.16, 0.6, 1.0)), curve_tasks=100)
    assert router.weight_for(quality=0.7253) == pytest.approx(0.04, rel=1e-3)
    assert replace(router, curve_tasks=10**9).weight_for(quality=0.8) == pytest.approx(0.04, rel=1e-3)
    with pytest.raises(PuppeteerError, match=r"cannot promise a quality of 0\.86.*promises 0\.843"):
        router.weight_for(quality=0.86)
    with pytest.raises(PuppeteerError, match="confidence must be"):
        router.weight_for(quality=0.7, confidence=1)


def test_a_target_is_aimed_at_by_the_curve_that_the_caller_will_get(router):
    router = replace(router, curve=((0.01, 0.9, 8.0), (0.04, 0.8, 4.0)))
    assert router.weight_for(spend=4, cut_offs=True) == pytest.approx(0.04)
    router = replace(router, curve_with_cut_offs=((0.01, 0.9, 4.0), (0.04, 0.8, 2.0)))
    assert router.weight_for(spend=4) == pytest.approx(0.04)
    assert router.weight_for(spend=4, cut_offs=True) == pytest.approx(0.01)


def test_a_saved_router_comes_back_whole_and_runs_without_torch(router, tmp_path):
    router.save(tmp_path)
    loaded = Router.load(tmp_path)
    assert (loaded.workflow.pool, loaded.curve, loaded.weight_range) == (
        router.workflow.pool,
        router.curve,
        router.weight_range,
    )
    np.testing.assert_equal(
        [vars(loaded.workflow.estimates), loaded.network], [vars(router.workflow.estimates), router.network]
    )
    program = (
        "import sys, puppeteer; print(puppeteer.Router.load(sys.argv[1]).start('q').next_agent(),"
        "{'torch', 'scipy', 'polars', 'hydra'} & set(sys.modules))"
    )
    printed = subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True)
    assert printed.split() == [router.start("q").next_agent(), "set()"]


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("weights.safetensors", lambda data: data[:-9], "damaged or edited"),
        ("router.json", lambda data: data.replace(b'"left"', b'"other"'), "damaged or edited"),
        ("router.json", lambda data: data[:50], "cannot read the router"),
        ("router.json", lambda data: json.dumps(json.loads(data) | {"format": 99}).encode(), "format 99, newer"),
    ],
)
def test_a_damaged_router_is_refused(router, tmp_path, file, damage, message):
    router.save(tmp_path)
    (tmp_path / file).write_bytes(damage((tmp_path / file).read_bytes()))
    with pytest.raises(PuppeteerError, match=message):
        Router.load(tmp_path)
