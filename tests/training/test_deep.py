"""Live training of a pool that is too deep for even its pilot to be recorded in full."""

import json
import re
import zlib
from collections import Counter

import polars as pl

import puppeteer
from puppeteer.training.live_plan import LivePlan
from puppeteer.training.settings import Online
from tests.live_envs import make_env

ONLINE = {"pilot": 24, "test_tasks": 30, "rounds": 12, "groups": 8}
SETTINGS = {"live": True, "algorithm": {"rounds": 40, "groups": 64}, "eval": {"cost_weights": [0.01]}}
SETTINGS["conditions"] = {"min_weight": 0.01, "max_weight": 0.02}


def deep_env(folder, **workflow):
    agents = {f"solver{n}": {"model": "m", "role": "solver", "max_tokens": 20 + n} for n in range(2)}
    reader = {"model": "m", "role": "concluder", "reads": "steps"}
    agents |= {f"reader{n}": reader | {"max_tokens": 30 + n} for n in range(5)}
    model = {"kind": "callable", "name": "m", "price": {"call": 1}}
    return make_env(folder, model, agents, 200, workflow={"depth": 3, "max_steps": 4} | workflow)


class Model:
    """It is right on a third of the tasks, and on all once it has read two steps, which no step of the pilot does."""

    def __init__(self):
        self.read = Counter()

    def __call__(self, messages):
        prompt = messages[-1]["content"]
        number, read = int(re.search(r"What is (\d+)", prompt)[1]), len(re.findall(r"^\[\w+\]$", prompt, re.M))
        self.read[read] += 1
        wrong = 1000 + zlib.crc32(prompt.encode()) % 1000
        return f"Answer: {2 * number if read >= 2 or number % 3 == 0 else wrong}"


def test_a_pool_is_deep_by_its_steps(tmp_path):
    plans = [LivePlan(deep_env(tmp_path, depth=depth), Online()) for depth in (1, 2, 3)]
    assert [(plan.steps_per_task, plan.deep) for plan in plans] == [(12, False), (62, False), (262, True)]
    assert [plan.pilot.spec.workflow.depth for plan in plans] == [1, 2, 1]


def test_the_router_and_a_baseline_find_chains_that_the_pilot_lacks(tmp_path):
    env, model = deep_env(tmp_path / "env"), Model()
    stages = LivePlan(env, Online(**ONLINE)).stages()

    def train():
        return puppeteer.train(
            env.folder, tmp_path / "run", callables={"m": model}, max_spend=1e6, online=ONLINE, **SETTINGS
        )

    run = train()
    quality = {name: policy["quality"]["value"] for name, policy in run.results["policies"].items()}
    assert quality["cascade"] < 0.6
    assert quality["learned"] > 0.9
    assert quality["deep cascade"] == 1
    assert "oracle" not in quality
    assert run.router.weight_for(quality=0.7, confidence=0.5) > 0
    episodes = pl.read_ndjson(tmp_path / "run" / "episodes.jsonl", infer_schema_length=None)
    assert (episodes["calls"].list.len() == episodes["cost"]).all()

    assert stages["pilot"].steps == 12 * (24 + 6 + 30)
    assert run.results["live"]["calls_made"] == model.read.total() < sum(stage.cost for stage in stages.values())
    assert train().results["live"]["calls_made"] == 0


def test_the_rounds_leave_some_of_max_spend_for_the_evaluation(tmp_path):
    env, model = deep_env(tmp_path / "env"), Model()
    online = ONLINE | {"pilot": 8, "test_tasks": 4, "rounds": 100}
    settings = SETTINGS | {"algorithm": {"rounds": 1, "groups": 8, "imitation": 0}}
    puppeteer.train(env.folder, tmp_path, callables={"m": model}, max_spend=400, online=online, **settings)
    facts = json.loads((tmp_path / "eval.json").read_text())["live"]
    assert "max_spend=400" in facts["stopped"]
    assert 12 * 14 < facts["spent"] == model.read.total() <= 400
