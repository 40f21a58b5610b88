"""What release 0.1.0 stored still opens whole, and decides as it did. make_files.py says how the files were made.

These tests use only the documented surface, so that they hold however the insides change.
"""

import asyncio
import json
import tarfile
from pathlib import Path

import pytest

from puppeteer import Router
from puppeteer.cli.main import main
from puppeteer.pool.environment import load_environment
from puppeteer.recording.record import record

ROUTERS = [
    *("runs/logs", "runs/readers", "runs/vmao", "runs/maven"),
    *("exports/learned", "exports/cascade", "routers/encoder", "routers/vmao-with-pool"),
]


@pytest.fixture(autouse=True)
def released_files(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("files.tar.xz")) as archive:
        archive.extraction_filter = getattr(tarfile, "data_filter", None)
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path)


def read(file):
    return json.loads(Path(file).read_bytes())


def finish(episode, calls, expected):
    for call in calls:
        waiting = episode.next_calls()
        assert [one.agent for one in waiting] == call["waiting"]
        if call["reply"] is None:
            episode.fail(waiting[0])
        else:
            episode.observe(waiting[0], call["reply"])
    assert not episode.next_calls()
    assert (episode.answer, episode.cost) == (expected["answer"], pytest.approx(expected["cost"]))
    for decision, released in zip(episode.explain(), expected["decisions"], strict=True):
        assert decision.action == released["action"]
        assert decision.probabilities == pytest.approx(released["probabilities"], abs=1e-3)


@pytest.mark.parametrize("folder", ROUTERS)
def test_a_router_decides_as_it_did(folder):
    """In that release, a router was always free to decline."""
    router = Router.load(folder)
    for expected in read("episodes.json")[folder]:
        finish(router.start(expected["question"], decline=True, **expected["conditions"]), expected["calls"], expected)


@pytest.mark.parametrize("folder", ROUTERS)
def test_a_half_finished_episode_resumes(folder):
    router = Router.load(folder)
    for expected in read("episodes.json")[folder]:
        halfway = expected["halfway"]
        finish(router.resume(json.dumps(halfway["state"])), expected["calls"][halfway["calls"] :], expected)


def test_a_recording_is_not_paid_for_again():
    asked = []
    callables = dict.fromkeys(("weak", "strong"), lambda messages, **_: asked.append(messages) or "Answer: 0")
    asyncio.run(record(load_environment("envs/readers"), max_spend=1000, callables=callables))
    assert asked == []


@pytest.mark.parametrize("name", ["logs", "readers"])
def test_imported_logs_and_a_recording_give_the_figures_that_they_gave(name):
    assert main(["eval", f"router=runs/{name}", f"env=envs/{name}", "out=again", "eval.decline=true"]) == 0
    now, released = read("again/eval.json"), read(f"runs/{name}/eval.json")
    assert released["tasks"].items() <= now["tasks"].items()
    for policy in ("learned", "best single"):
        for measure in ("quality", "cost", "utility"):
            value = released["policies"][policy][measure]["value"]
            assert now["policies"][policy][measure]["value"] == pytest.approx(value, rel=1e-3)


@pytest.mark.parametrize("name", ["logs", "readers", "maven"])
def test_a_half_finished_run_resumes_with_the_same_command(name):
    metrics = Path(f"unfinished/{name}/metrics.jsonl")
    before = metrics.read_text().splitlines()
    assert main(read("commands.json")["unfinished"][name]) == 0
    after = metrics.read_text().splitlines()
    assert after[: len(before)] == before
    assert [json.loads(line)["round"] for line in after] == list(range(1, 2 * len(before) + 1))
    assert Router.load(f"unfinished/{name}").agents == Router.load(f"runs/{name}").agents


@pytest.mark.parametrize("name", ["logs", "maven"])
def test_an_export_shows_the_figures_of_a_stored_evaluation(name):
    assert main(["export", f"router=runs/{name}", "out=shipped"]) == 0
    utility = read(f"runs/{name}/eval.json")["policies"]["learned"]["utility"]["value"]
    assert f"{utility:.4g}" in Path("shipped/CARD.md").read_text("utf-8")


def test_a_finished_sweep_keeps_its_runs_and_its_ranking():
    [released] = read("sweep/summary.json")["rankings"]
    metrics = {file: file.read_bytes() for file in Path("sweep").glob("*/metrics.jsonl")}
    assert main(read("commands.json")["sweep"]) == 0
    [ranking] = read("sweep/summary.json")["rankings"]
    assert [row["utility"] for row in ranking["settings"]] == pytest.approx(
        [row["utility"] for row in released["settings"]], abs=0.1
    )
    assert len(metrics) == 2
    assert {file: file.read_bytes() for file in metrics} == metrics
