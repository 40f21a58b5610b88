"""Stands in for `vllm serve`: it takes a key from the same variable, and has a worker that ignores SIGTERM."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

from scripts.loopback import Loopback

if __name__ == "__main__":
    worker = subprocess.Popen(["sh", "-c", "trap '' TERM; exec sleep 120"])
    started = {"pids": [os.getpid(), worker.pid], "arguments": sys.argv[1:]}
    Path("partial").write_text(json.dumps(started))
    Path("partial").rename("started.json")
    port, latency = int(sys.argv[sys.argv.index("--port") + 1]), float(os.environ.get("LATENCY", 0))
    with Loopback(latency=latency, key=os.environ["VLLM_API_KEY"], port=port):
        time.sleep(120)
