import asyncio
import re

import pytest

from puppeteer.cli.main import main
from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.record import record
from puppeteer.recording.spending import agreed_limit
from puppeteer.recording.store import Store
from puppeteer.router.errors import PuppeteerError
from scripts.loopback import Loopback
from tests.live_envs import make_env, rightly, served

UNUSED = "http://127.0.0.1/v1"
AGENTS = {
    "quick": {"model": "m", "calls": 2, "max_tokens": 10},
    "critic": {"model": "m", "role": "critic", "reads": "latest", "max_tokens": 30},
}


def test_without_a_pilot_every_reply_is_taken_to_be_full_and_different(tmp_path):
    env = make_env(tmp_path, served(UNUSED, price={"output": 1e6}), AGENTS, tasks=120)
    estimate = estimate_recording(env)
    assert (estimate.from_pilot, estimate.calls, estimate.cost) == (False, {"m": 120 * 4}, 120 * (2 * 10 + 2 * 30))
    assert estimate_recording(env, limit=3).calls == {"m": 12}
    assert not env.recording_path.exists()


def test_a_pilot_predicts_the_rest(tmp_path):
    with Loopback(rightly) as server:
        env = make_env(tmp_path, served(server.url, price={"input": 1, "output": 4}), AGENTS, tasks=40)
        asyncio.run(record(env, max_spend=1, limit=10))
        estimate = estimate_recording(env)
        rest = asyncio.run(record(env, max_spend=1))
    assert (estimate.covered, estimate.calls) == (10, {"m": rest.calls_made})
    assert estimate.cost == pytest.approx(rest.spent)
    assert estimate_recording(env).cost == 0


def test_a_judge_is_in_the_estimate(tmp_path):
    models = {"m": served(UNUSED), "j": served(UNUSED, name="j", price={"call": 1})}
    env = make_env(tmp_path, models, grading={"grader": "judge", "judge": {"model": "j", "rubric": "Right"}})
    assert estimate_recording(env).costs["j"] >= 4


def never(*_):
    raise AssertionError("nothing should be asked or estimated")


def test_the_gate_is_open_to_free_models_and_to_max_spend(tmp_path):
    assert agreed_limit(make_env(tmp_path, served(UNUSED, price={"parameters": 7})), None, never, never) is None
    assert agreed_limit(make_env(tmp_path, served(UNUSED, price={"call": 1})), 3, never, never) == 3


def test_a_confirmed_estimate_becomes_the_cap_that_was_shown(tmp_path):
    env, asked = make_env(tmp_path, served(UNUSED, price={"call": 1})), []
    assert agreed_limit(env, None, lambda: 10, lambda question: not asked.append(question)) == 16
    assert "about 10. Go on, and stop at 16" in asked[0]
    with pytest.raises(PuppeteerError, match="add max_spend=16"):
        agreed_limit(env, None, lambda: 10, lambda _: False)


def test_a_task_with_no_verdict_is_not_fully_recorded_and_costs_nothing_more(tmp_path, capsys):
    early = re.compile(r"is [0-5] \+").search
    with Loopback(rightly) as pool, Loopback(lambda body: "Hm." if early(str(body)) else "Score: 7") as judge:
        models = {"m": served(pool.url), "j": served(judge.url, name="j", price={"parameters": 1})}
        grading = {"grader": "judge", "judge": {"model": "j", "rubric": "Right"}}
        env = make_env(tmp_path, models, tasks=20, grading=grading)
        for command in ("record", "check"):
            assert main([command, f"env={tmp_path}"]) == 0
            said = capsys.readouterr().out
            assert "14 of 20 tasks are fully recorded" in said
    assert "Next: puppeteer train" in said
    assert (estimate_recording(env).unscored, estimate_recording(env).cost) == (6, 0)


def eleven_agents(folder, depth):
    agents = {f"s{n}": {"model": "m", "max_tokens": 50 + n} for n in range(5)}
    agents |= {f"c{n}": {"model": "m", "role": "concluder", "reads": "steps", "max_tokens": 60 + n} for n in range(6)}
    return make_env(folder, served(UNUSED), agents, tasks=100, workflow={"depth": depth})


def test_one_task_stands_for_all_in_a_deep_pool(tmp_path, monkeypatch):
    looked_up = []
    monkeypatch.setattr(Store, "get", lambda _, request: looked_up.append(request.key))
    # Orders of one, two and three agents that start with a solver, each read by a concluder that is not among them.
    steps = 5 + 5 * 6 + 5 * 6 * 9 + 5 * 6 * 9 * 8
    assert estimate_recording(eleven_agents(tmp_path, 3)).calls == {"m": 100 * steps}
    assert len(looked_up) == steps


@pytest.mark.parametrize("use", [estimate_recording, lambda env: asyncio.run(record(env))])
def test_a_pool_too_deep_to_record_is_refused(tmp_path, use):
    with pytest.raises(PuppeteerError, match=r"more than 20,000 different steps.*lower workflow\.depth"):
        use(eleven_agents(tmp_path, 6))
