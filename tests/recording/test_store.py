import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from puppeteer.models.types import Reply
from puppeteer.recording.store import Store
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import request

TOOL_CALL = {"id": "a", "type": "function", "function": {"name": "add", "arguments": '{"x": "é"}'}}
OLD_REPLY = Reply("é", 5, 4, 3, 2, "length", True)


@pytest.fixture
def format_1(tmp_path):
    """A file as the first release wrote it. The key is that of `request()`, so it must never change."""
    with closing(sqlite3.connect(tmp_path / "r.sqlite")) as db:
        db.executescript("""
            CREATE TABLE calls (
                key BLOB PRIMARY KEY, text TEXT NOT NULL, prompt_tokens INTEGER NOT NULL,
                completion_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL, reasoning_tokens INTEGER NOT NULL,
                finish TEXT NOT NULL, estimated INTEGER NOT NULL
            );
            INSERT INTO calls VALUES (x'53608297aa5f876812727add81e6f248', 'é', 5, 4, 3, 2, 'length', 1);
            PRAGMA user_version = 1;
        """)
    return tmp_path / "r.sqlite"


def test_format_1_is_read_and_left_unchanged(format_1):
    before = format_1.read_bytes()
    with Store(format_1) as store:
        assert vars(store.get(request())) == vars(OLD_REPLY)
    assert format_1.read_bytes() == before


def test_format_1_is_migrated_once_by_writers_that_start_together(format_1):
    def write(n):
        with Store(format_1, writable=True) as store:
            store.put(request(sample=n), Reply("", tool_calls=(TOOL_CALL,), seconds=n))

    with Store(format_1) as reader:
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(write, range(1, 5)))
        assert vars(reader.get(request())) == vars(OLD_REPLY)
        assert [reader.get(request(sample=n)).seconds for n in range(1, 5)] == [1, 2, 3, 4]


def test_a_reply_comes_back_whole_from_one_file(tmp_path):
    path = tmp_path / "a b?#é.sqlite"
    reply = Reply("é\0'); DROP TABLE calls; --", 5, 4, 3, 2, "length", True, 1, (TOOL_CALL,), 0.25)
    with Store(path, writable=True) as store:
        store.put(request(), reply)
    assert list(tmp_path.iterdir()) == [path]
    with Store(path) as store:
        assert vars(store.get(request())) == vars(reply)
        assert store.get(request(sample=1)) is None


def test_the_first_reply_wins():
    with Store() as store:
        store.put(request(), Reply("first"))
        assert store.put(request(), Reply("second")).text == "first"


def test_writers_that_come_and_go_together_lose_nothing(tmp_path):
    def write(n):
        with Store(tmp_path / "r.sqlite", writable=True) as store:
            store.put(request(sample=n), Reply(str(n)))

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(write, range(60)))
    with Store(tmp_path / "r.sqlite") as store:
        assert [store.get(request(sample=n)).text for n in range(60)] == [str(n) for n in range(60)]


def test_an_empty_file_is_an_empty_recording(tmp_path):
    (tmp_path / "r.sqlite").touch()
    with Store(tmp_path / "r.sqlite") as store:
        assert store.get(request()) is None


def test_a_newer_format_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "r.sqlite")) as db:
        db.execute("PRAGMA user_version = 99")
    with pytest.raises(PuppeteerError, match="upgrade Puppeteer"):
        Store(tmp_path / "r.sqlite", writable=True)


def test_another_kind_of_file_is_refused_and_left_alone(tmp_path):
    (tmp_path / "r.sqlite").write_text("notes " * 100)
    with pytest.raises(PuppeteerError, match="cannot open the recording"):
        Store(tmp_path / "r.sqlite", writable=True)
    assert (tmp_path / "r.sqlite").read_text() == "notes " * 100
