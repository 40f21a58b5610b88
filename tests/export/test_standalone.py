import json
import os
import shutil
import subprocess
import sys
import venv
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

import puppeteer.router
from puppeteer import PuppeteerError, Router
from puppeteer.cli.main import main
from puppeteer.evaluation.replay_testbed import ReplayTestbed
from puppeteer.evaluation.trial import run_trial
from puppeteer.export import cases, standalone
from puppeteer.export.card import card
from puppeteer.export.checking import Agreement, agreement
from puppeteer.pool.environment import load_environment
from tests import pools
from tests.export.pool import QUESTION, functions

PROGRAM = """
import os, sys
from router import Router
router = Router.load(".")
episode = router.run("Box 1?", dict.fromkeys(router.agents, lambda call: "7"))
print(episode.answer, os.environ["ORT_DISABLE_TELEMETRY"], {"puppeteer", "torch", "onnxruntime"} & set(sys.modules))
"""
RESULTS = {
    "env": "boxes",
    "tasks": {"compared": 9},
    "cost_weights": [0.1],
    "verdict": {"text": "The router wins."},
    "policies": {"learned": {"reachable": True} | {key: {"value": 0.125} for key in ("quality", "cost", "utility")}},
}


@pytest.fixture(autouse=True, scope="module")
def few_made_up_episodes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cases, "MADE_UP", 40)
        yield


@pytest.fixture(scope="module")
def exported(router, two_cheap_env, tmp_path_factory):
    run, out = tmp_path_factory.mktemp("run"), tmp_path_factory.mktemp("export")
    replace(router, command=f"puppeteer train env={two_cheap_env.folder} seed=3").save(run / "router")
    (run / "eval.json").write_text(json.dumps(RESULTS))
    assert main(["export", f"router={run / 'router'}", f"out={out}", f"env={two_cheap_env.folder}"]) == 0
    return out


def run_program(python, folder):
    environment = {key: value for key, value in os.environ.items() if key != "ORT_DISABLE_TELEMETRY"}
    return subprocess.check_output([python, "-B", "-c", PROGRAM], cwd=folder, env=environment, text=True).split()


def test_an_export_runs_on_its_own_from_the_one_runtime_source(exported):
    assert run_program(sys.executable, exported) == ["7", "1", "{'onnxruntime'}"]
    source = Path(puppeteer.router.__file__).with_name("episode.py")
    assert (exported / "router" / "episode.py").read_bytes() == source.read_bytes()


@pytest.mark.slow
def test_its_requirements_are_all_that_it_needs(exported, tmp_path):
    venv.create(tmp_path)
    python = tmp_path / "bin" / "python"
    install = [sys.executable, "-m", "pip", "--python", python, "install", "-qr", exported / "requirements.txt"]
    subprocess.run(install, check=True)
    assert run_program(python, exported)[0] == "7"


def test_it_scores_through_onnx_and_resumes_its_sources_episodes(exported, router):
    loaded, episode = Router.load(exported), router.run(QUESTION, functions())
    idle = replace(loaded, network={name: 0 * weights for name, weights in loaded.network.items()})
    first = idle.start(QUESTION).explain()[0]
    assert first.probabilities == pytest.approx(episode.explain()[0].probabilities, abs=1e-4)
    assert loaded.resume(episode.state()).answer == episode.answer


def test_it_holds_no_task_no_hash_of_one_and_no_path(exported, router, two_cheap_env):
    everything = b"".join(file.read_bytes() for file in exported.rglob("*") if file.is_file())
    assert len(router.trained_on)
    places = (two_cheap_env.folder.parent, Path(puppeteer.__file__).parent, Path(sys.prefix))
    for secret in (b"in box", router.trained_on[:1].tobytes(), *(f"{place}/".encode() for place in places)):
        assert secret not in everything


def test_the_card_has_the_pool_the_figures_and_the_command(exported, router, two_cheap, two_cheap_env):
    text, outcomes = (exported / "CARD.md").read_text("utf-8"), pools.on_test(two_cheap, router, 0.1)
    assert "| dear | task | 1 | 1 |" in text
    assert f"| 0.1 | {outcomes.score.mean():.4g} | {outcomes.cost.mean() * router.workflow.cost_unit:.4g} |" in text
    assert "The router wins." in text
    assert f"    puppeteer train env={two_cheap_env.name} seed=3\n" in text
    assert f"repeated {40 + 4 * len(outcomes.score)} of" in text


def test_the_card_keeps_names_as_text_and_gives_prices(cascade, pool_env):
    hostile = cascade.with_workflow(pool=replace(cascade.workflow.pool, agents=("left", "<b>|[x](y)\n#", "dear")))
    text = card(hostile, Agreement(1, 0, 0), load_environment(pool_env), None, None, 0, [])
    assert r"| \<b\>\|\[x\](y) # | task |" in text
    assert "| call 0.02 |" in text
    assert "127.0.0.1" not in text
    with pytest.raises(PuppeteerError, match=r"eval\.json is not whole"):
        card(cascade, Agreement(1, 0, 0), None, None, {"env": "x"}, 0, [])


def test_another_runtime_reproduces_the_vectors(exported, router):
    vectors, model = json.loads((exported / "vectors.json").read_text()), onnx.load(exported / "network.onnx")
    (scores,) = ReferenceEvaluator(model).run(None, {name: np.float32(vectors[name]) for name in ("context", "rows")})
    np.testing.assert_allclose(scores, vectors["scores"], vectors["tolerance"], vectors["tolerance"])
    assert np.where(vectors["mask"], scores, -np.inf).argmax(1).tolist() == vectors["action"]
    assert len(set(vectors["action"])) > 2
    assert {entry.key: json.loads(entry.value) for entry in model.metadata_props} == vectors["names"]
    assert vectors["names"]["context"] == list(router.layout.context)


def test_an_edited_network_is_refused(exported, tmp_path):
    folder = shutil.copytree(exported, tmp_path / "copy")
    (folder / "network.onnx").write_bytes((folder / "network.onnx").read_bytes() + b" ")
    with pytest.raises(PuppeteerError, match="damaged or edited"):
        Router.load(folder)


def test_the_check_notices_other_decisions_and_the_trainers_libraries(exported, cascade, tmp_path):
    assert agreement(exported, cases.made_up(cascade)[0]).different > 0
    assert [Agreement(500, *counts).holds for counts in ((1, 0), (2, 0), (0, 1))] == [True, False, False]
    folder = shutil.copytree(exported, tmp_path / "copy")
    (folder / "router" / "errors.py").write_text("from puppeteer.router.errors import PuppeteerError")
    with pytest.raises(PuppeteerError, match="does not run on its own"):
        agreement(folder, [])


def test_nothing_is_written_if_the_check_fails(cascade, tmp_path, monkeypatch):
    other = cases.made_up(cascade.with_workflow(cascades=cascade.workflow.cascades[1:]))
    monkeypatch.setattr(cases, "made_up", lambda router: other)
    with pytest.raises(PuppeteerError, match="nothing was exported: the copy decided otherwise"):
        standalone.export(cascade, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_tuned_cascade_replaces_an_earlier_export(exported, router, two_cheap, two_cheap_env, tmp_path):
    out = shutil.copytree(exported, tmp_path / "out")
    (out / "mine.txt").write_text("kept")
    standalone.export(router, out, two_cheap_env, "cascade")
    shipped = Router.load(out)
    evaluated = run_trial(router, ReplayTestbed(router, two_cheap), [0.1]).outcomes["cascade"][0]
    np.testing.assert_equal(vars(pools.on_test(two_cheap, shipped, 0.1)), vars(evaluated))
    assert (out / "mine.txt").exists()
    assert not (out / "network.onnx").exists()
    assert "onnxruntime" not in (out / "requirements.txt").read_text()
    assert "until 2 agree" in (out / "CARD.md").read_text("utf-8")


@pytest.mark.parametrize(("baseline", "calls"), [("single", 1), ("vote", 3), ("one-shot", 1)])
def test_the_other_baselines_become_routers(router, two_cheap, baseline, calls):
    assert len(standalone.baseline_router(router, two_cheap, baseline).run(QUESTION, functions()).steps) == calls


def test_mistakes_are_named(cascade_folder, tmp_path, capsys):
    assert main(["export", f"router={cascade_folder}", f"out={cascade_folder}"]) == 1
    assert "holds something other than an export" in capsys.readouterr().err
    assert main(["export", f"router={cascade_folder}", f"out={tmp_path}", "baseline=cascade"]) == 1
    assert "and env=, the environment to tune it on" in capsys.readouterr().err


def test_a_missing_extra_is_named(router, exported, tmp_path, monkeypatch):
    monkeypatch.delitem(sys.modules, "puppeteer.export.onnx_graph")
    for module in ("onnx", "onnxruntime"):
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(PuppeteerError, match="exporting needs the `export` extra: pip install 'onnx>="):
        standalone.export(router, tmp_path)
    with pytest.raises(PuppeteerError, match="pip install onnxruntime"):
        Router.load(exported)
    assert Router.load(exported, onnx=False).run(QUESTION, functions()).answer
