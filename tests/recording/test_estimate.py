import asyncio

import pytest

from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.record import record
from puppeteer.recording.spending import agreed_limit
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
