"""The CPU time of a decision on a 100 kB conversation: python -m scripts.benchmark_conversation [ROUTER ...]."""

import json
import sys
import time
from itertools import count
from statistics import median
from typing import Any

from puppeteer.router import Router

_SENTENCE = "The parcel with the number 4711 left the depot on Monday, and has not been seen since. "
_CALL = [{"name": "track_0", "arguments": {"parcel": "4711"}}]


def _tool(number: int, sentences: int) -> dict[str, Any]:
    schema = {"type": "object", "properties": {"parcel": {"type": "string"}}, "required": ["parcel"]}
    function = {"name": f"track_{number}", "description": _SENTENCE * sentences, "parameters": schema}
    return {"type": "function", "function": function}


def _turns(number: int, sentences: int) -> list[dict[str, str]]:
    return [{"role": ("user", "assistant")[at % 2], "content": _SENTENCE * sentences} for at in range(number)]


REQUESTS: dict[str, dict[str, Any]] = {
    "a long system prompt": {"messages": [{"role": "system", "content": _SENTENCE * 1150}]},
    "200 turns": {"messages": _turns(200, 6)},
    "100 turns and 50 tools": {"messages": _turns(100, 6), "tools": [_tool(at, 9) for at in range(50)]},
}


def measure(router: Router, request: dict[str, Any], repeats: int = 200) -> tuple[float, float]:
    """Median milliseconds to start and make the first decision, and to read a reply and make the next."""
    first, later, serial = [], [], count()
    for _ in range(repeats):
        messages = [*request["messages"], {"role": "user", "content": f"Where is parcel {next(serial)}?"}]
        started = time.thread_time()
        episode = router.start(messages=messages, tools=request.get("tools"))
        (call,) = episode.next_calls()
        decided = time.thread_time()
        episode.observe(call, "The answer is 4711.", answer="4711", tool_calls=_CALL if "tools" in request else None)
        episode.next_calls()
        first.append(decided - started)
        later.append(time.thread_time() - decided)
    return 1000 * median(first), 1000 * median(later)


if __name__ == "__main__":
    for folder in sys.argv[1:] or ["checkpoints/demo"]:
        for name, request in REQUESTS.items():
            size, (first, later) = len(json.dumps(request)) / 1000, measure(Router.load(folder, onnx=False), request)
            print(f"{folder}, {name} ({size:.0f} kB): {first:.2f} ms for the first decision, {later:.2f} for the next")
