"""How much of the utility that drift costs is won back by importing the traffic, filling it and training again.

    python -m scripts.benchmark_recovery ROUTER ENV

ENV holds complete imported logs, and ROUTER was trained on it. This is a simulation: functions give the logged replies,
and the most used of the cheaper agents is made to give those of the least accurate agent. Requests are drawn from the
tasks outside the test split, and each gets its true score as feedback. The judge gives the true score too, except on
a share of the answers, where it gives the opposite. The old router, the new one, and one trained on the whole of the
changed logs are then compared on the test tasks of those logs.
"""

import argparse
import asyncio
import json
import random
import re
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import yaml

import puppeteer
from puppeteer import Router
from puppeteer.export.live import connect
from puppeteer.models.function import Function
from puppeteer.models.types import Reply
from puppeteer.pool.environment import Environment, load_environment
from puppeteer.recording.importing import import_calls, import_table
from puppeteer.recording.outcomes import read_outcomes
from puppeteer.recording.record import record
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.play import Outcomes, play_policy
from puppeteer.rollout.prepare import replay_for

TARGET = 0.8
_BATCH = 50  # requests that are sent together
_JUDGED = re.compile(r"<question>\n(.*)\n</question>.*<submission>\n(.*)\n</submission>", re.S)
_CAP = 1e9  # on spending, which is simulated
_PRICE = {"input": 10}  # a call is billed as the tokens that make it cost what it did in the logs


class Models:
    """The changed logs, as functions for an environment's models."""

    def __init__(self, calls: pl.DataFrame, judge_errors: float) -> None:
        self.agents, self.judge_errors = calls["agent"].unique(maintain_order=True).to_list(), judge_errors
        self._calls = {(row["question"], row["agent"]): row for row in calls.iter_rows(named=True)}
        self._scores = {(row["question"], row["answer"]): row["score"] for row in self._calls.values()}

    def score(self, question: str, answer: str | None) -> float:
        return self._scores.get((question, answer), 0.0)

    def functions(self) -> dict[str, Function]:
        return {name: partial(self._reply, name) for name in self.agents} | {"judge": self._judge}

    def write(self, folder: Path, grader: str) -> Environment:
        """Make the models of the logs in `folder` callable, and add the judge."""
        models = {name: {"kind": "callable", "name": name, "price": _PRICE} for name in self.agents}
        spec = {
            "outcomes": {"path": "outcomes.parquet", "extractor": grader, "judge": {"model": "judge", "rubric": "-"}},
            "models": models | {"judge": {"kind": "callable", "name": "judge", "price": {}}},
            "agents": {name: {"model": name} for name in self.agents},
        }
        (folder / "env.yaml").write_text(yaml.safe_dump(spec, sort_keys=False))
        return load_environment(folder)

    def _reply(self, agent: str, messages: list[dict[str, str]]) -> Reply:
        call = self._calls[messages[-1]["content"], agent]
        tokens = round(1e6 * call["cost"] / _PRICE["input"]), round(call["completion_tokens"] or 1)
        return Reply(call["response"], *tokens, finish="stop" if call["answer"] else "length")

    def _judge(self, messages: list[dict[str, str]]) -> str:
        question, answer = _JUDGED.findall(messages[-1]["content"])[0]
        errs = random.Random(question + answer).random() < self.judge_errors
        return f"Score: {round(10 * abs(errs - self.score(question, answer)))}"


def played(router: Router, env: Environment, weight: float, unit: float) -> Outcomes:
    """On the test tasks. `weight` is per `unit` of cost, since each router has a cost unit of its own."""
    replay, own = replay_for(router, env, read_recorded(env)), router.workflow.cost_unit / unit
    choose = router.choose if router.network else None  # training may have picked a fixed policy
    outcomes = play_policy(
        replay, router.workflow, choose, replay.tasks("test", covered=True), router.checked_weight(weight * own)
    )
    outcomes.cost[:] *= own
    return outcomes


def changed_calls(router: Router, env: Environment, weight: float) -> tuple[pl.DataFrame, dict[str, str]]:
    """The logs after the swap, in which the swapped agent keeps its own costs; and who was swapped for whom."""
    recorded, names = read_recorded(env), list(env.spec.agents)
    rows = played(router, env, weight, router.workflow.cost_unit).rows
    used = Counter(recorded.steps["agent"].gather(rows[rows >= 0]))
    means = recorded.steps.group_by("agent").agg(pl.col("score", "cost").mean()).sort("score")
    swapped = max(means.filter(pl.col("cost") <= pl.col("cost").median())["agent"], key=used.__getitem__)
    weak = next(agent for agent in means["agent"] if agent != swapped)
    steps = recorded.steps.filter(sample=0)
    replies = steps.filter(agent=weak).select("task", "text", "answer", "score", agent=pl.lit(swapped, pl.Int32))
    steps = steps.update(replies, on=["task", "agent"], include_nulls=True)
    # Some agents' answers were a program's output, which follows the reply.
    given = [names.index(name) for name in recorded.given_by if name != names[swapped]]
    given += [swapped] * (names[weak] in recorded.given_by)
    shown = pl.when(pl.col("agent").is_in(given)).then(pl.format("{}\nAnswer: {}", "text", "answer"))
    calls = steps.select(
        *recorded.tasks.select(pl.col("question", "split").gather(steps["task"])),
        *("answer", "score", "cost"),
        agent=pl.Series(names).gather(steps["agent"]),
        response=pl.coalesce(shown, "text"),
        completion_tokens="output_tokens",
    )
    return calls, {names[swapped]: names[weak]}


async def serve(
    router: Router, env: Environment, models: Models, questions: list[str], folder: Path, weight: float, explore: float
) -> None:
    caps: dict[str, Any] = {"max_spend": _CAP, "explore_spend": _CAP}
    async with connect(router, env, record=folder, explore=explore, callables=models.functions(), **caps) as service:

        async def ask(question: str) -> None:
            answered = await service.ask(question, cost_weight=weight, cut_offs=False)
            assert service.journal
            await service.journal.add_feedback(answered.id, models.score(question, answered.episode.answer))

        for start in range(0, len(questions), _BATCH):
            await asyncio.gather(*map(ask, questions[start : start + _BATCH]))


def run(given: argparse.Namespace, work: Path) -> dict[str, Any]:
    old, env = Router.load(given.router).changed(prices={}), load_environment(given.env)
    weight, grader = old.checked_weight(given.cost_weight), env.tasks_spec.grader
    calls, swapped = changed_calls(old, env, weight)
    import_calls(calls, work / "changed", grader)
    changed, models = load_environment(work / "changed"), Models(calls, given.judge_errors)
    asked = calls.filter(pl.col("split") != "test")["question"].unique(maintain_order=True).to_list()
    (filled := work / "filled").mkdir()
    (served := work / "served").mkdir()
    questions = random.Random(0).choices(asked, k=given.requests)
    asyncio.run(serve(old, models.write(served, grader), models, questions, work / "traffic", weight, given.explore))
    import_table(work / "traffic", filled, grader)
    filling = asyncio.run(record(models.write(filled, grader), 16, _CAP, given.limit, models.functions()))
    routers = {"old": old}
    for name, folder in (("retrained", filled), ("reference", changed.folder)):
        routers[name] = puppeteer.train(folder, work / f"run-{name}", **json.loads(given.settings)).router
    outcomes = {name: played(router, changed, weight, old.workflow.cost_unit) for name, router in routers.items()}
    stale, retrained, reference = (one.score - weight * one.cost for one in outcomes.values())
    draws = np.random.default_rng(0).integers(len(stale), size=(1000, len(stale)))
    shares = (retrained - stale)[draws].mean(1) / (reference - stale)[draws].mean(1)
    recovered = float((retrained - stale).mean() / (reference - stale).mean())
    logged = read_outcomes(filled / "outcomes.parquet", ["task_id", "routed"])
    return {
        "cost_weight": weight,
        "swapped": swapped,
        "tasks": {"explored": logged.filter(routed=False)["task_id"].n_unique(), "filled": filling.covered},
        "filling": {"calls": filling.calls_made, "cost": round(filling.spent, 2)},
        "utility": {name: round(one.utility(weight), 2) for name, one in outcomes.items()},
        "recovered": round(recovered, 3),
        "interval": np.percentile(shares, [2.5, 97.5]).round(3).tolist(),
        "met": bool(reference.mean() > stale.mean() and recovered >= TARGET),
    }


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("router")
    parser.add_argument("env")
    parser.add_argument("--cost-weight", type=float)
    parser.add_argument("--requests", type=int, default=3000)
    parser.add_argument("--explore", type=float, default=0.1)
    parser.add_argument("--limit", type=int, default=1000, help="tasks to fill, the explored ones included")
    parser.add_argument("--judge-errors", type=float, default=0.05, help="the share of answers that it scores wrongly")
    parser.add_argument("--settings", default="{}", help="of both trainings, as JSON")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the environments and the runs")
    given = parser.parse_args(arguments)
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(figures := run(given, given.keep or Path(scratch))))
    return 0 if figures["met"] else 1


if __name__ == "__main__":
    sys.exit(main())
