"""Real clients, each at its defaults, finish a tool loop and a structured output through the server."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from scripts.loopback import Loopback, completion, streamed
from tests.export.pool import USAGE, calling, serving, write_pool

pytestmark = pytest.mark.slow

CLIENTS = ["openai_chat", "openai_responses", "litellm", "langchain", "pydantic_ai", "openai_agents"]


def model(body):
    """It calls the tool that it is offered, and then repeats the tool's result."""
    last = body["messages"][-1]
    if last["role"] == "tool":
        assert last["tool_call_id"] == body["messages"][-2]["tool_calls"][0]["id"]
        whole = completion(f"It is {last['content']}.", USAGE)
    elif "tools" in body:
        whole = calling({"city": "Oslo"}, name=body["tools"][0]["function"]["name"])
    else:
        assert "city" in body["response_format"]["json_schema"]["schema"]["properties"]
        whole = completion('{"city": "Oslo"}', USAGE)
    return streamed(whole) if body["stream"] else whole


def run_client(name, url):
    environment = os.environ | {"OPENAI_BASE_URL": url, "OPENAI_API_BASE": url, "OPENAI_API_KEY": "none"}
    command = [sys.executable, "-P", Path(__file__).with_name("clients.py"), name]
    printed = subprocess.check_output(command, env=environment | {"NO_PROXY": "127.0.0.1"}, text=True)
    return json.loads(printed.splitlines()[-1])


@pytest.mark.parametrize("routed", [False, True], ids=["unlike the training tasks", "routed"])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_changes_only_its_address(name, routed, cascade, tmp_path):
    seen = ("tools", "schema") if routed else ()
    cascade.with_workflow(pool=replace(cascade.workflow.pool, seen=seen)).save(tmp_path / "router")
    with Loopback(model) as models, serving(tmp_path / "router", write_pool(tmp_path / "env", models.url)) as url:
        assert run_client(name, url) == [["It is 17 degrees in Oslo.", "Oslo"]] * 2
    if routed:
        assert {"left", "right"} <= {body["model"] for body in models.bodies}
    else:
        assert [body["stream"] for body in models.bodies] == [False] * 3 + [True] * 3
