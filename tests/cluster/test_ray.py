"""Two real Ray nodes on 127.0.0.1, through the command line."""

import json
import os
import re
import signal
import socket
import subprocess
import sys
from collections import Counter
from importlib.util import find_spec
from pathlib import Path

import psutil
import pytest

from scripts.local_cluster import LocalCluster
from scripts.loopback import Loopback, Raw
from tests import pipelines
from tests.clusters import KEY, recorded_rows, reply, varied_pool
from tests.live_envs import make_env, rightly, served, start, stored_calls, wait_until

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not find_spec("ray"), reason="needs the ray extra")]
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def cluster():
    with LocalCluster() as cluster:
        cluster.add(gpus=1)
        cluster.add(gpus=1)
        yield cluster


@pytest.fixture
def fresh():
    """For a test that changes the nodes."""
    with LocalCluster() as cluster:
        cluster.add()
        yield cluster


def launch(cluster, command, env, *arguments, **variables):
    variables = os.environ | cluster.variables | variables
    return start(command, f"env={env.folder}", *arguments, env=variables, cwd=env.folder)


def finish(process, status=0):
    output = process.communicate(timeout=300)[0]
    assert process.returncode == status, output
    return output


def nodes_that_worked(output, job="models and tools"):
    return len(set(re.findall(r"\d on (\S+/\w+)", "".join(re.findall(f"Calls to {job}: .*\n", output)))))


def test_a_recording_equals_a_local_one(tmp_path, cluster):
    with Loopback(reply, 0.01) as server:
        local = varied_pool(tmp_path / "local", server.url, 40)
        spread = varied_pool(tmp_path / "spread", server.url, 40, cluster={"address": cluster.address})
        here, there = (finish(launch(cluster, "record", env, "max_spend=999")) for env in (local, spread))
    assert there.endswith(here)
    assert recorded_rows(spread) == recorded_rows(local)
    assert set(Counter(map(json.dumps, server.bodies)).values()) == {2}
    assert nodes_that_worked(there) == nodes_that_worked(there, "the grader") == 2
    wait_until(lambda: not cluster.workers())
    listening = {c.laddr.ip for one in cluster.processes() for c in one.net_connections() if c.status == "LISTEN"}
    assert listening <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}


def scripted_pipeline(folder, url, tasks, **sections):
    models = {name: served(url, name=name, price={"call": 3**rank}) for rank, name in enumerate(pipelines.MODELS)}
    return pipelines.environment(folder, "maven", "math", models, tasks, sections)


def by_role(body):
    return json.dumps(pipelines.MAVEN[body["response_format"]["json_schema"]["name"]])


@pytest.mark.parametrize(
    ("make", "replies", "settings"),
    [
        (varied_pool, reply, ["live=true", "algorithm.rounds=2", "online.pilot=12", "online.test_tasks=10"]),
        (scripted_pipeline, by_role, ["online.pilot=3", "online.test_tasks=4", "eval.tuning_tasks=0"]),
    ],
    ids=["pool", "pipeline"],
)
def test_live_training_equals_a_local_run(tmp_path, cluster, make, replies, settings):
    settings = [*settings, "online.rounds=3", "online.groups=4", "eval.cost_weights=[0.05]", "max_spend=1e6", "out=run"]
    with Loopback(replies) as server:
        local = make(tmp_path / "local", server.url, 60)
        spread = make(tmp_path / "spread", server.url, 60, cluster={"address": "auto"})
        _, there = (finish(launch(cluster, "train", env, *settings)) for env in (local, spread))
    assert recorded_rows(spread) == recorded_rows(local)
    compared = [local.folder / "run" / "episodes.jsonl", *local.folder.glob("run/router/*.safetensors")]
    assert len(compared) > 1
    for file in compared:
        assert file.read_bytes() == (spread.folder / file.relative_to(local.folder)).read_bytes()
    assert nodes_that_worked(there) == nodes_that_worked(there, "the grader") == 2


def test_killing_a_worker_and_then_a_node_loses_nothing_and_a_new_node_takes_over(tmp_path, fresh):
    doomed = fresh.add()
    with Loopback(rightly, 0.2) as server:
        model = served(server.url, price={"call": 1}, attempts=1)
        env = make_env(tmp_path / "spread", model, tasks=2000, cluster={"address": fresh.address})
        recorder = launch(fresh, "record", env, "concurrency=8", "max_spend=9999")
        wait_until(lambda: server.requests > 20)
        (first,) = fresh.workers(doomed)
        first.kill()
        wait_until(lambda: any(calling(one, server) for one in fresh.workers(doomed) if one != first))
        fresh.kill(doomed)
        late = fresh.add()
        wait_until(lambda: any(calling(one, server) for one in fresh.workers(late)))
        server.latency = 0
        output, requests = finish(recorder), server.requests
        local = make_env(tmp_path / "local", model, tasks=2000)
        finish(launch(fresh, "record", local, "max_spend=9999"))
    assert recorded_rows(env) == recorded_rows(local)
    assert (output.count("was lost"), nodes_that_worked(output)) == (2, 3)
    assert 0 < requests - 2000 <= float(re.search(r"up to (\d+) more", output)[1]) <= 2 * 8


def calling(worker, server):
    try:
        return any(c.raddr and c.raddr.port == server.port for c in worker.net_connections())
    except psutil.NoSuchProcess:
        return False


def test_the_cap_holds_although_a_worker_is_killed(tmp_path, cluster):
    wait_until(lambda: not cluster.workers())
    with Loopback(rightly, 0.5) as server:
        env = make_env(tmp_path, served(server.url, price={"call": 1}), tasks=200, cluster={"address": cluster.address})
        recorder = launch(cluster, "record", env, "concurrency=16", "max_spend=100")
        wait_until(lambda: server.requests >= 16)
        cluster.workers()[0].kill()
        assert "stopped at max_spend=100" in finish(recorder, 1)
    assert 100 - 16 <= stored_calls(env) < server.requests <= 100


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_launched_servers_get_a_gpu_each_and_nothing_outlives_the_driver(tmp_path, cluster, stop):
    """The GPUs are only counted, and the server is a stand-in, which is started by a script of the environment's."""
    (tmp_path / "serve").write_text(
        f'#!/bin/sh\nexec "{sys.executable}" "{ROOT / "tests/models/stand_in_server.py"}" "$@"'
    )
    (tmp_path / "serve").chmod(0o755)
    variables = {"PYTHONPATH": str(ROOT), "LATENCY": "0.2", "CUDA_VISIBLE_DEVICES": "7"}
    model = {"kind": "vllm", "name": "m", "price": {}, "command": ["./serve", "--port", "{port}"], "env": variables}
    env = make_env(tmp_path, model, tasks=5000, cluster={"address": cluster.address, "files": ["serve"]})
    recorder = launch(cluster, "record", env, "concurrency=4")

    def started():
        return [json.loads(file.read_text())["pids"] for file in cluster.folder.glob("puppeteer-*/started.json")]

    wait_until(lambda: len(started()) == 2 and stored_calls(env))
    servers = [psutil.Process(pid) for pids in started() for pid in pids]
    assert {server.environ()["CUDA_VISIBLE_DEVICES"] for server in servers} == {"0"}
    recorder.send_signal(stop)
    recorder.communicate()
    wait_until(lambda: not cluster.workers() and not any(map(alive, servers)))


def alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_key_is_in_no_file_of_rays_or_ours(tmp_path, cluster):
    with Loopback(key=KEY) as server:
        server.script.append(Raw(500, f"you sent {KEY}"))
        model = served(server.url, api_key_env="MY_KEY")
        env = make_env(tmp_path, model, cluster={"address": cluster.address})
        refusal = finish(launch(cluster, "record", env, MY_KEY=KEY), 1)
        assert "cannot work: models.m needs a key" in refusal
        assert "send_keys: true" in refusal
        env = make_env(tmp_path, model, cluster={"address": cluster.address, "send_keys": True})
        assert KEY not in finish(launch(cluster, "record", env, MY_KEY=KEY))
    files = [file for folder in (tmp_path, cluster.folder) for file in folder.rglob("*") if file.is_file()]
    assert any(file.name.startswith("worker-") for file in files)
    assert [file for file in files if KEY.encode() in file.read_bytes()] == []


def test_a_function_runs_on_workers_of_its_own(tmp_path, cluster):
    section = {"address": cluster.address, "models": {"m": {"replicas": 2}}}
    env = make_env(tmp_path, {"kind": "callable", "name": "m", "price": {}}, tasks=20, cluster=section)
    program = (
        "import asyncio, os\nfrom puppeteer.pool.environment import load_environment\n"
        "from puppeteer.recording.record import record\nprint(os.getpid())\n"
        "asyncio.run(record(load_environment('.'), callables={'m': lambda messages: str(os.getpid())}))"
    )
    driver = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path, env=os.environ | cluster.variables)
    assert len({row[1] for row in recorded_rows(env)} - {driver.decode().strip()}) == 2


def test_a_node_without_the_package_is_named(tmp_path, fresh):
    (tmp_path / "hiding").mkdir()
    (tmp_path / "hiding" / "puppeteer.py").write_text("raise ModuleNotFoundError(\"No module named 'puppeteer'\")")
    fresh.add(PYTHONPATH=str(tmp_path / "hiding"))
    with Loopback() as server:
        env = make_env(tmp_path / "env", served(server.url), cluster={"address": fresh.address})
        output = finish(launch(fresh, "record", env), 1)
    assert re.search(r"the node \S+ cannot work: No module named 'puppeteer'; install", output)
    assert server.requests == 0


def test_a_cluster_that_is_not_there_is_reported(tmp_path, cluster):
    with socket.socket() as closed, Loopback() as server:
        closed.bind(("127.0.0.1", 0))
        env = make_env(tmp_path, served(server.url), cluster={"address": f"127.0.0.1:{closed.getsockname()[1]}"})
        output = finish(launch(cluster, "record", env), 1)
    assert re.fullmatch(r".*cannot join the Ray cluster at 127\.0\.0\.1:\d+ .*refused.*\n", output)
