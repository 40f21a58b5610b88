"""One router under changing conditions, with no retraining; and a warm start when an agent is added."""

from collections.abc import Iterator

import numpy as np

from puppeteer.rollout.play import play
from puppeteer.router import PuppeteerError, Router
from puppeteer.training.hyperparameters import Algorithm
from scripts.studies.bench import (
    POOLS,
    Bench,
    Row,
    acting,
    against_best,
    compared,
    trained,
    utility_of,
    with_agents,
)


def conditions(bench: Bench) -> Iterator[Row]:
    """The baselines are retuned for each condition."""
    for name in POOLS:
        replay, router = bench.replay(name), Router.load(bench.run(name))
        agents, rng = np.arange(len(router.agents)), np.random.default_rng(0)
        cases = {
            "each agent gone in turn": [{"available": agents != gone} for gone in agents],
            "10 draws of prices, each ⅓× to 3×": [{"price": 3 ** rng.uniform(-1, 1, len(agents))} for _ in range(10)],
            "budgets of 0.1, 0.3 and 1 cost unit": [{"budget": budget} for budget in (0.1, 0.3, 1)],
        }
        for label, draws in cases.items():
            pairs = [against_best(replay, router, **draw) for draw in draws]
            worst = min((pair.ours - pair.theirs).mean() for pair in pairs)
            yield {"pool": name, "condition": label, **compared(*pairs), "worst lead": f"{worst:+.2f}"}


def targets(bench: Bench) -> Iterator[Row]:
    """How often `weight_for(quality=)` keeps its promise.

    The held-out tasks are dealt 200 times into validation tasks, as many as before, and new ones. Each time, the target
    is drawn from the upper half of the validation curve, less two standard errors so that most can be promised.
    """
    for name in POOLS:
        replay, router, rng = bench.replay(name), Router.load(bench.run(name)), np.random.default_rng(0)
        tasks, weights = replay.tasks("validation", "test"), np.geomspace(*router.weight_range, 25)
        played = [play(replay, acting(replay, router), replay.start(tasks, w, cut_offs=False)) for w in weights]
        scores, met, refused = np.array([one.score for one in played]), [], 0
        for _ in range(200):
            seen, new = np.split(rng.permutation(len(tasks)), [router.curve_tasks])
            curve = scores[:, seen].mean(1)
            target = rng.uniform(np.median(curve), curve.max()) - 2 * scores[0, seen].std() / len(seen) ** 0.5
            try:
                weight = router.changed(curve=tuple(zip(weights, curve, curve, strict=True))).weight_for(quality=target)
            except PuppeteerError:
                refused += 1
                continue
            met.append(np.interp(np.log(weight), np.log(weights), scores[:, new].mean(1)) >= target)
        yield {
            "pool": name,
            "validation tasks": router.curve_tasks,
            "refused": f"{refused / 200:.0%}",
            "met": f"{np.mean(met):.0%}",
        }


def added_agent(bench: Bench) -> Iterator[Row]:
    """The agent that the router calls most is taken out, and added to a router that was trained without it."""
    for name in POOLS:
        replay, router = bench.replay(name), Router.load(bench.run(name))
        rows = play(replay, acting(replay, router), replay.start(replay.tasks("train"), 0.05)).rows
        added = int(np.bincount(replay.recorded.steps["agent"].to_numpy()[rows[rows >= 0]]).argmax())
        others = [agent for agent in range(len(router.agents)) if agent != added]
        earlier = bench.work / "runs" / f"{name}-smaller"
        trained(with_agents(replay, others)).save(earlier)
        warm = trained(replay, warm_start=earlier, algorithm={"rounds": Algorithm().rounds // 2})
        without = utility_of(replay, router, available=np.arange(len(router.agents)) != added)
        yield {
            "pool": name,
            "added": router.agents[added],
            "without it": f"{without.mean():.2f}",
            "warm start, half the rounds": f"{utility_of(replay, warm.choose).mean():.2f}",
            "from scratch": f"{utility_of(replay, router).mean():.2f}",
        }
