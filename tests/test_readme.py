"""The README's commands, as they are written, up to a served answer."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

from openai import OpenAI

from puppeteer.cli.main import main
from puppeteer.pool.environment import load_environment
from scripts.loopback import Loopback
from tests import pools

README = (Path(__file__).parents[1] / "README.md").read_text("utf-8")


def test_from_init_to_a_served_answer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tasks = load_environment("demo").tasks()[:60]

    def reply(body):
        return f"Answer: {next(t.gold for t in tasks if t.question in body['messages'][-1]['content'])}"

    with Loopback(reply) as models:
        lines = re.findall(r"^puppeteer (.*)", README.replace("http://127.0.0.1:8000/v1", models.url), re.M)
        *steps, serve = (shlex.split(line, comments=True) for line in lines)
        for words in steps:
            assert main(words + pools.QUICK_ARGUMENTS * (words[0] == "train")) == 0
        assert Path("runs/mine/report.html").exists() and Path("shipped/network.onnx").exists()
        command = [sys.executable, "-m", "puppeteer", *serve, "port=0"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
            try:
                with OpenAI(base_url=server.stdout.readline().split()[-1], api_key="unused") as client:
                    messages = [{"role": "user", "content": tasks[0].question}]
                    answered = client.chat.completions.create(model="puppeteer", messages=messages)
            finally:
                server.terminate()
    assert answered.puppeteer["answer"] == tasks[0].gold
