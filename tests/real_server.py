"""A real OpenAI-compatible server for `slow` tests: `transformers serve` on the CPU, with SmolLM2.

from tests.real_server import MODEL, real_server  # the fixture's value is the base_url
"""

import asyncio
import sys
from pathlib import Path

import pytest

from puppeteer.models.launched import LaunchedModel
from puppeteer.models.spec import VllmModel

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def launched_model():
    """An entry of `models` that starts the server itself."""
    pytest.importorskip("accelerate", reason="needs transformers[serving]")
    program = str(Path(sys.executable).with_name("transformers"))
    command = [program, "serve", "{name}", "--host", "127.0.0.1", "--port", "{port}", "--device", "cpu"]
    return {"kind": "vllm", "name": MODEL, "command": command, "args": ["--dtype", "float32"], "price": {}}


@pytest.fixture(scope="session")
def real_server(tmp_path_factory):
    server = LaunchedModel(
        "the test server", VllmModel(**launched_model()), tmp_path_factory.mktemp("server"), asyncio.Lock()
    )
    with asyncio.Runner() as runner:
        try:
            yield runner.run(server.start())
        finally:
            runner.run(server.aclose())
