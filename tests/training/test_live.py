import asyncio
import json
from collections import Counter
from dataclasses import replace

import polars as pl
import pytest

from puppeteer import PuppeteerError, Router
from puppeteer.cli.main import main
from puppeteer.recording.caller import Store, open_caller
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.live import agents_for, answer
from puppeteer.tasks.task import in_hash_order
from puppeteer.training.run import train
from puppeteer.training.settings import TrainSettings
from scripts.loopback import Loopback, error
from tests import pools
from tests.live_envs import make_env, number_in, served

SHORT = {"pilot": 12, "test_tasks": 30, "rounds": 6, "groups": 8}
UNTAUGHT = {"rounds": 1, "groups": 8, "imitation": 0}


def live(env, out, callables=None, online=None, **settings):
    values = {"env": str(env.folder), "out": out, "live": True, "algorithm": UNTAUGHT, "online": SHORT | (online or {})}
    return train(TrainSettings.checked(values | settings, "test"), callables=callables)


def served_pool(folder, server, price=1, **settings):
    models = {
        name: served(server.url, name=name, price={"call": cost * price}, **settings)
        for name, cost in [("weak", 0.05), ("strong", 1)]
    }
    return make_env(folder, models, {name: {"model": name} for name in models}, 200)


def by_model(body):
    return pools.CALLABLES[body["model"]](body["messages"])


def test_live_rounds_teach_what_the_pilot_did_not(tmp_path):
    """The untaught policy often calls the strong agent, which is not worth its cost at these weights."""
    env = pools.callable_env(tmp_path / "env", {name: {"model": name} for name in ("weak", "strong")}, 400)
    callables = {"weak": pools.fallible(0.85), "strong": pools.fallible(0.97)}
    conditions = {"min_weight": 0.3, "dropped": 0, "budgeted": 0, "repriced": 0}
    online = {"pilot": 60, "rounds": 30, "groups": 16, "pace": 2000}
    algorithm = UNTAUGHT | {"learning_rate": 1e-6, "entropy": 0}  # so that only the live rounds teach anything
    settings = {"max_spend": 1e6, "concurrency": 8, "conditions": conditions, "algorithm": algorithm}
    live(env, tmp_path / "run", callables, online, **settings)
    metrics = pl.read_ndjson(tmp_path / "run" / "metrics.jsonl", infer_schema_length=None)[1:]
    assert metrics["cost"][-8:].mean() < 0.5 * metrics["cost"][:2].mean()
    assert metrics["score"][-8:].mean() > 0.75


def test_the_live_calls_reach_the_estimates_but_not_the_baselines(tmp_path):
    """The weak agent fails on every task of the pilot, and on no other."""
    env = pools.callable_env(tmp_path / "env", {name: {"model": name} for name in ("weak", "strong")}, 400)
    pilot = [task.question for task in in_hash_order(env.tasks()) if task.split == "train"][:12]

    def weak(messages):
        return "Answer: 1" if any(one in messages[-1]["content"] for one in pilot) else pools.fallible(1)(messages)

    callables = {"weak": weak, "strong": pools.fallible(0.9)}
    results = live(env, tmp_path / "run", callables, {"rounds": 20}, max_spend=1e6)
    router = Router.load(tmp_path / "run")
    assert router.workflow.estimates.skill[0] > 0  # right more often than not
    assert 12 + 18 * 8 < len(router.trained_on) <= 12 + 20 * 8  # on a few, no episode made a call
    assert results["tasks"]["baselines_tuned_on"] == 12 + 3


@pytest.mark.parametrize("paths", [1, 2])
def test_each_call_is_paid_for_once_and_a_second_run_pays_for_none(tmp_path, paths):
    with Loopback(by_model, latency=lambda body: 0.001 * (number_in(body) % 7)) as server:
        env = served_pool(tmp_path / "env", server)
        facts = live(env, tmp_path / "first", max_spend=1000, paths=paths)["live"]
        assert set(Counter(json.dumps(body) for body in server.bodies).values()) == {1}
        assert 2 * 45 < server.requests == facts["calls_made"] < 2 * 200
        assert facts["spent"] == pytest.approx(sum(1 if body["model"] == "strong" else 0.05 for body in server.bodies))
        assert live(env, tmp_path / "first", max_spend=1000, paths=paths)["live"]["calls_made"] == 0
        if paths == 1:
            assert live(env, tmp_path / "second", max_spend=1000)["live"]["calls_made"] == 0


def test_a_judge_scores_the_live_steps_that_were_not_returned_too(tmp_path):
    """Or only the answers that the policy chose would be trained on, and every agent would seem better than it is."""

    def reply(body):
        return "Score: 7" if body["model"] == "judge" else f"It is {body['model']}."

    with Loopback(reply) as server:
        models = {name: served(server.url, name=name) for name in ("weak", "strong", "judge")}
        grading = {"grader": "judge", "judge": {"model": "judge", "rubric": "Right"}}
        env = make_env(tmp_path / "env", models, {n: {"model": n} for n in ("weak", "strong")}, 200, grading=grading)
        live(env, tmp_path / "run", online={"group_size": 2})
    assert len(read_recorded(env).steps) == sum(body["model"] != "judge" for body in server.bodies) > 2 * 45


def test_an_outage_drops_its_episode_and_is_counted(tmp_path):
    def reply(body):
        down = server.requests > 2 * 45 and number_in(body) % 4 == 0
        return error(503, "down") if down else f"Answer: {2 * number_in(body)}"

    with Loopback(reply) as server:
        facts = live(served_pool(tmp_path / "env", server, attempts=2), tmp_path, max_spend=1000, concurrency=2)["live"]
    metrics = pl.read_ndjson(tmp_path / "metrics.jsonl", infer_schema_length=None)[1:]
    assert 0 < facts["dropped_episodes"] == metrics["dropped"].sum() < 6 * 8 * 4 / 2
    assert metrics["score"].mean() > 0.85  # every reply is right, so dropped episodes were not counted as wrong


def test_a_run_resumes_after_outages_in_its_pilot_and_refuses_other_agents_before_it_pays(tmp_path):
    with Loopback(lambda body: by_model(body) if number_in(body) % 3 else error(400, "context length")) as server:
        env = served_pool(tmp_path / "env", server)
        live(env, tmp_path / "run", max_spend=1000)
        server.reply = by_model
        assert live(env, tmp_path / "run", max_spend=1000)["live"]["calls_made"] > 0
        paid = server.requests
        with pytest.raises(PuppeteerError, match="holds a different run"):
            live(served_pool(tmp_path / "env", server, version="2"), tmp_path / "run", max_spend=1000)
        assert server.requests == paid


def test_paid_models_need_a_limit_and_keep_to_it(tmp_path):
    with Loopback(by_model) as server:
        env = served_pool(tmp_path / "env", server)
        with pytest.raises(PuppeteerError, match="add max_spend="):
            live(env, tmp_path / "run")
        assert server.requests == 0
        facts = live(env, tmp_path / "run", max_spend=50)["live"]
    assert 45 * 1.05 < facts["spent"] <= 50
    assert "max_spend=50:" in facts["stopped"]
    paid_for = {number_in(body) for body in server.bodies}
    train = [task for task in env.tasks() if task.split == "train" and int(task.task_id[1:]) in paid_for]
    assert len(Router.load(tmp_path / "run").trained_on) == len(train) > 12 + 8 * facts["rounds"]


@pytest.mark.parametrize("paths", [1, 2])
def test_a_live_run_and_its_replay_give_the_same_episodes(readers_env, readers, paths):
    router = pools.trained(readers, algorithm={"rounds": 1})
    eager = router.network["preference_bias"] + [0, 0, 9, 9, 0, 0, 0, 0, 0]  # so that the readers are called
    router = pools.with_pool(replace(router, network=router.network | {"preference_bias": eager}), paths=paths)
    tasks, outcomes = readers.tasks("test"), pools.on_test(readers, router, 0.1)
    episodes = [router.start(question, 0.1) for question in readers.recorded.tasks["question"].gather(tasks)]

    async def afresh():
        async with open_caller(readers_env, max_spend=1e6, callables=pools.CALLABLES, store=Store()) as caller:
            await asyncio.gather(*(answer(episode, agents_for(router, readers_env), caller) for episode in episodes))

    asyncio.run(afresh())
    steps = readers.recorded.steps
    assert {"critic", "closer"} < {step.agent for episode in episodes for step in episode.steps}
    for episode, rows, returned in zip(episodes, outcomes.rows, outcomes.returned, strict=True):
        replayed = [(router.agents[agent], text) for agent, text in steps[rows[rows >= 0]]["agent", "text"].iter_rows()]
        assert Counter((step.agent, step.text) for step in episode.steps) == Counter(replayed)
        assert episode.answer == [*steps["answer"], None][returned]


def test_ask_shows_the_steps_and_does_without_an_agent_that_is_down(tmp_path, capsys):
    with Loopback(by_model) as server:
        env = served_pool(tmp_path / "env", server, attempts=1)
        live(env, tmp_path, max_spend=1000, algorithm=pools.QUICK, online={"pilot": 100, "rounds": 1})

        def ask(question, *arguments):
            status = main(["ask", f"router={tmp_path}", f"env={env.folder}", f"question={question}", *arguments])
            return status, "".join(capsys.readouterr())

        server.reply = "\x1b[2JAnswer: 1400"
        typed = "What is 700 + 700? ${oc.env:HOME}, é=[1]"
        assert "add max_spend=" in ask(typed)[1]
        status, shown = ask(typed, "budget=5", "cost_weight=0.01")
        assert (status, server.bodies[-1]["messages"][-1]["content"]) == (0, typed)
        assert "strong (cost 1)" in shown
        assert shown.endswith(": 1400\n")
        assert "\x1b" not in shown
        assert "of which 0 was paid now" in ask(typed, "budget=5", "cost_weight=0.01")[1]
        assert "strong" not in ask("Another?", "budget=0.9", "cost_weight=0.01")[1]

        server.reply = lambda body: error(503, "down") if body["model"] == "strong" else "Answer: 3"
        assert "Answer, from weak: 3" in ask("A third?", "budget=5", "cost_weight=0.01")[1]
        server.reply = error(503, "down")
        status, shown = ask("A fourth?", "budget=5")
        assert (status, "gave no reply" in shown) == (1, True)
