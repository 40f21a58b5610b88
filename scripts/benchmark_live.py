"""How busy live training keeps a server of uneven latency, beside a collector that steps its episodes in lock step.

    python -m scripts.benchmark_live [--rounds 120]

The last line is JSON. The exit status is 1 if a target is missed.
"""

import argparse
import asyncio
import json
import random
import re
import sys
import tempfile
import time
from itertools import count
from pathlib import Path

import numpy as np

from puppeteer.pool.environment import Environment, load_environment
from puppeteer.recording.caller import Store, open_caller
from puppeteer.rollout.live import agents_for
from puppeteer.router import Episode, Router
from puppeteer.router.policy.network import Observation, best_action
from puppeteer.router.workflows.protocol import Conditions
from puppeteer.training.settings import Online
from scripts.benchmark_record import MEAN_LATENCY, SIGMA, SLOTS, write_environment
from scripts.loopback import Body, Loopback, lognormal
from scripts.studies.bench import timed_command

PILOT = 40


def reply(body: Body) -> str:
    """A simulation: the model `a` is right on 70% of prompts, and `b`, whose replies are longer, on 90%."""
    prompt = body["messages"][-1]["content"]
    luck, (number,) = random.Random(body["model"] + prompt), re.findall(r"What is (\d+) \+", prompt)
    right = luck.random() < {"a": 0.7, "b": 0.9}[body["model"]]
    return f"{'So. ' * 30 * (body['model'] == 'b')}Answer: {2 * int(number) + (0 if right else luck.randint(1, 9))}"


async def lock_step(env: Environment, router: Router, seconds: float) -> float:
    """Episodes a second, in the same groups as live training. All take one step, and then wait for the slowest call."""
    agents, rng, numbers, finished = agents_for(router, env), np.random.default_rng(0), count(10**6), 0

    def sample(obs: Observation) -> np.ndarray:
        return best_action(router.logits(obs) + rng.gumbel(size=obs.mask.shape), obs.mask)

    def group() -> list[Episode]:
        question, weight = f"What is {(n := next(numbers))} + {n}?", np.exp(rng.uniform(*np.log(router.weight_range)))
        return [router.workflow.start(question, Conditions(weight), sample) for _ in range(Online().group_size)]

    async def step(episode: Episode) -> None:
        for call in episode.next_calls():
            episode.add(call, await caller.run(agents[call.agent].perform(call.question, call.read, call.sample)))

    async with open_caller(env, concurrency=SLOTS, max_spend=100, store=Store()) as caller:
        groups, start = [group() for _ in range(SLOTS)], time.monotonic()
        while time.monotonic() - start < seconds:
            await asyncio.gather(*(step(episode) for episodes in groups for episode in episodes))
            over = [not any(episode.next_calls() for episode in episodes) for episodes in groups]
            groups = [group() if done else episodes for done, episodes in zip(over, groups, strict=True)]
            finished += sum(over) * Online().group_size
        # Those under way count as half done.
        begun = sum(bool(episode.steps) for episodes in groups for episode in episodes)
        return (finished + begun / 2) / (time.monotonic() - start)


def measure(rounds: int) -> dict[str, float]:
    online = Online()
    with tempfile.TemporaryDirectory() as name:
        folder, settings = Path(name), [f"online.pilot={PILOT}", f"online.test_tasks={PILOT}", "algorithm.rounds=30"]
        common = ["train", f"env={folder}", "live=true", "max_spend=100", f"concurrency={SLOTS}", *settings]
        with Loopback(reply) as server:  # records the pilot, so that the timed server sees only live rounds
            write_environment(folder, server.url, 2 * rounds * online.groups + 4 * PILOT)
            timed_command(*common, f"out={folder / 'pilot'}", "online.rounds=1", "online.groups=1")
        with Loopback(reply, lognormal(MEAN_LATENCY, SIGMA), SLOTS, port=server.port) as server:
            timed_command(*common, f"out={folder / 'run'}", f"online.rounds={rounds}")
        ours = rounds * online.groups * online.group_size / server.seconds
        figures = {"busy": server.busy, "requests": server.requests, "episodes_per_second": ours}
        with Loopback(reply, lognormal(MEAN_LATENCY, SIGMA), SLOTS, port=server.port) as server:
            theirs = asyncio.run(lock_step(load_environment(folder), Router.load(folder / "run"), 20))
    return figures | {
        "lock_step_busy": server.busy,
        "lock_step_episodes_per_second": theirs,
        "vs_lock_step": ours / theirs,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=120)
    figures = measure(parser.parse_args().rounds)
    print(json.dumps({name: round(value, 3) for name, value in figures.items()}))
    sys.exit(figures["busy"] < 0.75 or figures["vs_lock_step"] < 3)
