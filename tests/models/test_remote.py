"""The `openai` back end against a real server. Its faults are in tests/recording/test_faults.py."""

import pytest

from puppeteer.cli.main import main
from puppeteer.pool.environment import load_environment
from puppeteer.recording.caller import Rejected
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import call, make_env, request, served
from tests.real_server import MODEL, real_server  # noqa: F401

pytestmark = pytest.mark.slow


@pytest.fixture
def url(real_server):  # noqa: F811
    return real_server


def test_the_starter_environment_records_with_its_critic(tmp_path, url):
    assert main(["init", f"out={tmp_path}", f"base_url={url}", f"model={MODEL}"]) == 0
    assert main(["record", f"env={tmp_path}", "limit=2"]) == 0
    steps = read_recorded(load_environment(tmp_path)).steps
    assert set(steps["agent"]) == {0, 1, 2}
    assert steps["cost"].min() > 0


def test_a_cut_off_reply_is_marked(tmp_path, url):
    reply = call(make_env(tmp_path, served(url, name=MODEL)), request("Tell a long story.", max_tokens=3))
    assert (reply.finish, reply.completion_tokens, reply.estimated) == ("length", 3, False)


def test_an_overflow_is_explained(tmp_path, url):
    with pytest.raises(Rejected, match="do not fit the model's context"):
        call(make_env(tmp_path, served(url, name=MODEL)), request("word " * 9000, max_tokens=3))


def test_an_unknown_model_is_explained(tmp_path, url):
    with pytest.raises(PuppeteerError, match="does not know the model"):
        call(make_env(tmp_path, served(url, name="no-such-model")))
