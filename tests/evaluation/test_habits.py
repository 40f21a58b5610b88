import asyncio
from dataclasses import replace

import numpy as np
import pytest

from puppeteer.evaluation.accounts import pipeline_account
from puppeteer.evaluation.diagnostics import habits_at, partners, swayed, swayed_decisions, warnings_of
from puppeteer.evaluation.evaluate import evaluate
from puppeteer.evaluation.settings import EvalSettings
from puppeteer.evaluation.summary import summary
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import pipeline_agents
from puppeteer.recording.runner import Runner, Start
from puppeteer.rollout.play import play
from puppeteer.rollout.prepare import fit_replay
from puppeteer.router.workflows.pool.cascade import Cascade
from puppeteer.router.workflows.protocol import Conditions
from tests import pools
from tests.evaluation.pages import Page, pipeline_router, results_in


def kinds(warnings):
    return [warning["kind"] for warning in warnings]


def share_swayed(replay, cascade):
    tasks, policy = replay.tasks("test"), pools.as_policy(replay, cascade)
    return swayed(replay, policy, replay.start(tasks, 0.1), play(replay, policy, replay.start(tasks, 0.1))).mean()


def test_no_task_is_given_its_own_replies():
    assert sorted(partners(50)) == list(range(50))
    assert (partners(50) != np.arange(50)).all()


def test_a_policy_that_escalates_on_disagreement_is_swayed_as_often_as_two_tasks_differ_in_it(two_cheap):
    escalating = Cascade((0, 1, 2), agree=2)
    assert share_swayed(two_cheap, escalating) == pytest.approx(2 * 0.64 * 0.36, abs=0.07)


def test_with_fixed_calls_a_vote_reads_the_replies_and_taking_the_last_does_not(two_cheap):
    assert share_swayed(two_cheap, Cascade((0, 1, 2), vote=True)) > 0.01
    assert share_swayed(two_cheap, Cascade((0, 1, 2))) == 0


def test_a_router_that_routes_gets_no_warning(router, two_cheap_env, tmp_path):
    results = evaluate(router, two_cheap_env, tmp_path, eval=EvalSettings())
    assert results["warnings"] == []
    assert max(habit["changed_by_replies"] for habit in results["habits"]) > 0.3
    assert "Warning" not in summary(results) + Page(tmp_path).text


def test_a_router_that_always_calls_one_agent_is_warned_of_everywhere(router, two_cheap_env, tmp_path):
    fixed = {name: np.zeros_like(weights) for name, weights in router.network.items()}
    fixed["preference_bias"][2:4] = 2, 1  # call dear, then return its answer
    results = evaluate(replace(router, network=fixed), two_cheap_env, tmp_path, eval=EvalSettings())
    assert kinds(results_in(tmp_path)["warnings"]) == ["collapsed", "ignores replies"]
    assert "collapsed onto one agent, dear" in results["warnings"][0]["text"]
    for warning in results["warnings"]:
        assert warning["text"] in summary(results)
        assert warning["text"] in Page(tmp_path).text


def test_a_router_that_goes_by_the_question_alone_ignores_replies_but_has_not_collapsed(tmp_path):
    experts = {"odd": (1, lambda n: n % 2), "even": (1, lambda n: 1 - n % 2)}
    env = pools.imported(tmp_path, pools.logs(experts, 300, question=lambda n: f"{('Even', 'Odd')[n % 2]} box {n}?"))
    replay = pools.replay_of(env)
    one_call = fit_replay(replace(replay.pool, max_steps=1), replay.recorded)  # so that no reply can lead to another
    results = evaluate(pools.trained(one_call), env, tmp_path, eval=EvalSettings(cost_weights=(0.1,)))
    assert kinds(results["warnings"]) == ["ignores replies"]


def at_weights(*routes):
    """For each weight, 100 episodes with these routes, in equal numbers. Other replies change them all."""
    return [habits_at(np.resize(own, (100, 1, 2)), np.ones(100), "ab") for own in routes]


@pytest.mark.parametrize(
    ("habits", "words"),
    [
        (at_weights([[0, 0]], [[0, -1], [-1, -1]]), "one agent, a: it calls another in none"),
        (at_weights([[0, 0]] * 99 + [[0, 1]]), "one agent, a: it calls another in at most 1.00%"),
        (at_weights([[1, -1]], [[0, -1]]), "one for each cost weight (b, a)"),
        (at_weights([[-1, -1]]), "calls no agent"),
        (at_weights([[0, 0]] * 24 + [[0, 1]]), None),  # it escalates on a few tasks
        (at_weights([[0, 1]], [[0, -1]]), None),  # it keeps to one agent only where cost counts most
    ],
)
def test_what_counts_as_collapsed(habits, words):
    assert [words in warning["text"] for warning in warnings_of(habits, 2)] == ([True] if words else [])


def test_a_pool_of_one_cannot_collapse():
    assert warnings_of(at_weights([[0, 0]]), 1) == []


@pytest.mark.parametrize("name", ["vmao-sim", "maven-sim"])
@pytest.mark.parametrize("follows_rules", [True, False])
def test_a_pipelines_rules_read_the_replies_and_a_constant_network_does_not(name, follows_rules):
    env = load_environment(name)
    router, starts = pipeline_router(env, follows_rules), [Start(task, Conditions(0.1)) for task in env.tasks()[:30]]
    runner = Runner(env, pipeline_agents(router.workflow, env), None)
    episodes = [
        one.episode for one in asyncio.run(runner.play(router.workflow, starts, lambda obs, _: router.choose(obs)))
    ]
    for one in episodes:
        assert [turn.agent for turn in pipeline_account(one).turns] == [call.agent for call in one.calls]
    changed = swayed_decisions(router.workflow, router.choose, episodes).mean()
    assert changed > 0.2 if follows_rules else changed == 0
