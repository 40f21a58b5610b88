"""Whole episodes, saved state and explanations."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from puppeteer import PuppeteerError, Router
from puppeteer.export import live
from puppeteer.models.failures import Outage
from puppeteer.pool.conversations import with_history
from puppeteer.router import Result
from puppeteer.router.workflows.pool.cascade import Cascade
from scripts.loopback import error
from tests import pools
from tests.export.pool import DIFFERING, QUESTION, broken, by_model, functions, write_pool


def agents_of(episode):
    return [step.agent for step in episode.steps]


def test_plain_and_async_functions_run_a_whole_episode(cascade):
    async def dear(call):
        return Result("whatever", 3, answer="1,250")

    agents = functions(dear=dear, right=lambda call: "I make it 7")
    for episode in (cascade.run(QUESTION, agents), asyncio.run(cascade.arun(QUESTION, agents))):
        assert (agents_of(episode), episode.answer) == (["left", "right", "dear"], "1250")
        assert episode.cost == pytest.approx(3.04)  # right's cost is the router's estimate


def test_the_sync_helper_works_inside_a_running_loop(cascade):
    async def notebook():
        return cascade.run(QUESTION, functions(), cost_weight=0.4).answer

    assert asyncio.run(notebook()) == "4321"


def test_an_agent_that_raises_is_done_without_and_its_message_is_not_logged(cascade, caplog):
    assert agents_of(cascade.run(QUESTION, functions(left=broken))) == ["right", "dear"]
    assert "left: ConnectionError" in caplog.text
    assert "sk-secret" not in caplog.text
    with pytest.raises(ConnectionError):
        cascade.run(QUESTION, dict.fromkeys(cascade.agents, broken))


def test_parallel_paths_call_at_the_same_time(cascade):
    both = threading.Barrier(2, timeout=30)
    meeting = dict.fromkeys(["left", "right"], lambda call: (both.wait(), "7")[1])
    single_step = cascade.with_workflow(pool=replace(cascade.workflow.pool, max_steps=1))
    single_step = single_step.with_workflow(cascades=((0.05, Cascade((0, 1))),))
    assert sorted(agents_of(single_step.run(QUESTION, functions(**meeting), paths=2))) == ["left", "right"]


def test_agents_that_do_not_match_are_named_before_any_call(cascade):
    agents = functions(called := [])
    with pytest.raises(PuppeteerError, match="never calls extra; its agents are left, right, dear"):
        cascade.run(QUESTION, agents | {"extra": broken})
    del agents["dear"]
    with pytest.raises(PuppeteerError, match="calls dear, but you gave only left, right"):
        cascade.run(QUESTION, agents)
    assert called == []
    assert agents_of(cascade.run(QUESTION, agents, unavailable=["dear"])) == ["left", "right"]


def test_threads_share_a_router(router):
    def decisions(number):
        episode = router.start(f"Box {number}?", 0.01 * (1 + number % 30))
        while agent := episode.next_agent():
            episode.observe(agent, str(len(agent) % (1 + number % 3)))
        return episode.explain()

    with ThreadPoolExecutor(8) as threads:
        assert list(threads.map(decisions, range(100))) == list(map(decisions, range(100)))


@pytest.mark.parametrize("paths", [1, 3])
def test_an_episode_resumed_at_every_step_goes_as_one_that_never_stopped(router, tmp_path, paths):
    router.save(tmp_path)
    other = Router.load(tmp_path)
    conditions = {"cost_weight": 0.02, "budget": 9, "price_factors": {"dear": 0.5}, "paths": paths}
    whole, resumed = router.start(QUESTION, **conditions), router.start(QUESTION, **conditions)
    while calls := whole.next_calls():
        resumed = other.resume(json.dumps(resumed.state(), allow_nan=False))
        assert resumed.next_calls() == calls
        for episode in (whole, resumed):
            call = calls[-1]
            episode.fail(call) if call.agent == "right" else episode.observe(call, DIFFERING[call.agent])
    assert whole.steps
    assert (resumed.steps, resumed.answer, resumed.explain()) == (whole.steps, whole.answer, whole.explain())


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda state: state.update(router="0"), "started by another router"),
        (lambda state: state.update(format=9), "has format 9"),
        (lambda state: state.pop("question"), "not a state that"),
        (lambda state: state["conditions"].update(colour=1), "not a state that"),
        (lambda state: state["events"].reverse(), "event 1 .* not asked for"),
        (lambda state: state["events"].append(state["events"][0]), "event 4 .* not asked for"),
        (lambda state: state["events"][1]["step"].update(cost=-1), "cost in event 2 must be a number"),
        (lambda state: state["events"][0]["step"].update(text=7), "event 1 .* as text"),
    ],
)
def test_a_damaged_state_is_refused(cascade, damage, message):
    damage(state := cascade.run(QUESTION, functions()).state())
    with pytest.raises(PuppeteerError, match=message):
        cascade.resume(state)


def test_a_decision_is_explained(router, cascade):
    episode = router.start(QUESTION, 0.05, budget=0.5, unavailable="right", decline=True)
    episode.observe("left", "7")
    first, second = episode.explain()
    assert first.action == max(first.probabilities, key=first.probabilities.get) == "call left"
    assert sum(first.probabilities.values()) == pytest.approx(1)
    assert 0 < first.probabilities["no answer"] < 0.5
    assert (first.masked["call right"], first.masked["call dear"]) == ("unavailable", "over budget")
    assert first.masked["answer of step 1"] == "no such step yet"
    assert (second.action, second.masked["call left"]) == ("answer of step 1", "out of calls")

    last = cascade.run(
        QUESTION, functions(left=lambda call: "Pass.", right=lambda call: "5555"), decline=True
    ).explain()[-1]
    assert last.probabilities == {"answer of step 2": 1, "no answer": 0}
    assert last.masked["answer of step 1"] == "the step gave no answer"
    assert last.masked["answer of step 3"] == "same as an earlier answer"


def test_a_cascade_decides_alike_in_a_batch_and_after_loading(cascade, cascade_folder, two_cheap):
    loaded = Router.load(cascade_folder)
    assert loaded.workflow.cascades == cascade.workflow.cascades
    assert {len(calls) for calls in pools.agents_called(two_cheap, pools.on_test(two_cheap, loaded, 0.1))} == {2, 3}
    assert {len(calls) for calls in pools.agents_called(two_cheap, pools.on_test(two_cheap, loaded, 0.2))} == {1}


def test_an_environments_agents_answer_and_nothing_is_kept(cascade, models, pool_env):
    before = set(pool_env.iterdir())
    assert live.run(cascade, pool_env, QUESTION, max_spend=5).answer == "5555"
    assert agents_of(live.run(cascade, pool_env, QUESTION, budget=0.5)) == ["left", "right"]
    assert (models.requests, set(pool_env.iterdir())) == (5, before)
    with pytest.raises(PuppeteerError, match="cost money; give max_spend"):
        live.run(cascade, pool_env, QUESTION)
    models.reply = error(500, "down")
    with pytest.raises(Outage):
        live.run(cascade, pool_env, QUESTION, max_spend=5)
    assert models.requests == 5 + 3 * live.ATTEMPTS


def test_with_a_recording_a_repeated_call_is_free(cascade, models, pool_env, tmp_path):
    for _ in range(2):
        assert live.run(cascade, pool_env, QUESTION, max_spend=5, record=tmp_path / "kept").answer == "5555"
    lines = (tmp_path / "kept" / "episodes.jsonl").read_text().splitlines()
    assert (models.requests, [cascade.resume(line).answer for line in lines]) == (3, ["5555", "5555"])
    assert (tmp_path / "kept").stat().st_mode & 0o077 == 0


def test_a_model_that_stays_down_is_passed_over_without_a_try(cascade, models, pool_env):
    models.reply = by_model(left=error(503, "down"))

    async def ask():
        async with live.connect(cascade, pool_env, max_spend=100) as service:
            return [(await service.ask(f"Box {number}?")).episode.answer for number in range(14)]

    assert asyncio.run(ask()) == ["5555"] * 14
    assert sum(body["model"] == "left" for body in models.bodies) <= 11 * live.ATTEMPTS + 1  # and one probe


def test_an_environment_with_other_agents_is_refused(cascade, models, tmp_path):
    folder = write_pool(tmp_path / "env", models.url)
    (folder / "env.yaml").write_text((folder / "env.yaml").read_text().replace("dear", "large"))
    with pytest.raises(PuppeteerError, match="calls dear, but env has only left, right, large"):
        live.run(cascade, folder, QUESTION, max_spend=5)


def test_earlier_turns_go_between_the_examples_and_the_question():
    def turns(*pairs):
        return tuple({"role": role, "content": content} for role, content in pairs)

    examples, earlier = turns(("user", "1+1?"), ("assistant", "2")), turns(("user", "Hi"), ("assistant", "Hello"))
    asked = turns(("user", "2+2?"), ("assistant", "Answer:"))
    merged = with_history(turns(("system", "Solve.")) + examples + asked, turns(("system", "Be brief.")) + earlier)
    assert merged == turns(("system", "Be brief.\n\nSolve.")) + examples + earlier + asked
