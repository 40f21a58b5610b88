import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from puppeteer.models.types import Reply
from puppeteer.recording.store import Store
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import request


def test_a_reply_comes_back_whole_from_one_file(tmp_path):
    path = tmp_path / "a b?#é.sqlite"
    reply = Reply("é\0'); DROP TABLE calls; --", 5, 4, 3, 2, "length", True)
    with Store(path, writable=True) as store:
        store.put(request(), reply)
    assert list(tmp_path.iterdir()) == [path]
    with Store(path) as store:
        assert store.get(request()) == reply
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
