import io

import pytest

from puppeteer.cli.main import main
from scripts.loopback import Loopback, Raw
from tests.live_envs import number_in, rightly, served, write_env


@pytest.mark.parametrize(("terminal", "typed", "requests"), [(True, "y\n", 4), (True, "\n", 0), (False, "y\n", 0)])
def test_paid_models_start_only_on_a_yes_at_a_terminal(tmp_path, monkeypatch, capsys, terminal, typed, requests):
    monkeypatch.setattr("sys.stdin", type("Input", (io.StringIO,), {"isatty": lambda _: terminal})(typed))
    with Loopback() as server:
        write_env(tmp_path, served(server.url, price={"call": 1}))
        assert main(["record", f"env={tmp_path}"]) == (0 if requests else 1)
    assert server.requests == requests
    assert "will cost about 4" in capsys.readouterr().err


def test_a_complete_recording_needs_no_consent(tmp_path, capsys):
    with Loopback() as server:
        write_env(tmp_path, served(server.url, price={"call": 1}))
        assert [main(["record", f"env={tmp_path}", *cap]) for cap in (["max_spend=3"], ["max_spend=3"], [])] == [
            1,
            0,
            0,
        ]
    assert "0 new calls" in capsys.readouterr().out
    assert server.requests == 4


def test_a_gap_fails_the_command_and_names_its_task(tmp_path, capsys):
    with Loopback(lambda body: Raw(500) if number_in(body) == 2 else rightly(body)) as server:
        assert main(["record", f"env={write_env(tmp_path, served(server.url))}"]) == 1
    said = capsys.readouterr()
    assert "3 of 4 tasks" in said.out
    assert "task t2: models.m gave no reply" in said.err
