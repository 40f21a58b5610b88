"""What the server adds to the time until a stream's first token, against asking the loopback model directly.

    python -m scripts.benchmark_first_token ROUTER

ROUTER is a pool's router whose agents read only the task.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx2

from puppeteer import Router
from scripts.benchmark_ship_load import write_environment
from scripts.loopback import Loopback, completion, streamed

REQUESTS = 200
TARGET_MS = 20


def first_token_ms(client: httpx2.Client, url: str, number: int) -> float:
    asked = [{"role": "user", "content": f"What is {number} times 6?"}]
    began, body = time.perf_counter(), {"model": "any", "messages": asked, "stream": True, "one_call": True}
    with client.stream("POST", f"{url}/chat/completions", json=body) as response:
        (arrived,) = [time.perf_counter() for line in response.iter_lines() if '"content": "First"' in line]
    return 1000 * (arrived - began)


def main(router: str) -> int:
    reply = streamed(completion("First, the answer is 4.", {"prompt_tokens": 9, "completion_tokens": 6}))
    with tempfile.TemporaryDirectory() as scratch, Loopback(reply) as models, httpx2.Client(trust_env=False) as client:
        write_environment(Path(scratch), Router.load(router).workflow, models.url)
        serve = ["puppeteer", "serve", f"router={router}", f"env={scratch}", "port=0", "max_spend=1e12"]
        with subprocess.Popen([sys.executable, "-m", *serve], stdout=subprocess.PIPE, text=True) as server:
            try:
                assert server.stdout
                url = server.stdout.readline().split()[-1]
                added = [
                    first_token_ms(client, url, number) - first_token_ms(client, models.url, number)
                    for number in range(REQUESTS)
                ]
            finally:
                server.terminate()
    median, high = statistics.median(added), statistics.quantiles(added, n=20)[-1]
    print(json.dumps({"added_ms_median": round(median, 1), "added_ms_p95": round(high, 1), "met": median < TARGET_MS}))
    return int(median >= TARGET_MS)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
