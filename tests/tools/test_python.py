import asyncio
import socket
import subprocess
import sys
import time
import venv
from contextlib import aclosing
from pathlib import Path

import psutil
import pytest
import sandlock

from puppeteer.router.errors import PuppeteerError
from puppeteer.tools.python import PythonTool, program_in
from puppeteer.tools.sandbox import MOST_PROCESSES
from tests.live_envs import request


def run(*programs, folder=Path(), **limits):
    async def session():
        async with aclosing(PythonTool(folder=folder)) as tool:
            return [await tool.complete(request(program, **limits)) for program in programs]

    return asyncio.run(session())


def ends_soon(pid):
    for _ in range(100):
        try:
            if psutil.Process(pid).status() == psutil.STATUS_ZOMBIE:
                return True
        except psutil.NoSuchProcess:
            return True
        time.sleep(0.05)
    psutil.Process(pid).kill()
    return False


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


def test_a_failure_names_its_cause():
    failed, left, done = run("1 / 0", "raise SystemExit(3)", "print(1)\nraise SystemExit")
    assert (failed.text, failed.finish) == ("The program failed. ZeroDivisionError: division by zero", "error")
    assert (left.finish, done.finish, done.text) == ("error", "stop", "1\n")


def test_programs_share_nothing():
    replies = run("x = 1\nopen('note', 'w').write('x')", "x", "open('note')")
    assert [reply.finish for reply in replies] == ["stop", "error", "error"]


def test_a_program_gives_the_same_output_each_time():
    first, second = run(*["set('abcdefghijklmnop')"] * 2)
    assert first == second


def test_a_program_reaches_no_file_or_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("MY_KEY", "private")
    mine = tmp_path / "mine.txt"
    mine.write_text("private")
    before = mine.stat()
    attempts = ["open(p).read()", "open(p + '.new', 'w')", "os.listdir(os.path.dirname(p))", "os.remove(p)"]
    attempts += ["os.chmod(p, 0o777)", "os.utime(p, (0, 0))", "os.truncate(p, 0)", "os.link(p, 'here')"]
    *replies, variable = run(*(f"import os\np = {str(mine)!r}\n{line}" for line in [*attempts, "os.getenv('MY_KEY')"]))
    assert [reply.text for reply in replies if "Errno" not in reply.text] == []
    assert (variable.text, variable.finish) == ("", "stop")
    assert (list(tmp_path.iterdir()), mine.stat()) == ([mine], before)


@pytest.mark.parametrize("kind", [socket.SOCK_STREAM, socket.SOCK_DGRAM])
@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_a_program_reaches_no_listener(family, kind, tmp_path):
    with socket.socket(family, kind) as listener:
        listener.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path / "s"))
        listener.setblocking(False)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        send = "connect(to)" if kind == socket.SOCK_STREAM else "sendto(b'x', to)"
        (reply,) = run(f"import socket\nto = {listener.getsockname()!r}\nsocket.socket({family:d}, {kind:d}).{send}")
        assert "Errno" in reply.text
        with pytest.raises(BlockingIOError):
            listener.accept() if kind == socket.SOCK_STREAM else listener.recv(1)


@pytest.mark.parametrize("landlock", [4, 6])
def test_a_program_cannot_signal_another_process(landlock, monkeypatch):
    monkeypatch.setattr(sandlock, "landlock_abi_version", lambda: landlock)
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as other:
        (reply,) = run(f"import os\nos.kill({other.pid}, 9)")
        other.communicate(b"\n")
    assert ("PermissionError" in reply.text, other.returncode) == (True, 0)


def test_processes_are_limited():
    (reply,) = run(
        "import os, time\nn = 0\ntry:\n    while n < 30:\n        os.fork() or time.sleep(20)\n        n += 1\n"
        "except OSError:\n    pass\nn"
    )
    assert 0 < int(reply.text) <= MOST_PROCESSES


@pytest.mark.parametrize("leave", ["pass", "os.setsid()", "os.setpgid(0, 0)"])
def test_no_process_outlives_its_run(leave):
    child = f"try: {leave}\n    finally: time.sleep(20)"
    (reply,) = run(f"import os, time\nif not (pid := os.fork()):\n    {child}\ntime.sleep(0.1)\npid")
    assert ends_soon(int(reply.text))


@pytest.mark.slow
def test_no_program_outlives_puppeteer(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # a killed process leaves its scratch folder
    script = "import puppeteer; puppeteer.grade('code', 'import time; time.sleep(20)', 'assert 1')"
    parent = psutil.Popen([sys.executable, "-c", script])
    while not (running := [child for child in parent.children() if "5.0" in child.cmdline()]):
        assert parent.poll() is None
        time.sleep(0.2)
    parent.kill()
    parent.wait()
    assert ends_soon(running[0].pid)


@pytest.mark.slow
def test_a_program_that_only_waits_is_stopped_too():
    assert "time limit" in run("import time\ntime.sleep(60)", seconds=0.1)[0].text


def test_another_interpreter_brings_its_packages_but_not_the_projects_that_it_links_to(tmp_path):
    venv.create(tmp_path / "other", symlinks=True)
    (packages,) = (tmp_path / "other").glob("lib/*/site-packages")
    (packages / "only_there.py").write_text("VALUE = 7")
    (packages / "project.pth").write_text(str(tmp_path))
    (tmp_path / "gold.py").write_text("VALUE = 8")
    there, linked = run(
        "import only_there; only_there.VALUE", "import gold", folder=tmp_path, interpreter="other/bin/python"
    )
    assert (there.text, linked.finish) == ("7", "error")


def test_an_interpreter_that_is_not_there_is_named():
    with pytest.raises(PuppeteerError, match=r"tools.python.interpreter: cannot use .*nonesuch/python \(No such file"):
        run("1", interpreter="nonesuch/python")


@pytest.mark.parametrize("fault", ["no library", "old kernel", "refused"])
def test_without_a_sandbox_nothing_runs(fault, tmp_path, monkeypatch):
    def refuse(*args, **kwargs):
        raise RuntimeError("sandlock_popen failed")

    if fault == "no library":
        monkeypatch.setitem(sys.modules, "sandlock", None)
    elif fault == "old kernel":
        monkeypatch.setattr(sandlock, "landlock_abi_version", lambda: -1)
    else:
        monkeypatch.setattr(sandlock.Sandbox, "popen", refuse)
    with pytest.raises(PuppeteerError, match=r"sandbox cannot start .* Run this on Linux 6.7"):
        run(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "program",
    ["while True: pass", "x = 'a' * 2**30", "while True: print('a' * 99)", "'a' * 999", "def f(): f()\nf()", "9**9999"],
)
def test_time_memory_and_output_are_limited_and_the_sandbox_goes_on(program):
    stopped, after = run(program, "1 + 1", seconds=0.2, max_characters=200)
    assert stopped.finish != "stop"
    assert len(stopped.text) <= 200
    assert after.text == "2"
