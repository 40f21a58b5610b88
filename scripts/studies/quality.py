"""Quality with default settings: on each pool, on subsets of its agents, with little data, and beside other recipes."""

import json
from collections.abc import Iterator

import numpy as np
import yaml
from sb3_contrib import MaskablePPO

from puppeteer.rollout.gym.vec_env import make_vec_env
from puppeteer.rollout.prepare import fit_replay
from puppeteer.shipped_files import shipped
from puppeteer.training.base import one_thread
from scripts.stock import greedy
from scripts.studies.bench import (
    POOLS,
    Bench,
    Row,
    against_best,
    compared,
    from_files,
    resplit,
    trained,
    with_agents,
)

LITTLE_DATA = ((100, 3),)  # training tasks, and how many times they are drawn


def quality(bench: Bench) -> Iterator[Row]:
    """Three seeds of the command, measured from the files that it writes."""
    for name in (*POOLS, "demo"):
        runs = [bench.run(name, seed) for seed in range(3)]
        results = [json.loads((run / "eval.json").read_text()) for run in runs]
        pairs = list(map(from_files, runs))
        policies = [result["policies"] for result in results]
        yield {
            "pool": name,
            "best single": f"{policies[0]['best single']['utility']['value']:.2f}",
            "one-shot": f"{policies[0]['one-shot']['utility']['value']:.2f}",
            "cascade": f"{policies[0]['cascade']['utility']['value']:.2f}",
            **compared(*pairs),
            "lead by seed": " ".join(f"{result['verdict']['lead']['value']:+.2f}" for result in results),
            "router's saving (95%)": _saving([one["learned"] for one in policies]),
            "best baseline's saving (95%)": _saving(
                [one[pair.baseline] for one, pair in zip(policies, pairs, strict=True)]
            ),
        }


def _saving(policies: list[Row]) -> str:
    seeds = [policy["saving"] or {} for policy in policies]
    value, low, high = (np.mean([seed.get(part, 0) for seed in seeds]) for part in ("value", "low", "high"))
    return f"{value:.1f}× ({low:.1f}, {high:.1f})" if value else "never reached"


def subsets(bench: Bench) -> Iterator[Row]:
    """Each pool is cut in two at random, which gives pools that no setting was chosen on."""
    for name in POOLS:
        whole = bench.replay(name)
        for half in np.array_split(np.random.default_rng(0).permutation(len(whole.pool.agents)), 2):
            replay = with_agents(whole, sorted(half.tolist()))
            row = {"pool": name, "agents": ", ".join(replay.pool.agents)}
            yield row | compared(against_best(replay, trained(replay)))


def little_data(bench: Bench) -> Iterator[Row]:
    """All policies get the same few tasks, and no validation tasks. The cost unit is the whole pool's."""
    for name in POOLS:
        whole = bench.replay(name)
        for size, draws in LITTLE_DATA:
            pairs = []
            for seed in range(draws):
                splits = np.where(whole.recorded.tasks["split"] == "test", "test", "unused")
                splits[np.random.default_rng(seed).permutation(whole.tasks("train"))[:size]] = "train"
                replay = fit_replay(whole.pool, resplit(whole.recorded, splits), whole.pool.cost_unit)
                pairs.append(against_best(replay, trained(replay, seed=seed)))
            yield {"pool": name, "tasks": size, "calls": size * len(whole.pool.agents), "draws": draws} | compared(
                *pairs
            )


def recipes(bench: Bench) -> Iterator[Row]:
    """All get the same features, which are most of what they have to go on."""
    reinforce = yaml.safe_load((shipped("configs") / "algorithm" / "reinforce.yaml").read_bytes())
    plain = {"dropped": 0, "repriced": 0, "budgeted": 0}
    for name in POOLS:
        replay = bench.replay(name)
        policy = trained(replay, algorithm=reinforce, conditions=plain)
        yield {"pool": name, "recipe": f"REINFORCE, {reinforce['rounds']:,} updates"} | compared(
            against_best(replay, policy)
        )
        tuned = {"n_steps": 128, "batch_size": 2048, "n_epochs": 4, "gamma": 1, "ent_coef": 0.01}
        for label, copies, steps, settings in (
            ("MaskablePPO, defaults", 16, 300_000, {"n_steps": 128}),  # 2,048 steps an update, as with one copy
            ("MaskablePPO, tuned", 64, 1_200_000, tuned | {"learning_rate": lambda left: 2e-3 * left}),
        ):
            with one_thread():
                model = MaskablePPO("MlpPolicy", make_vec_env(replay, copies), seed=0, device="cpu", **settings)
                model.learn(steps)
            row = {"pool": name, "recipe": f"{label}, {steps:,} steps"}
            yield row | compared(against_best(replay, greedy(model)))
