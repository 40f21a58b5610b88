"""Checkers and calls that read each other, from the recording to the answer that a client gets."""

import json
from dataclasses import replace

import httpx2
import numpy as np
import polars as pl
import pytest

from puppeteer import PuppeteerError, Router
from puppeteer.cli import ask
from puppeteer.evaluation.baselines.fixed import random_policy
from puppeteer.export.graph import build_graph
from puppeteer.export.standalone import export
from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.live import agents_for
from puppeteer.rollout.play import play
from puppeteer.rollout.prepare import replay_for
from puppeteer.rollout.replay import Replay
from puppeteer.router import Result
from puppeteer.router.workflows.pool.cascade import Cascade
from scripts.loopback import Loopback
from tests import pools, thinking
from tests.cut_offs.repeating import differing
from tests.export.pool import serving
from tests.live_envs import make_env, served


@pytest.fixture(scope="module")
def checked_env(tmp_path_factory):
    with Loopback(thinking.drafts_and_checks()) as server:
        yield thinking.recorded(thinking.checked_env(tmp_path_factory.mktemp("checked"), server.url))


@pytest.fixture(scope="module")
def checked(checked_env):
    return pools.replay_of(checked_env)


@pytest.fixture(scope="module")
def looping(checked):
    return pools.trained(checked)


def test_training_finds_the_loop_of_drafts_and_verdicts(checked, looping):
    """Drafting until one is approved scores 15/16 with 1.9 drafts. Without verdicts, two must agree."""
    outcomes = pools.on_test(checked, looping, 0.03)
    assert outcomes.score.mean() > 0.85
    assert outcomes.cost.mean() < 2.4
    assert ["drafter", "checker", "drafter", "checker"] in pools.agents_called(checked, outcomes)


def test_the_step_limit_and_the_lowest_weight_are_set_from_the_pool(checked, looping):
    """Four drafts and four verdicts cost 4.4, and 0.02 / 4.4 is 0.0045; with drafts twice as dear, it is 0.0024."""
    assert checked.pool.max_calls == 8
    dearer = Replay(
        checked.pool, replace(checked.estimates, mean_cost=np.array([2, 0.1])), checked.recorded, checked.readings
    )
    assert ConditionRanges().for_pool(dearer).weight_range == (0.002, 0.4)
    lowest = looping.changed(weight_range=(0.002, 0.4))
    assert lowest.start("What is 1 + 1?", cost_weight=0).conditions.cost_weight == 0.002


def test_ask_and_the_server_return_the_draft_that_was_approved(checked_env, looping, tmp_path, capsys):
    looping.save(tmp_path)
    given = {"router": tmp_path, "env": str(checked_env.folder), "cost_weight": 0.03, "max_spend": 100}
    ask.run(ask.Settings.checked(given | {"question": "What is 2000 + 2000?"}, "test"))
    printed = capsys.readouterr().out
    assert "2. checker (cost 0.1, verdict 0)" in printed
    assert printed.endswith("Answer, from drafter: 4000\n")
    with serving(tmp_path, checked_env.folder, cost_weight=0.03) as url:
        body = {"model": "puppeteer", "messages": [{"role": "user", "content": "What is 3000 + 3000?"}]}
        reply = httpx2.post(f"{url}/chat/completions", json=body, timeout=60, trust_env=False).json()
    assert reply["choices"][0]["message"]["content"] == "I make it 6000."
    assert reply["puppeteer"]["calls"] == ["drafter", "checker", "drafter", "checker"]


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [("No slip anywhere.\nVerdict: correct", 1), ("判定：不正解", 0), ("Verdict: 0.25", 0.25), ("Hmm.", None)],
)
def test_a_router_reads_a_verdict_as_an_agent_does(looping, reply, verdict):
    episode = looping.start("What is 9 + 9?", 0.03)
    episode.observe("drafter", "I make it 18.")
    assert episode.next_calls()[0].read == tuple(episode.steps)
    episode.observe("checker", reply)
    assert (episode.steps[1].verdict, episode.steps[1].answer) == (verdict, None)


def test_a_verdict_can_be_given_as_a_number(looping):
    agents = {
        "drafter": lambda call: f"I make it {17 + call.sample}.",
        "checker": lambda call: Result("", verdict=float(call.read[0].answer == "18")),
    }
    inputs = {"question": "What is 9 + 9?", "cost_weight": 0.03}
    assert looping.run(agents=agents, **inputs).answer == build_graph(looping, agents).invoke(inputs)["answer"] == "18"


def test_an_environment_must_have_the_routers_checkers(looping, tmp_path):
    agents = {"drafter": {"model": "m"}, "checker": {"model": "m", "role": "critic", "reads": "latest"}}
    with pytest.raises(PuppeteerError, match="checker needs `gives: verdict`"):
        agents_for(looping, make_env(tmp_path, served("http://127.0.0.1:1/v1"), agents))


def debate(tasks=120):
    """Two drafts, a revision of each, and a verdict on each draft, which its text does not state."""
    rng, rows = np.random.default_rng(0), []
    for n in range(tasks):
        task = {"task_id": f"t{n}", "question": f"Which number is in box {n}?", "gold": "5"}
        for sample in range(2):
            drafted, revised = (5 if rng.random() < chance else rng.integers(6, 999) for chance in (0.5, 0.9))
            own = task | {"sample": sample, "reads": json.dumps([["draft", sample]])}
            rows += [
                own | {"agent": "draft", "response": f"Answer: {drafted}", "cost": 0.3, "reads": None},
                own | {"agent": "revise", "response": f"Answer: {revised}", "cost": 1.0},
                own | {"agent": "check", "response": "Looked.", "cost": 0.05, "verdict": 0.1 + 0.8 * (drafted == 5)},
            ]
    return pl.DataFrame(rows)


@pytest.fixture(scope="module")
def logged_env(tmp_path_factory):
    return pools.imported(tmp_path_factory.mktemp("debate"), debate())


@pytest.fixture(scope="module")
def logged(logged_env):
    return pools.replay_of(logged_env)


def test_a_logged_call_is_never_replayed_before_what_it_read_nor_twice(logged):
    start = logged.start(np.arange(2000) % 100, 0.1)
    logged.shuffle_samples(start, np.random.default_rng(0))
    read, reached = logged.recorded.steps["read"].to_list(), set()
    for rows in play(logged, random_policy(0), start).rows[:, 0].tolist():
        made = [row for row in rows if row >= 0]
        assert len(set(made)) == len(made)
        assert all(set(read[row]) <= set(made[:place]) for place, row in enumerate(made))
        reached |= set(made)
    assert len(reached) > 500  # of 600


def test_an_export_repeats_episodes_with_checkers_and_logged_readers(logged, logged_env, tmp_path):
    draft, revise, check = map(logged.pool.index, ("draft", "revise", "check"))
    plan = Cascade((draft, revise, draft, revise), checkers=(check,))
    router = Router(logged.workflow.changed(cascades=((0.05, plan),)), weight_range=(0.007, 0.4))
    called = pools.agents_called(logged, pools.on_test(logged, router, 0.03))
    assert {agent for agents in called for agent in agents} == {"draft", "revise", "check"}
    assert export(router, tmp_path / "out", logged_env).holds
    assert "| check | one draft, to check it |" in (tmp_path / "out" / "CARD.md").read_text()


def test_a_routers_episodes_are_the_replays_even_with_verdicts_that_could_not_be_read(checked_env, checked, looping):
    unread = pl.when(pl.int_range(pl.len()) % 3 > 0).then("verdict")
    recorded = replace(checked.recorded, steps=checked.recorded.steps.with_columns(verdict=unread))
    assert differing(replay_for(looping, checked_env, recorded), looping, 0.03) == 0
