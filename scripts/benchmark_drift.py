"""How soon the server flags drift, and whether it does so without cause.

    python -m scripts.benchmark_drift ROUTER ENV

ENV holds imported logs. Its test tasks are drawn at random and sent to the real server, whose agents are loopback
models that give the logged replies. After the ordinary requests, the most used of the cheaper agents is made to give
the replies of the least accurate agent.
"""

import argparse
import asyncio
import json
import random
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import aiohttp
import numpy as np
import yaml
from prometheus_client.parser import text_string_to_metric_families

from puppeteer import Router
from puppeteer.evaluation.curves import measured
from puppeteer.pool.environment import load_environment
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.prepare import replay_for
from puppeteer.rollout.replay import Replay
from puppeteer.serving.running import open_server
from puppeteer.serving.settings import ServeSettings
from scripts.benchmark_ship_load import write_environment
from scripts.loopback import Body, Loopback, Raw, completion

WITHIN = 300  # requests
BATCH = 20  # requests that are sent together, between two looks at the metrics
_TOKENS = 1000  # that an agent's mean call is billed as, so that each call can cost what it did in the logs


class Agents:
    """The logged replies, by the question. An agent in `swapped` gives another's replies, at its own price."""

    def __init__(self, replay: Replay) -> None:
        tasks = replay.tasks("test", covered=True)
        self.replay, self.swapped = replay, dict[str, str]()
        self.tasks = dict(zip(replay.recorded.questions(tasks), tasks.tolist(), strict=True))
        self.mean_costs = dict(zip(replay.pool.agents, replay.estimates.mean_cost * replay.pool.cost_unit, strict=True))

    def __call__(self, body: Body) -> Raw:
        task, name = self.tasks[body["messages"][-1]["content"]], str(body["model"])
        own, source = self._step(task, name), self.swapped.get(name, name)
        step = self._step(task, source)
        # Such an agent's answer was a program's output, which follows its reply.
        text = f"{step['text']}\nAnswer: {step['answer']}" if source in self.replay.pool.given_by else step["text"]
        tokens = max(round(_TOKENS * own["cost"] / self.mean_costs[name]), 1)
        usage = {"prompt_tokens": tokens, "completion_tokens": int(step["output_tokens"] or 1)}
        return completion(text, usage, "stop" if step["answer"] else "length")

    def _step(self, task: int, agent: str) -> dict[str, Any]:
        return self.replay.recorded.steps.row(self.replay.first[task, self.replay.pool.index(agent), 0], named=True)

    def write(self, folder: Path, url: str) -> None:
        write_environment(folder, self.replay, url)
        spec = yaml.safe_load((folder / "env.yaml").read_text())
        for name, model in spec["models"].items():
            model["price"] = {"input": float(self.mean_costs[name]) / _TOKENS * 1e6}
        (folder / "env.yaml").write_text(yaml.safe_dump(spec))


class Traffic:
    def __init__(self, session: aiohttp.ClientSession, url: str, questions: list[str]) -> None:
        self._session, self._url, self._questions, self._luck = session, url, questions, random.Random(0)
        self.calls: Counter[str] = Counter()

    async def send(self, requests: int) -> dict[str, int]:
        """For each signal that was flagged, the requests that had been sent by then."""
        flagged: dict[str, int] = {}
        for sent in range(BATCH, requests + 1, BATCH):
            await asyncio.gather(*map(self._ask, self._luck.choices(self._questions, k=BATCH)))
            flagged = {signal: sent for signal, on in (await self.metric("puppeteer_drift")).items() if on} | flagged
        return flagged

    async def metric(self, name: str) -> dict[str, float]:
        async with self._session.get(self._url.removesuffix("/v1") + "/metrics") as response:
            lines = [line for line in (await response.text()).splitlines() if line.startswith(name + "{")]
        families = text_string_to_metric_families("\n".join(lines))
        return {
            " ".join(sample.labels.values()).strip(): sample.value for family in families for sample in family.samples
        }

    async def _ask(self, question: str) -> None:
        body = {"model": "puppeteer", "messages": [{"role": "user", "content": question}]}
        async with self._session.post(f"{self._url}/chat/completions", json=body, raise_for_status=True) as response:
            self.calls.update((await response.json())["puppeteer"]["calls"])


async def run(settings: ServeSettings, agents: Agents, ordinary: int, swaps: int) -> dict[str, Any]:
    async with open_server(settings) as server, aiohttp.ClientSession() as session:
        serving = asyncio.create_task(server.run_until_stopped())
        traffic, names = Traffic(session, server.url, list(agents.tasks)), agents.replay.pool.agents
        false_alarms = await traffic.send(ordinary)
        seen, expected = [await traffic.metric(f"puppeteer_{name}_total") for name in ("observed", "expected")]
        cheap = [name for name in names if agents.mean_costs[name] <= np.median(list(agents.mean_costs.values()))]
        most_used = max(cheap, key=traffic.calls.__getitem__)
        by_skill = [names[index] for index in np.argsort(agents.replay.estimates.skill)]
        agents.swapped, delays = {most_used: next(name for name in by_skill if name != most_used)}, []
        for _ in range(swaps):
            delays.append(await traffic.send(WITHIN))
            await server.reload()  # which starts the watch anew
        server.should_exit = True
        await serving
    return {
        "ordinary_requests": ordinary,
        "false_alarms": false_alarms,
        "observed_over_expected": {
            signal: round(seen[signal] / expected[signal], 3) for signal in ("cost", "calls", "belief")
        },
        "swapped": agents.swapped,
        "flagged_after": [min(flagged.values(), default=None) for flagged in delays],
        "by_signal": {signal: [flagged.get(signal) for flagged in delays] for signal in sorted(set().union(*delays))},
        "met": not false_alarms and all(delays),
    }


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("router")
    parser.add_argument("env")
    parser.add_argument("--cost-weight", type=float)
    parser.add_argument("--ordinary", type=int, default=10_000, help="requests before the swap")
    parser.add_argument("--swaps", type=int, default=10, help="times that the delay is measured")
    given = parser.parse_args(arguments)
    router, env = Router.load(given.router), load_environment(given.env)
    replay = replay_for(router, env, read_recorded(env), ("validation", "test"))
    router = router if router.expected else measured(router, replay)
    with tempfile.TemporaryDirectory() as scratch, Loopback(agents := Agents(replay)) as models:
        router.changed(prices={}).save(saved := Path(scratch) / "router")  # the loopback's prices give the same costs
        agents.write(Path(scratch), models.url)
        settings = ServeSettings(router=saved, env=scratch, port=0, max_spend=1e12, cost_weight=given.cost_weight)
        figures = asyncio.run(run(settings, agents, given.ordinary, given.swaps))
    print(json.dumps({"cost_weight": router.checked_weight(given.cost_weight)} | figures))
    return 0 if figures["met"] else 1


if __name__ == "__main__":
    sys.exit(main())
