"""A cut-off on a real thinking model. It needs llama.cpp's `llama-server`, and a model such as SmolLM3-3B as GGUF."""

import os
import shutil
from dataclasses import replace

import pytest

from puppeteer.pool.agents import load_agents
from puppeteer.recording.caller import Store
from puppeteer.recording.capped import under_other_caps
from puppeteer.router import Call
from tests.live_envs import make_env, with_caller

MODEL = os.environ.get("PUPPETEER_TEST_THINKING_GGUF", "")
MOST = 300  # tokens
# This replaces the long instructions of SmolLM3's chat template.
PROMPT = [{"role": "system", "content": "/think /system_override Think briefly in <think> tags, then answer."}]


@pytest.mark.slow
@pytest.mark.skipif(
    not (MODEL and shutil.which("llama-server")), reason="needs llama-server and PUPPETEER_TEST_THINKING_GGUF"
)
def test_a_capped_call_ends_where_its_replay_says(tmp_path):
    options = "--jinja --reasoning-format none --host 127.0.0.1 --port {port} -t 1 -np 1 -c 1024 --no-warmup"
    command = ["llama-server", "-m", MODEL, *options.split()]
    model = {"kind": "vllm", "name": "thinker", "command": command, "price": {"output": 1}, "timeout": 3000}
    env = make_env(tmp_path, model, {"thinker": {"model": "m", "temperature": 0, "max_tokens": MOST}})
    (agent,), store = load_agents(env), Store()

    def request(cap):
        made = next(agent.reply_to(Call("thinker", "Say hi.", max_tokens=cap)))[1]
        return replace(made, messages=(*PROMPT, *made.messages))

    async def compare(caller):
        whole = store.put(request(None), await caller.call("m", request(None)))
        print(whole, flush=True)
        assert ("<think>" in whole.text, whole.finish) == (True, "stop")
        for cap in (16, whole.completion_tokens):
            real = await caller.call("m", replace(request(cap), other_caps=()))  # or it would be replayed too
            replayed = under_other_caps(store, request(cap))
            print(cap, real, flush=True)
            assert (real.finish, real.completion_tokens) == (replayed.finish, replayed.completion_tokens)
            assert agent.price.of(real) == agent.price.of(replayed)
            assert real.text
            assert whole.text.startswith(real.text)

    with_caller(env, compare, max_spend=1)
