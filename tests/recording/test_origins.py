import asyncio
import sqlite3
from contextlib import closing

import pytest

from puppeteer.recording.estimate import estimate_recording
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.router.errors import PuppeteerError
from scripts.loopback import Loopback, error
from tests.live_envs import call, make_env, rightly, served


@pytest.fixture
def servers():
    with Loopback(rightly) as first, Loopback("Answer: 99") as second:
        yield first, second


def calls_made(folder, url, **settings):
    return asyncio.run(record(make_env(folder, served(url, **settings)))).calls_made


@pytest.mark.parametrize("use", [lambda env: asyncio.run(record(env)), call, estimate_recording, read_recorded])
def test_replies_from_another_address_are_not_used_unasked(tmp_path, servers, use):
    first, second = servers
    calls_made(tmp_path, first.url)
    with pytest.raises(PuppeteerError, match=f"came from another base_url.*{second.url}.*`version`"):
        use(make_env(tmp_path, served(second.url)))
    assert second.requests == 0
    assert b"127.0.0.1" not in (tmp_path / "recording.sqlite").read_bytes()


def test_the_user_says_once_that_it_is_the_same_model(tmp_path, servers):
    first, second = servers
    assert calls_made(tmp_path, first.url) == 4
    assert calls_made(tmp_path, second.url, same_model_at=second.url) == 0
    assert [calls_made(tmp_path, url) for url in (second.url, first.url)] == [0, 0]
    with pytest.raises(PuppeteerError, match="another base_url"):
        calls_made(tmp_path, second.url.replace("/v1", "/v2"), same_model_at=second.url)


def test_another_model_is_recorded_under_a_version(tmp_path, servers):
    first, second = servers
    assert (calls_made(tmp_path, first.url), calls_made(tmp_path, second.url, version="2")) == (4, 4)


def test_a_replica_or_another_spelling_is_no_new_origin(tmp_path, servers):
    first, second = servers
    urls = [first.url, first.url.replace("127.0.0.1", "localhost") + "/", [first.url, second.url], second.url]
    assert [calls_made(tmp_path, url) for url in urls] == [4, 0, 0, 0]


def test_an_address_that_gave_no_reply_is_not_remembered(tmp_path, servers):
    with Loopback(error(404, "Not found")) as wrong, pytest.raises(PuppeteerError, match="does not know"):
        calls_made(tmp_path, wrong.url)
    assert calls_made(tmp_path, servers[0].url) == 4


def test_a_recording_of_format_1_takes_the_address_that_it_is_first_used_with(tmp_path, servers):
    first, second = servers
    calls_made(tmp_path, first.url)
    with closing(sqlite3.connect(tmp_path / "recording.sqlite")) as db:
        for column in ("cache_write_tokens", "tool_calls", "seconds"):
            db.execute(f"ALTER TABLE calls DROP COLUMN {column}")
        db.executescript("DROP TABLE origins; DROP TABLE drawn; PRAGMA user_version = 1")
    assert read_recorded(make_env(tmp_path, served(second.url))).tasks["covered"].all()
    assert calls_made(tmp_path, second.url) == 0
    with pytest.raises(PuppeteerError, match="another base_url"):
        calls_made(tmp_path, first.url)
