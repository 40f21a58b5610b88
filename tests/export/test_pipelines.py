"""VMAO and MAVEN routers through each way of shipping, on their simulations."""

import json
from dataclasses import replace

import httpx2
import numpy as np
import pytest

from puppeteer import Router
from puppeteer.cli.main import main
from puppeteer.export import cases, live, standalone
from puppeteer.export.graph import build_graph
from puppeteer.models.types import Request
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from puppeteer.simulations import Simulation
from puppeteer.training.policy import RowScorer
from tests.export.pool import serving

QUESTION = "Simulated task 0001"


@pytest.fixture(scope="module", params=["vmao-sim", "maven-sim"])
def env(request):
    return load_environment(request.param)


@pytest.fixture(autouse=True)
def few_made_up_episodes(monkeypatch):
    monkeypatch.setattr(cases, "MADE_UP", 20)


def simulated(env, agent, messages, sample):
    return (
        Simulation(env.spec.models[env.spec.agents[agent].model]).reply(Request("", tuple(messages), {}, sample)).text
    )


def test_the_server_answers_and_decides_as_the_library_does(env):
    episode = live.run(rules_router(env), env, QUESTION, max_spend=1e6)
    asked = {"model": "puppeteer", "messages": [{"role": "user", "content": QUESTION}]}
    with serving("rules", env.name) as url, httpx2.Client(base_url=url, trust_env=False) as client:
        reply = client.post("chat/completions", json=asked).json()
        assert reply["choices"][0]["message"]["content"] == episode.answered_by.text
        assert (reply["usage"]["total_tokens"], reply["puppeteer"]["audit"]) == (episode.tokens, episode.audit)
        assert client.post("chat/completions", json=asked | {"max_tokens": 9}).json()["error"]["param"] == "max_tokens"

        decided = client.post("decide", json={"question": QUESTION}).json()
        assert decided["calls"][0]["schema"]["type"] == "object"
        while calls := decided["calls"]:
            replies = [
                {"call": c["call"], "reply": simulated(env, c["agent"], c["messages"], c["sample"])} for c in calls
            ]
            decided = client.post("decide", json={"state": decided["state"], "replies": replies[::-1]}).json()
        assert decided["answer"] == episode.answer is not None


def test_functions_and_a_graph_give_the_same_answer(env):
    router = rules_router(env)
    agents = dict.fromkeys(router.agents, lambda call: simulated(env, call.agent, call.messages, call.sample))
    episode, state = router.run(QUESTION, agents), build_graph(router, agents).invoke({"question": QUESTION})
    assert len(episode.steps) > 1
    assert (state["answer"], router.resume(state["episode"]).audit) == (episode.answer, episode.audit)


def test_the_rules_export_and_the_check_reaches_their_decisions(env, tmp_path):
    assert main(["export", "router=rules", f"env={env.name}", f"out={tmp_path}"]) == 0
    assert Router.load(tmp_path).fingerprint == rules_router(env).fingerprint
    card = (tmp_path / "CARD.md").read_text("utf-8")
    assert f"puppeteer export router=rules out=DIR env={env.name}" in card
    assert "The models are simulated" in card
    made_up = cases.made_up(rules_router(env))[0]
    assert sum(case["answer"] is not None for case in made_up) > len(made_up) / 2


def test_a_network_exports_without_the_folders_of_local_models(env, tmp_path):
    rules, rng = rules_router(env), np.random.default_rng(0)
    shapes = RowScorer(rules.layout, 8).arrays()
    network = {name: rng.normal(0, 0.3, array.shape).astype(np.float32) for name, array in shapes.items()}
    seats = {name: replace(seat, model=f"/private/{seat.model}") for name, seat in rules.workflow.info.items()}
    router = rules.changed(network=network, weight_range=(0.01, 0.4)).with_workflow(info=seats)
    assert standalone.export(router, tmp_path).episodes == 20
    assert "private" not in (tmp_path / "router.json").read_text()
    assert json.loads((tmp_path / "vectors.json").read_text())["names"]["actions"] == list(rules.layout.actions)
    assert Router.load(tmp_path).onnx
