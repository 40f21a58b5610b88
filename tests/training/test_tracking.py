"""W&B runs offline here, or against a stand-in on 127.0.0.1. Nothing reaches its own hosts."""

import json
import os
import re
import socket
import struct
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from wandb.proto.wandb_internal_pb2 import Record

from puppeteer import Router
from puppeteer.cli.main import main
from puppeteer.training import run_folder, tracking
from puppeteer.training.progress import Progress
from puppeteer.training.wandb_follower import json_lines
from tests import pools
from tests.live_envs import start, wait_until
from tests.test_processes import has_ended
from tests.training.stand_in_wandb import StandInWandb

KEY = "0123456789abcdef0123456789abcdef01234567"
FEW = ["algorithm.rounds=4", "algorithm.groups=16", "algorithm.imitation=2", "tracker=wandb"]


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every address that W&B has is the stand-in's, and its home is empty."""
    for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_"))]:
        monkeypatch.delenv(name)
    (tmp_path / "home").mkdir()
    monkeypatch.chdir(tmp_path / "home")
    with StandInWandb() as server:
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
        monkeypatch.setenv("WANDB_API_KEY", KEY)
        monkeypatch.setenv("WANDB_BASE_URL", server.url)
        monkeypatch.setenv("WANDB_X_STATS_COREWEAVE_METADATA_BASE_URL", f"{server.url}/metadata")
        yield server
    assert not [path for path, _ in server.received if path.startswith("/metadata")]


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    return pools.imported(tmp_path_factory.mktemp("private") / "boxes", pools.logs(pools.TWO_CHEAP, 120))


def train(env, out, *arguments):
    return main(["train", f"env={env.folder}", f"out={out}", *FEW, *arguments])


def records(out):
    """Of the latest offline run. Its file is a LevelDB log: chunks with a header of 7 bytes, in blocks of 32 KiB."""
    (file,) = (out / "wandb" / "latest-run").glob("*.wandb")
    data, at, whole, found = file.read_bytes(), 7, b"", []
    while at + 7 <= len(data):
        _, size, kind = struct.unpack_from("<IHB", data, at)
        whole, at = whole + data[at + 7 : at + 7 + size], at + 7 + size
        at += -at % 32768 if -at % 32768 < 7 else 0
        if kind in (1, 4):
            found.append(Record.FromString(whole))
            whole = b""
    return found


def of_kind(found, kind):
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def as_dict(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def table(out, name):
    (file,) = (out / "wandb" / "latest-run" / "files").rglob(f"{name}_*.table.json")
    contents = json.loads(file.read_text())
    return [dict(zip(contents["columns"], row, strict=True)) for row in contents["data"]]


def leaks(sent, tmp_path):
    private = [str(tmp_path.parent), sys.prefix, KEY, "Which number is in", "The router is in"]
    private += [host] if len(host := socket.gethostname()) > 6 else []  # a short name may occur by chance
    return [sent[max(at - 80, 0) : at + 160] for text in private if (at := sent.find(text.encode())) >= 0]


def test_what_an_offline_run_would_send(env, tmp_path, server, router):
    out = tmp_path / "my run"
    router.save(tmp_path / "earlier")
    assert train(env, out, "tracker.offline=true", "tracker.tags=[a]", f"warm_start={tmp_path / 'earlier'}") == 0
    found, results = records(out), json.loads((out / "eval.json").read_text())
    run = of_kind(found, "run")[0]
    config = as_dict(run.config.update)
    assert (run.project, run.display_name, run.tags) == ("puppeteer", "my run", ["a"])
    assert (config["env"], config["warm_start"], config["algorithm"]["rounds"]) == ("boxes", "earlier", 4)
    history = [row for row in (as_dict(row.item) for row in of_kind(found, "history")) if "score" in row]
    metrics = [json.loads(line) for line in (out / "metrics.jsonl").read_text().splitlines()]
    assert [{key: row[key] for key in own} for row, own in zip(history, metrics, strict=True)] == metrics
    summary = as_dict(item for record in of_kind(found, "summary") for item in record.update)
    assert summary["test/utility"] == results["policies"]["learned"]["utility"]["value"]
    assert {row["policy"] for row in table(out, "cost_quality")} == set(results["policies"])
    assert {row["agent"] for row in table(out, "agent_usage")} == set(pools.TWO_CHEAP)
    assert of_kind(found, "exit")[0].exit_code == 0

    (model,) = [artifact for artifact in of_kind(found, "artifact") if artifact.type == "model"]
    (tmp_path / "fetched").mkdir()
    for entry in model.manifest.contents:
        (tmp_path / "fetched" / entry.path).write_bytes((out / entry.local_path).read_bytes())
    assert Router.load(tmp_path / "fetched").start("q").next_agent()

    files = [file for file in (out / "wandb" / "latest-run" / "files").rglob("*") if file.is_file()]
    assert {file.name.partition(".")[2] for file in files} == {"table.json"}
    staged = [entry.local_path for artifact in of_kind(found, "artifact") for entry in artifact.manifest.contents]
    files += [out / path for path in staged if path]
    sent = b"".join([*(record.SerializeToString() for record in found), *map(Path.read_bytes, files)])
    assert leaks(sent, tmp_path) == []
    assert not run.git.commit
    assert not run.host
    assert not of_kind(found, "environment")
    assert not server.received
    assert not list((tmp_path / "home").rglob("*wandb*"))


@pytest.mark.slow
def test_task_text_is_sent_if_asked_and_the_router_is_not_if_declined(env, tmp_path, monkeypatch, server):
    Path("wandb").mkdir()
    Path("wandb/settings").write_text("[default]\nmode = offline\n")  # as `wandb offline` leaves it
    assert train(env, tmp_path, "tracker.episodes=3", "tracker.router=false") == 0
    rows = table(tmp_path, "episodes")
    assert [row["question"] for row in rows] == [f"Which number is in box {row['task_id'][1:]}?" for row in rows]
    assert len(rows) == 3
    assert "model" not in [artifact.type for artifact in of_kind(records(tmp_path), "artifact")]
    assert not server.received


def test_a_resumed_run_continues_the_same_run_with_each_round_once(env, tmp_path, server, monkeypatch):
    log = Progress._log

    def interrupted(self):
        log(self)
        if self.model.round == 2:
            self.save()
            raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Progress, "_log", interrupted)
        assert train(env, tmp_path) == 130
    assert server.rounds() == [1, 2]
    assert train(env, tmp_path) == 0
    assert server.rounds() == [1, 2, 3, 4]
    uploads = {path.removeprefix("/upload/"): body for path, body in server.received if path.startswith("/upload/")}
    assert uploads["weights.safetensors"] == (tmp_path / "router" / "weights.safetensors").read_bytes()
    assert {name for name in uploads if not name.endswith(".table.json")} == {
        *("config.yaml", "wandb-summary.json", "manifest", "router.json", "weights.safetensors")
    }
    assert leaks(b"".join(body for _, body in server.received), tmp_path) == []


@pytest.mark.slow
@pytest.mark.parametrize("down", ["/", "/files"], ids=["from the start", "once the run is made"])
def test_an_outage_ends_no_training_and_the_next_run_sends_what_is_missing(env, tmp_path, server, capfd, down):
    server.failing = lambda path: path.startswith(down)
    assert train(env, tmp_path, "tracker.timeout=3") == 0
    assert (tmp_path / "eval.json").exists()
    assert re.search("W&B (cannot be used|may lack part)", capfd.readouterr().err)
    assert not server.history
    server.failing = lambda path: False
    assert train(env, tmp_path) == 0
    assert server.rounds() == [1, 2, 3, 4]


@pytest.mark.slow
def test_without_a_login_the_run_is_kept_offline_for_the_command_that_is_printed(
    env, tmp_path, monkeypatch, capfd, server
):
    monkeypatch.delenv("WANDB_API_KEY")
    assert train(env, tmp_path) == 0
    (command,) = re.findall("To send them: (.*)", capfd.readouterr().err)
    assert not server.history
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    subprocess.run(command, shell=True, check=True, env=os.environ | {"WANDB_API_KEY": KEY, "PATH": path})
    assert server.rounds() == [1, 2, 3, 4]
    assert "/upload/weights.safetensors" in dict(server.received)
    assert leaks(b"".join(body for _, body in server.received), tmp_path) == []


@pytest.mark.slow
def test_wandb_can_be_switched_off_from_outside(env, tmp_path, monkeypatch, capfd, server):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert train(env, tmp_path) == 0
    assert "W&B" not in capfd.readouterr().err
    assert not server.received


def test_a_refused_run_makes_no_wandb_run(env, tmp_path, server, capsys, monkeypatch):
    assert train(env, tmp_path / "new", "live=true") == 1
    assert not (tmp_path / "new").exists()
    with run_folder.locked(tmp_path / "busy"):
        assert train(env, tmp_path / "busy") == 1
    assert not (tmp_path / "busy" / "wandb").exists()
    assert not server.received
    monkeypatch.setattr(tracking, "find_spec", lambda name: None)
    assert train(env, tmp_path / "new") == 1
    assert "needs the `wandb` extra" in capsys.readouterr().err


@pytest.mark.slow
def test_wandb_does_not_outlive_a_killed_run_even_in_an_outage(env, tmp_path, server):
    server.failing = lambda path: True
    trainer = start("train", f"env={env.folder}", f"out={tmp_path}", *FEW, "tracker.timeout=600")
    wait_until(lambda: server.received)
    children = psutil.Process(trainer.pid).children(recursive=True)
    trainer.kill()
    assert len(children) >= 2  # the follower, and W&B's own service
    wait_until(lambda: all(map(has_ended, children)))
    trainer.communicate()


def test_only_whole_lines_of_a_growing_file_are_read(tmp_path):
    file = tmp_path / "metrics.jsonl"
    assert list(json_lines(file)) == []
    file.write_text('{"round": 1}\n{"round": 2}\n{"round": 3')
    assert list(json_lines(file, skip=1)) == [{"round": 2}]
    assert list(json_lines(file, skip=5)) == []  # a resumed run has cut the file back
