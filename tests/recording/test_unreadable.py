import asyncio

import pytest

from puppeteer.cli.main import main
from puppeteer.recording.record import record
from scripts.loopback import Loopback, completion
from tests.live_envs import make_env, number_in, rightly, served, write_env

USAGE = {"prompt_tokens": 5, "completion_tokens": 7}
THINKING = completion(None, USAGE, "length", reasoning="Let me see")


def run(env, **settings):
    return asyncio.run(record(env, concurrency=4, **settings))


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (THINKING, "only reasoning, or nothing; raise max_tokens"),
        ("<think>Let me see", "only reasoning"),
        (completion("First take 2", USAGE, "length"), "cut off; raise max_tokens"),
        (completion("", USAGE, "content_filter"), "declined"),
        ("I cannot tell.", "no answer that can be read"),
    ],
)
def test_replies_without_answers_stop_a_run_early_and_a_second_run_pays_nothing(tmp_path, reply, cause):
    with Loopback(reply) as server:
        env = make_env(tmp_path, served(server.url), tasks=300)
        stopped = run(env).stopped
        assert "agents.quick: 20 of 20" in stopped
        assert cause in stopped
        assert server.requests < 35
        again = run(env)
    assert (again.stopped, again.calls_made) == (stopped, 0)


def test_a_majority_without_answers_stops_a_run(tmp_path):
    with Loopback(lambda body: "Hm." if number_in(body) % 4 else rightly(body)) as server:
        assert "no answer that can be read" in run(make_env(tmp_path, served(server.url), tasks=300)).stopped
    assert server.requests < 80


@pytest.mark.parametrize(("answers_every", "stops"), [(3, False), (100, True)])
def test_one_agent_of_three_stops_a_run_only_if_it_nearly_never_answers(tmp_path, answers_every, stops):
    def reply(body):
        return THINKING if body["max_tokens"] == 1 and number_in(body) % answers_every else rightly(body)

    agents = {name: {"model": "m", "max_tokens": n + 1} for n, name in enumerate("abc")}
    with Loopback(reply) as server:
        summary = run(make_env(tmp_path, served(server.url), agents, tasks=60))
    if stops:
        assert "agents.a" in summary.stopped
        assert "agents.b" not in summary.stopped
    else:
        assert (summary.stopped, summary.covered) == (None, 60)


def test_a_planner_needs_no_answer(tmp_path):
    with Loopback(completion("First take 2", USAGE, "length")) as server:
        env = make_env(tmp_path, served(server.url), {"a": {"model": "m", "role": "planner"}}, tasks=30)
        assert run(env).stopped is None


def test_a_judge_that_only_thinks_stops_a_run(tmp_path):
    with Loopback(rightly) as pool, Loopback(THINKING) as judge:
        models = {"m": served(pool.url), "j": served(judge.url, name="j")}
        grading = {"grader": "judge", "judge": {"model": "j", "rubric": "Right"}}
        assert "tasks.judge: 20 of 20 hold only" in run(make_env(tmp_path, models, tasks=99, grading=grading)).stopped


def test_a_pipeline_whose_model_only_thinks_stops(tmp_path):
    with Loopback(THINKING) as server:
        env = make_env(tmp_path, served(server.url), tasks=99, workflow={"kind": "maven"})
        assert "raise max_tokens" in run(env).stopped
    assert server.requests < 40


def test_a_short_run_says_so_at_its_end_unless_the_user_allows_it(tmp_path, capsys):
    with Loopback(THINKING) as server:
        command = ["record", f"env={write_env(tmp_path, served(server.url), tasks=10)}"]
        assert main(command) == 1
        said = capsys.readouterr()
        assert "max_tokens" in said.err
        assert "fully recorded" not in said.out
        assert main([*command, "allow_unreadable=true"]) == 0


def test_a_checker_whose_verdicts_cannot_be_read_stops_a_run(tmp_path):
    agents = {"quick": {"model": "m"}, "check": {"model": "m", "gives": "verdict"}}
    with Loopback("I make it 4.") as server:
        stopped = run(make_env(tmp_path, served(server.url), agents, tasks=300)).stopped
    assert "agents.check: 20 of 20 hold no verdict" in stopped
    assert server.requests < 80
