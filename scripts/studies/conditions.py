"""One router under changing conditions, with no retraining; and a warm start when an agent is added."""

from collections.abc import Iterator

import numpy as np

from puppeteer.rollout.play import play
from puppeteer.router import Router
from puppeteer.training.hyperparameters import Algorithm
from scripts.studies.bench import (
    POOLS,
    WEIGHTS,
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
            pairs = [against_best(replay, router.choose, **draw) for draw in draws]
            worst = min((pair.ours - pair.theirs).mean() for pair in pairs)
            yield {"pool": name, "condition": label, **compared(*pairs), "worst lead": f"{worst:+.2f}"}


def targets(bench: Bench) -> Iterator[Row]:
    """Targets are turned into weights on validation, and met or missed on test. They lie midway along the curve."""
    for name in POOLS:
        replay, router = bench.replay(name), Router.load(bench.run(name))
        tasks, unit = replay.tasks("test"), router.workflow.cost_unit
        _, quality, spend = np.array(router.curve).mean(0)
        by_spend, by_quality = (
            play(replay, acting(replay, router.choose), replay.start(tasks, weight))
            for weight in (router.weight_for(spend=spend), router.weight_for(quality=quality))
        )
        capped = play(replay, acting(replay, router.choose), replay.start(tasks, WEIGHTS[0], budget=0.3))
        yield {
            "pool": name,
            "spend asked": f"{spend / unit:.3f}",
            "spent": f"{by_spend.cost.mean():.3f}",
            "quality asked": f"{100 * quality:.1f}",
            "reached": f"{100 * by_quality.score.mean():.1f}",
            "episodes over a budget of 0.3": f"{(capped.cost > 0.3).mean():.1%}",
        }


def added_agent(bench: Bench) -> Iterator[Row]:
    """The agent that the router calls most is taken out, and added to a router that was trained without it."""
    for name in POOLS:
        replay, router = bench.replay(name), Router.load(bench.run(name))
        rows = play(replay, acting(replay, router.choose), replay.start(replay.tasks("train"), 0.05)).rows
        added = int(np.bincount(replay.recorded.steps["agent"].to_numpy()[rows[rows >= 0]]).argmax())
        others = [agent for agent in range(len(router.agents)) if agent != added]
        earlier = bench.work / "runs" / f"{name}-smaller"
        trained(with_agents(replay, others)).save(earlier)
        warm = trained(replay, warm_start=earlier, algorithm={"rounds": Algorithm().rounds // 2})
        without = utility_of(replay, router.choose, available=np.arange(len(router.agents)) != added)
        yield {
            "pool": name,
            "added": router.agents[added],
            "without it": f"{without.mean():.2f}",
            "warm start, half the rounds": f"{utility_of(replay, warm.choose).mean():.2f}",
            "from scratch": f"{utility_of(replay, router.choose).mean():.2f}",
        }
