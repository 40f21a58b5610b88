"""Simulated pools whose best policies are known, and short ways to train on them."""

import asyncio
import re
import zlib
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import import_calls
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.play import play_policy
from puppeteer.rollout.prepare import fit_replay, pool_of
from puppeteer.training.pool import fit_pool
from puppeteer.training.settings import Training
from tests.live_envs import make_env

QUICK = {"rounds": 40, "groups": 128, "imitation": 60}
QUICK_ARGUMENTS = [f"algorithm.{key}={value}" for key, value in QUICK.items()]


def logs(agents, tasks=600, seed=0, question=lambda n: f"Which number is in box {n}?", samples=1):
    """`agents` maps a name to its cost and its chance of being right, which may be a function of the task's number.

    Right and wrong answers look alike, and wrong ones seldom agree.
    """
    rng, rows = np.random.default_rng(seed), []
    for n in range(tasks):
        gold = int(rng.integers(1000, 9999))
        for name, (cost, chance) in agents.items():
            for _ in range(samples):
                right = rng.random() < (chance(n) if callable(chance) else chance)
                reply = f"The answer is {gold if right else rng.integers(1000, 9999)}."
                rows.append((f"t{n}", question(n), name, reply, str(gold), float(cost)))
    return pl.DataFrame(rows, ["task_id", "question", "agent", "response", "gold", "cost"], orient="row")


# Two cheap agents agree, and are then right, on 64% of tasks; otherwise only the dear one is worth asking.
TWO_CHEAP = {"left": (0.02, 0.8), "right": (0.02, 0.8), "dear": (1, 1.0)}


def imported(folder, calls):
    import_calls(calls, folder, "number")
    return load_environment(folder)


def replay_of(env):
    recorded = read_recorded(env)
    return fit_replay(pool_of(env, recorded), recorded)


def trained(replay, seed=0, algorithm=None, **settings):
    settings = Training.checked({"seed": seed, "algorithm": QUICK | (algorithm or {}), **settings}, "test")
    return fit_pool(replay, settings)[0].measured()


def with_pool(router, **fields):
    return router.with_workflow(pool=replace(router.workflow.pool, **fields))


def as_policy(replay, cascade):
    return partial(cascade.act, replay.pool, replay.estimates)


def on_test(replay, router, weight, **conditions):
    return play_policy(replay, router.workflow, router.policy, replay.tasks("test"), weight, **conditions)


def agents_called(replay, outcomes):
    agent = replay.recorded.steps["agent"].to_numpy()
    return [[replay.pool.agents[agent[row]] for row in rows.ravel() if row >= 0] for rows in outcomes.rows]


READERS = {
    "weak": {"model": "weak", "role": "solver", "calls": 2},
    "strong": {"model": "strong", "role": "solver"},
    "critic": {"model": "weak", "role": "critic", "reads": "latest", "calls": 2},
    "closer": {"model": "weak", "role": "concluder", "reads": "steps"},
}


def fallible(chance):
    """A model's reply to `What is n + n?`: the same for the same prompt, and sometimes wrong or without an answer."""

    def reply(messages, **_):
        prompt = "\n".join(message["content"] for message in messages)
        rng = np.random.default_rng([zlib.crc32(prompt.encode()), int(100 * chance)])
        luck, right = rng.random(), 2 * int(re.search(r"What is (\d+) \+", prompt)[1])
        return "I cannot tell." if luck > 0.97 else f"Answer: {right if luck < chance else rng.integers(1, 999)}"

    return reply


CALLABLES = {"weak": fallible(0.65), "strong": fallible(0.96)}


def callable_env(folder, agents=READERS, tasks=120, **sections):
    prices = {"weak": 0.05, "strong": 1}
    models = {name: {"kind": "callable", "name": name, "price": {"call": price}} for name, price in prices.items()}
    return make_env(folder, models, agents, tasks, **sections)


def recorded_env(*arguments, **settings):
    env = callable_env(*arguments, **settings)
    asyncio.run(record(env, max_spend=1e9, callables=CALLABLES))
    return env
