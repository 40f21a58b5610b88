import asyncio

import pytest

from puppeteer.pool.agents import load_agents
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError
from scripts.loopback import Loopback, Raw, error
from tests.live_envs import make_env, number_in, rightly, served, with_caller

WITH_CRITIC = {"quick": {"model": "m", "calls": 2}, "critic": {"model": "m", "role": "critic", "reads": "latest"}}


def run(env, **settings):
    return asyncio.run(record(env, **settings))


def test_a_pilot_is_not_paid_for_again_and_a_second_run_makes_no_request(tmp_path):
    with Loopback(rightly) as server:
        env = make_env(tmp_path, served(server.url), WITH_CRITIC, tasks=5)
        assert run(env, limit=2).calls_made == 6  # two equal drafts share one critique
        assert read_recorded(env).tasks["covered"].to_list() == [False, False, True, False, True]
        assert run(env).calls_made == 9
        again = run(env)
    assert (again.calls_made, again.covered, server.requests) == (0, 5, 15)


def test_replay_gives_the_steps_of_the_live_run(tmp_path):
    with Loopback(lambda _: f"Answer: {server.requests % 3}") as server:
        env = make_env(tmp_path, served(server.url, price={"parameters": 1e6}), WITH_CRITIC, tasks=1)
        quick, critic = load_agents(env)

        async def live(caller):
            drafts = [await caller.run(quick.perform("What is 0 + 0?", sample=n)) for n in range(2)]
            return drafts + [await caller.run(critic.perform("What is 0 + 0?", [draft])) for draft in drafts]

        steps = with_caller(env, live)
    replayed = read_recorded(env).steps
    assert replayed.select("text", "answer", "cost").rows() == [(step.text, step.answer, step.cost) for step in steps]
    assert replayed["read"].to_list() == [[], [], [0], [1]]
    assert replayed["score"].to_list() == [0, 0, 1, 0]


@pytest.mark.parametrize("fault", [Raw(500), error(400, "maximum context length exceeded")])
def test_a_task_that_fails_is_left_open_and_the_others_go_on(tmp_path, fault):
    with Loopback(lambda body: fault if number_in(body) == 1 else rightly(body)) as server:
        env = make_env(tmp_path, served(server.url))
        assert list(run(env).missing) == ["t1"]
        recorded = read_recorded(env)
        assert recorded.tasks["covered"].to_list() == [True, False, True, True]
        assert recorded.steps["score"].to_list() == [1, 1, 1]
        server.reply = rightly
        assert run(env).calls_made == 1


def test_a_model_that_is_down_stops_the_run(tmp_path):
    with Loopback(Raw(503)) as server:
        summary = run(make_env(tmp_path, served(server.url, attempts=2), tasks=500), concurrency=2)
    assert "HTTP 503" in summary.stopped
    assert server.requests < 40


def test_a_refused_key_is_raised_as_itself(tmp_path):
    with Loopback(key="other") as server, pytest.raises(PuppeteerError, match="refused the key"):
        run(make_env(tmp_path, served(server.url), tasks=500), concurrency=4)
    assert server.requests <= 4


def test_a_run_stopped_by_max_spend_goes_on_where_it_was(tmp_path):
    with Loopback(rightly, latency=0.02) as server:
        env = make_env(tmp_path, served(server.url, price={"call": 1}), tasks=20)
        first = run(env, max_spend=7.5)
        assert (first.spent, server.requests) == (7, 7)
        assert "max_spend=7.5" in first.stopped
        assert (run(env, max_spend=13).stopped, server.requests) == (None, 20)


def test_a_judges_calls_are_recorded_and_no_verdict_is_no_score(tmp_path):
    with Loopback(rightly) as pool, Loopback(lambda b: "Hm." if "1 + 1" in str(b) else "Score: 7") as judge:
        models = {"m": served(pool.url), "j": served(judge.url, name="j")}
        env = make_env(
            tmp_path, models, tasks=3, grading={"grader": "judge", "judge": {"model": "j", "rubric": "Right"}}
        )
        summary = run(env)
    assert (summary.covered, summary.unscored) == (2, 1)
    assert read_recorded(env).steps.select("task", "score").rows() == [(0, 0.7), (2, 0.7)]


def test_agents_whose_text_would_mislead_the_extractor_are_named(tmp_path):
    agents = {
        "quick": {"model": "m"},
        "coder": {"model": "m", "role": "programmer", "tool": "python"},
        "planner": {"model": "m", "role": "planner"},
    }
    with Loopback("1 + 5") as server:
        env = make_env(tmp_path, served(server.url), agents, tasks=1)
        run(env)
    recorded = read_recorded(env)
    assert recorded.given_by == ("coder", "planner")
    assert recorded.steps["answer"].to_list()[1:] == ["6", None]


def test_replay_without_a_recording_says_how_to_make_one(tmp_path):
    with pytest.raises(PuppeteerError, match="puppeteer record"):
        read_recorded(make_env(tmp_path, served("http://127.0.0.1/v1")))
