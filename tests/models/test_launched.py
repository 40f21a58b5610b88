import json
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from puppeteer.router.errors import PuppeteerError
from tests.live_envs import call, make_env, request, start, wait_until, with_caller
from tests.real_server import launched_model


@pytest.fixture
def launching(tmp_path, monkeypatch):
    """An environment of kind vllm, where `vllm` on the PATH is the stand-in."""
    program = tmp_path / "vllm"
    program.write_text(f'#!/bin/sh\nexec "{sys.executable}" "{Path(__file__).with_name("stand_in_server.py")}" "$@"')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[2]))
    return lambda **settings: make_env(tmp_path, {"kind": "vllm", "name": "m; $x", "price": {}, **settings})


def started(env):
    return json.loads((env.folder / "started.json").read_text())


def running(env):
    pids = ",".join(map(str, started(env)["pids"]))
    states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True, text=True).stdout.split()
    return sum(not state.startswith("Z") for state in states)


def test_a_server_starts_only_for_a_new_call_and_stops_with_its_workers(launching):
    env = launching(args=["--max-model-len", 4096])

    async def use(caller):
        return (await caller.call("m", request())).text, running(env)

    assert with_caller(env, use) == ("The answer is 4.", 2)
    wait_until(lambda: not running(env))
    arguments = started(env)["arguments"]
    assert arguments[:4] + arguments[-2:] == ["serve", "m; $x", "--host", "127.0.0.1", "--max-model-len", "4096"]
    (env.folder / "started.json").unlink()
    assert call(env).text
    assert not (env.folder / "started.json").exists()


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGTERM])
def test_the_server_does_not_outlive_a_recorder_that_is_killed(launching, stop):
    env = launching(env={"LATENCY": "60"})
    recorder = start("record", f"env={env.folder}")
    wait_until((env.folder / "started.json").exists)
    assert running(env) == 2
    recorder.send_signal(stop)
    recorder.communicate()
    wait_until(lambda: not running(env))


def test_a_server_that_dies_stops_the_run(launching):
    env = launching(backoff=0.2)

    async def use(caller):
        await caller.call("m", request())
        os.kill(started(env)["pids"][0], signal.SIGKILL)
        await caller.call("m", request(sample=1))

    with pytest.raises(PuppeteerError, match="the server stopped"):
        with_caller(env, use)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": ["sh", "-c", "echo out of memory with $VLLM_API_KEY"]}, r"out of memory with \[key\]"),
        ({"command": ["no-such-server"]}, "cannot start no-such-server"),
        ({"command": ["sleep", "60"], "startup_timeout": 0.3}, "raise startup_timeout"),
    ],
)
def test_a_server_that_does_not_start_is_explained(launching, settings, message):
    with pytest.raises(PuppeteerError, match=message):
        call(launching(**settings))


def test_a_cause_far_above_the_last_lines_is_named_and_the_log_is_kept(launching):
    cause = "ValueError: Free memory on device is less than desired GPU memory utilization"
    script = f"echo '(EngineCore) ERROR {cause}'; echo $VLLM_API_KEY; seq 5000; echo RuntimeError: See above"
    with pytest.raises(PuppeteerError, match=cause) as raised:
        call(launching(command=["sh", "-c", script]))
    kept = Path(str(raised.value).rpartition("whole log is in ")[2]).read_text().splitlines()
    assert (len(kept), kept[1]) == (5003, "[key]")


def test_a_server_is_started_with_its_share_of_the_card(launching, tmp_path):
    models = {name: {"kind": "vllm", "name": name, "price": {}, "env": {"CUDA_VISIBLE_DEVICES": 0}} for name in "mn"}
    env = make_env(tmp_path, models, {name: {"model": name} for name in models})
    call(env)
    assert started(env)["arguments"][-2:] == ["--gpu-memory-utilization", "0.450"]


@pytest.mark.slow
def test_a_real_server_is_started_and_answers(tmp_path):
    reply = call(
        make_env(tmp_path, launched_model()), request("The capital of France is", temperature=0, max_tokens=12)
    )
    assert "Paris" in reply.text
    assert not reply.estimated
