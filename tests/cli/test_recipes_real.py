"""Each recipe at toy size on llama.cpp's server. One tiny model plays both, so this shows the plumbing and no more.

It needs `llama-server` on the PATH, and PUPPETEER_TEST_GGUF, the file of a chat model such as SmolLM2-135M-Instruct.
"""

import asyncio
import os
import shutil
from contextlib import contextmanager

import pytest

import puppeteer
from puppeteer.models.launched import LaunchedModel
from puppeteer.models.spec import VllmModel
from puppeteer.training import live_plan
from tests.recipes import POOLS, PUBLISHED, edit, published_file, write

pytestmark = pytest.mark.slow

# A model this small follows no format and seldom stops, so grammars keep its replies short and readable.
WORDS = "[A-Za-z ,.]{10,70}"
PROGRAM = r'"```python\ndef main():\n    print(\"" [A-Za-z ]{3,20} "\")\nmain()\n```"'
REPLIES = {
    "gsm-hard": '"Answer: " [0-9]{1,8}',
    "mmlu-pro": '"Answer: " [A-J]',
    "srdd": PROGRAM,
    "commongen-hard": f'"<answer>" {WORDS} "</answer>"',
}
PENALTY = ["--repeat-penalty", "1.2"]  # or it fills a pipeline's lists with one sentence
KEPT = ("small-solver", "small-python", "large-critic", "large-concluder")
ONE_WEIGHT = {"conditions": {"min_weight": 0.1, "max_weight": 0.1}, "eval": {"cost_weights": [0.1], "tuning_tasks": 0}}


@contextmanager
def llama_server(folder, *arguments):
    if not (shutil.which("llama-server") and (gguf := os.environ.get("PUPPETEER_TEST_GGUF"))):
        pytest.skip("needs llama-server and PUPPETEER_TEST_GGUF")
    command = [
        "llama-server",
        "-m",
        gguf,
        "--host",
        "127.0.0.1",
        "--port",
        "{port}",
        "-t",
        "1",
        "-np",
        "1",
        "-c",
        "8192",
    ]
    spec = VllmModel(kind="vllm", name="toy", command=[*command, *arguments], price={})
    server = LaunchedModel("the test server", spec, folder, asyncio.Lock())
    with asyncio.Runner() as runner:
        try:
            yield runner.run(server.start())
        finally:
            runner.run(server.aclose())


def shrink_pool(spec, recipe):
    spec["agents"] = {name: spec["agents"][name] for name in KEPT}
    for name, agent in spec["agents"].items():
        program = name.endswith("python") and "then" not in agent
        reply = r'"```python\nprint(" [0-9]{1,4} ")\n```"' if program else REPLIES[recipe]
        agent |= {"max_tokens": 90, "extra": {"grammar": f"root ::= {reply}"}}


def shrink_pipeline(spec):
    own = (
        {"max_iterations": 2} if spec["workflow"]["kind"] == "vmao" else {"max_rounds": 1, "proposers": 1, "lenses": 1}
    )
    spec["workflow"] |= {"repairs": 0, **own}
    for tool in spec.get("tools", {}).values():
        tool |= {"top_k": 1, "passage_words": 40}
    for agent in spec["agents"].values():
        agent["max_tokens"] = 200


@pytest.mark.parametrize("recipe", PUBLISHED)
def test_a_recipe_trains_to_a_report(tmp_path, shared, monkeypatch, recipe):
    monkeypatch.setattr(live_plan, "DEEP", 0)  # four agents are then trained as the whole pool would be
    pool = recipe in POOLS
    # A request's own grammar goes over this one, which is left to the judge.
    with llama_server(tmp_path, *(["--grammar", 'root ::= "Score: " [0-9]'] if pool else PENALTY)) as url:
        folder = write(tmp_path / "env", recipe, published_file(shared, recipe, tmp_path), url)
        edit(folder, lambda spec: shrink_pool(spec, recipe) if pool else shrink_pipeline(spec))
        online = {"pilot": 2, "test_tasks": 2, "rounds": 1, "groups": 1, "group_size": 2}
        own = {"live": True, "algorithm": {"rounds": 3, "groups": 8}} if pool else {}
        run = puppeteer.train(folder, tmp_path / "run", max_spend=10, concurrency=1, online=online, **ONE_WEIGHT, **own)
    print(recipe, run.results["live"], {name: one["quality"]["value"] for name, one in run.results["policies"].items()})
    assert (run.folder / "report.html").exists()
    assert run.results["live"]["calls_made"] > 10
    assert run.results["live"]["dropped_episodes"] == 0
    assert run.results["policies"]["learned"]["cost"]["value"] > 0
