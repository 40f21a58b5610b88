import socket
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from puppeteer.recording.caller import Outage
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import make_env, request, served, start, stored_calls, wait_until, with_caller
from tests.test_processes import has_ended

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_example.py"))]


def ask(folder, *texts, **settings):
    """What each text gets, a reply or an outage, and the number of calls that are stored afterwards."""
    tool = {"kind": "mcp", "command": COMMAND, "tool": "look_up", "argument": "query", "attempts": 2, "backoff": 0}
    env = make_env(folder, served("http://127.0.0.1/v1"), {"it": {"tool": "web"}}, tools={"web": tool | settings})

    async def one(caller, text):
        try:
            return (await caller.call("tool:web", request(text))).text
        except Outage as outage:
            return outage

    async def use(caller):
        return [await one(caller, text) for text in texts]

    return with_caller(env, use), stored_calls(env)


def test_a_started_server_gets_the_text_and_no_variable_that_was_not_passed(tmp_path, monkeypatch):
    monkeypatch.setenv("PASSED", "sk-0123456789")
    monkeypatch.setenv("KEPT_BACK", "private")
    texts = ['a", "shelf": 9', "PASSED", "KEPT_BACK", "fail", "crash once"]
    (quoted, passed, kept_back, failed, crashed), stored = ask(
        tmp_path, *texts, arguments={"shelf": 3}, pass_env=["PASSED"]
    )
    assert (quoted, passed, kept_back) == ('a", "shelf": 9 is on shelf 3', "[key]", "KEPT_BACK is on shelf 3")
    assert isinstance(failed, Outage)
    assert (crashed, stored) == ("crash once is on shelf 3", 4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"tool": "find"}, "it has look_up"),
        ({"argument": "q"}, "takes query, shelf"),
        ({"command": ["./no-such-server"]}, "cannot start ./no-such-server"),
    ],
)
def test_a_wrong_setting_stops_at_once(tmp_path, settings, message):
    with pytest.raises(PuppeteerError, match=message):
        ask(tmp_path, "x", **settings)


def test_a_running_server_is_reached_by_its_url(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listening():
        with socket.socket() as client:
            return client.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen([*COMMAND, str(port)]) as server:
        try:
            wait_until(listening)
            (found, failed), stored = ask(
                tmp_path, "x", "fail", command=None, url=f"http://127.0.0.1:{port}/mcp", errors="keep"
            )
        finally:
            server.kill()
    assert (found, stored) == ("x is on shelf 0", 2)
    assert "look_up" in failed


def test_a_server_that_ignores_the_end_of_its_input_still_ends_with_a_killed_run(tmp_path):
    stubborn = "import os, signal, time; signal.signal(15, signal.SIG_IGN); print(os.getpid(), file=open('pid', 'w'))"
    tool = {
        "kind": "mcp",
        "command": [sys.executable, "-c", f"{stubborn}; time.sleep(90)"],
        "tool": "t",
        "argument": "q",
    }
    make_env(tmp_path, served("http://127.0.0.1/v1"), {"it": {"tool": "web"}}, tools={"web": tool})
    with start("record", f"env={tmp_path}") as run:
        wait_until(lambda: (tmp_path / "pid").exists() and (tmp_path / "pid").read_text())
        server = psutil.Process(int((tmp_path / "pid").read_text()))
        run.kill()
    wait_until(lambda: has_ended(server))
