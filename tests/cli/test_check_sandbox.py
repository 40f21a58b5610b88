import sys

import pytest

from puppeteer.cli.main import main
from tests.live_envs import served, write_env


@pytest.mark.parametrize("use", ["tool", "grader", "none"])
def test_check_tries_the_sandbox_where_programs_remain_to_be_run(tmp_path, monkeypatch, capsys, use):
    agent = {"model": "m"} | ({"role": "programmer", "tool": "python"} if use == "tool" else {})
    grading = {"grader": "code"} if use == "grader" else {}
    write_env(tmp_path, served("http://127.0.0.1/v1"), {"a": agent}, grading=grading)
    if use == "grader":
        (tmp_path / "tasks.jsonl").write_text('{"question": "Write f.", "gold": "assert f() == 1"}')
    assert main(["check", f"env={tmp_path}"]) == 0
    monkeypatch.setitem(sys.modules, "sandlock", None)
    assert main(["check", f"env={tmp_path}"]) == (use != "none")
    assert ("sandbox cannot start" in capsys.readouterr().err) == (use != "none")
