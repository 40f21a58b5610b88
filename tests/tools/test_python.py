import asyncio
from contextlib import aclosing

import pytest

from puppeteer.tools.python import PythonTool, program_in
from scripts.loopback import Loopback
from tests.live_envs import request


def run(*programs, **limits):
    async def session():
        async with aclosing(PythonTool()) as tool:
            return [await tool.complete(request(program, **limits)) for program in programs]

    return asyncio.run(session())


@pytest.mark.parametrize(
    ("reply", "program"),
    [
        (" 6*7 ", "6*7"),
        ("Try ```1``` or\n```python\nprint(2)\n```\nDone.", "print(2)"),
        ("```py\nprint(3)", "print(3)"),
        ("```\npython_rocks = 4\n```", "python_rocks = 4"),
    ],
)
def test_the_program_is_the_last_block_or_the_whole_reply(reply, program):
    assert program_in(reply) == program


def test_the_output_is_what_is_printed_and_then_the_last_value():
    (reply,) = run("import math\nprint('a')\nmath.factorial(5)")
    assert (reply.text, reply.finish) == ("a\n120", "stop")


def test_programs_share_nothing():
    assert run("x = 1", "x")[1].finish == "error"


def test_a_program_reaches_no_file_variable_or_server(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "private")
    (tmp_path / "mine.txt").write_text("private")
    with Loopback() as server:
        replies = run(
            f"open({str(tmp_path / 'mine.txt')!r}).read()",
            f"from pathlib import Path\nPath({str(tmp_path / 'mine.txt')!r}).read_text()",
            f"from pathlib import Path\nPath({str(tmp_path / 'new.txt')!r}).write_text('x')",
            "import os\nos.environ['MY_KEY']",
            f"import socket\nsocket.create_connection(('127.0.0.1', {server.port}))",
        )
    assert [reply.finish for reply in replies] == ["error"] * 5
    assert not any("private" in reply.text for reply in replies)
    assert not (tmp_path / "new.txt").exists()


@pytest.mark.parametrize(
    "program",
    ["while True: pass", "x = 'a' * 2**30", "while True: print('a' * 99)", "'a' * 999", "def f(): f()\nf()", "9**9999"],
)
def test_time_memory_and_output_are_limited_and_the_sandbox_goes_on(program):
    stopped, after = run(program, "1 + 1", seconds=0.2, max_characters=200)
    assert stopped.finish != "stop"
    assert len(stopped.text) <= 200
    assert after.text == "2"
