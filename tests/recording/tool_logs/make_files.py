"""Writes the files beside this one, by running the real tools against a loopback server.

Run it from the repository's root, in an environment with inspect-ai, litellm and lm-eval[api]:
    python -m tests.recording.tool_logs.make_files
The files were written by inspect-ai 0.3.299, litellm 1.116.0 and lm-eval 0.4.13.
"""

import asyncio
import gzip
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir, suppress
from pathlib import Path

from scripts.loopback import Loopback, completion, error

HERE = Path(__file__).parent.resolve()
TASKS = [{"question": f"What is {n} + {n}?", "answer": str(2 * n)} for n in (1, 2, 3)]
TOOL = {"type": "function", "function": {"name": "add", "parameters": {"type": "object", "properties": {}}}}
LM_EVAL_TASK = r"""
task: sums
dataset_path: json
dataset_kwargs: {data_files: {test: sums.jsonl}}
test_split: test
output_type: generate_until
doc_to_text: "Question: {{question}}\nAnswer:"
doc_to_target: answer
metric_list: [{metric: exact_match}]
filter_list:
  - {name: strict-match, filter: [{function: regex, regex_pattern: '#### (\d+)'}, {function: take_first}]}
  - {name: flexible-extract, filter: [{function: regex, regex_pattern: '(\d+)'}, {function: take_first}]}
"""


def reply(body):
    """The mini model gets the second task wrong. The other fails on the third."""
    n, mini = int(re.findall(r"What is (\d)", json.dumps(body["messages"]))[-1]), "mini" in body["model"]
    usage = {"prompt_tokens": 10, "completion_tokens": 4, "total_tokens": 14}
    if n == 3 and not mini:
        return error(400, "The server is unwell.")
    if body.get("tools"):
        call = {"id": "call_1", "type": "function", "function": {"name": "add", "arguments": '{"a": 1}'}}
        made = completion(None, usage, "tool_calls", tool_calls=[call])
    else:
        made = completion(f"The answer is {2 * n + (mini and n == 2)}.", usage)
    made.body.update(id=f"chatcmpl-{os.urandom(6).hex()}", model=body["model"], created=0)
    return made


def keep(name, text):
    """Tracebacks lose this machine's folders."""
    for folder in (sys.prefix, sys.base_prefix, str(HERE)):
        text = text.replace(folder, "")
    (HERE / name).write_bytes(gzip.compress(text.encode()))


def inspect_logs(url):
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.scorer import match

    os.environ.update(LOCAL_BASE_URL=url, LOCAL_API_KEY="none")
    for model, kind in (("gpt-4o-mini", "eval"), ("gpt-4o", "json")):
        task = Task([Sample(t["question"], target=t["answer"]) for t in TASKS], scorer=match(numeric=True), name="sums")
        [log] = eval(task, f"openai-api/local/{model}", log_format=kind, epochs=2, fail_on_error=False, display="none")
        (HERE / "inspect").mkdir(exist_ok=True)
        if kind == "eval":
            shutil.copy(log.location, HERE / "inspect" / f"{model}.eval")
        else:
            keep(f"inspect/{model}.json.gz", Path(log.location).read_text())


async def litellm_payloads(url):
    import litellm
    from litellm.integrations.custom_logger import CustomLogger

    payloads = []

    class Keeper(CustomLogger):
        async def async_log_success_event(self, kwargs, *_, **__):
            payloads.append(kwargs["standard_logging_object"])

        async_log_failure_event = async_log_success_event

    litellm.callbacks = [Keeper()]
    asks = [(model, task["question"], {}) for model in ("gpt-4o-mini", "gpt-4o") for task in TASKS]
    for model, question, more in [*asks, ("gpt-4o", TASKS[0]["question"], {"tools": [TOOL]})]:
        with suppress(litellm.BadRequestError):
            messages = [{"role": "user", "content": question}]
            await litellm.acompletion(f"openai/{model}", messages, api_base=url, api_key="none", **more)
        await asyncio.sleep(0.5)
    text = "".join(json.dumps(payload, default=str) + "\n" for payload in payloads)
    keep("litellm.jsonl.gz", text)


def lm_eval_samples(url):
    Path("sums.jsonl").write_text("".join(json.dumps(task) + "\n" for task in TASKS))
    Path("sums.yaml").write_text(LM_EVAL_TASK)
    settings = f"model=gpt-4o-mini,base_url={url}/chat/completions"
    command = "-m lm_eval run --model local-chat-completions --tasks sums.yaml --apply_chat_template --log_samples"
    subprocess.run([sys.executable, *command.split(), "--model_args", settings, "--output_path", "out"], check=True)
    shutil.rmtree(HERE / "lm-eval", ignore_errors=True)
    shutil.copytree("out", HERE / "lm-eval")


if __name__ == "__main__":
    os.environ.update(LITELLM_LOCAL_MODEL_COST_MAP="True", HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1")
    with Loopback(reply) as server, tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        asyncio.run(litellm_payloads(server.url))
        inspect_logs(server.url)
        lm_eval_samples(server.url)
