"""Telling a router the prices that its agents have now, where they differ from those that it was trained at.

A router that remembers its prices is compared with env.yaml directly. For one that does not, the evidence is what the
environment's recorded calls would cost today, and failing that, what a call can cost at all.
"""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from puppeteer.models.spec import Price
from puppeteer.models.tokens import DEFAULT_MAX_TOKENS
from puppeteer.pool.agents import load_agents
from puppeteer.pool.environment import Environment
from puppeteer.pool.pipelines import at_prices_of
from puppeteer.recording.branches import Branch, walk
from puppeteer.recording.replay import Recorded, replay
from puppeteer.recording.store import Store
from puppeteer.router import Episode, Router, Step
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.messages import FIELDS, Asked, question_in

log = logging.getLogger(__name__)

SAMPLED_TASKS = 500
_SAME_PRICE = 1.25  # an estimate that is off by less than this factor is no sign of a new price
# The prompt's and the reply's tokens:
_SHORTEST_CALL, _USUAL_CALL = (4, 1), (600, 200)
_LONGEST_PROMPT = 200_000


@dataclass(frozen=True)
class Repriced:
    """A router, and the `price_factors` with which its episodes start."""

    router: Router
    factors: Mapping[str, float]
    lacks: Mapping[str, frozenset[str]] = field(default_factory=dict)  # what each agent cannot take today

    def start(self, question: Asked | None = None, **conditions: Any) -> Episode:
        """The router's `start`. An agent's factor among the `conditions` is used in place of the one found."""
        conditions["price_factors"] = {**self.factors, **(conditions.get("price_factors") or {})}
        asked = question_in({"question": question, **{name: conditions.pop(name, None) for name in FIELDS}})
        if unable := [name for name in self.router.agents if asked.needs & self.lacks.get(name, frozenset())]:
            given = conditions.get("unavailable") or ()
            conditions["unavailable"] = [*([given] if isinstance(given, str) else given), *unable]
        return self.router.start(asked, **conditions)


def follow_prices(router: Router, env: Environment, recorded: Recorded | None = None) -> Repriced:
    """The environment must have the router's agents. Give `recorded` if its recording has been read already."""
    lacks = {name: env.spec.lacks(name) for name in env.spec.agents}
    if router.workflow.kind != "pool":
        return Repriced(at_prices_of(env, router), {}, lacks)
    trained = dict(
        zip(router.agents, (router.workflow.estimates.mean_cost * router.workflow.cost_unit).tolist(), strict=True)
    )
    remembered = {} if env.spec.outcomes and recorded else router.prices  # replayed logs may hold their own costs
    costs = {name: _from_memory(env, name, remembered.get(name, {}), trained[name]) for name in router.agents}
    if None in costs.values():
        measured = _from_recording(router, trained, _recorded_calls(env, recorded))
        costs = {name: measured.get(name) if cost is None else cost for name, cost in costs.items()}
    now = {name: _from_price(env, name, trained[name]) if cost is None else cost for name, cost in costs.items()}
    changed = [name for name in router.agents if not np.isclose(now[name], trained[name], rtol=1e-4, atol=0)]
    for name in changed:
        log.info("A call to %s now costs about %.3g, not %.3g; the router is told so", name, now[name], trained[name])
    if any(not trained[name] for name in changed):  # no factor turns a free agent into a priced one
        mean_cost = router.workflow.estimates.mean_cost
        priced = np.array([now[name] / router.workflow.cost_unit for name in router.agents], mean_cost.dtype)
        router = router.with_workflow(
            estimates=replace(router.workflow.estimates, mean_cost=np.where(mean_cost, mean_cost, priced))
        )
    return Repriced(router, {name: now[name] / trained[name] for name in changed if trained[name]}, lacks)


def remembered_prices(env: Environment, recorded: Recorded) -> dict[str, dict[str, float]]:
    """What a pool's router keeps of each agent's price, with the tokens of its mean call where they are known."""
    means = recorded.steps.group_by("agent").agg(pl.col("cost", "output_tokens").mean().round_sig_figs(10))
    remembered = {}
    for agent, cost, output in means.sort("agent").rows():
        if price := _price(env, name := list(env.spec.agents)[agent]):
            remembered[name] = price.model_dump(exclude_none=True)
            if output is not None and (per_token := price.of_tokens(1, 0) - price.of_tokens(0, 0)):
                prompt = max((cost - price.of_tokens(0, output)) / per_token, 0)
                remembered[name] |= {"prompt_tokens": prompt, "completion_tokens": output}
    return remembered


def _price(env: Environment, agent: str) -> Price | None:
    model = env.spec.models.get(env.spec.agents[agent].model or "")
    return model.price if model else None


def _from_memory(env: Environment, agent: str, remembered: Mapping[str, float], trained: float) -> float | None:
    """An agent's mean cost today, from the price that the router remembers."""
    if not remembered or (price := _price(env, agent)) is None:
        return None
    tokens = remembered.get("prompt_tokens", _USUAL_CALL[0]), remembered.get("completion_tokens", _USUAL_CALL[1])
    then = Price(**{name: value for name, value in remembered.items() if name in Price.model_fields}).of_tokens(*tokens)
    if then:
        return float(trained * price.of_tokens(*tokens) / then)
    return None if trained else float(price.of_tokens(*tokens))


def _from_recording(
    router: Router, trained: Mapping[str, float], calls: Iterator[tuple[str, str, float]]
) -> dict[str, float]:
    """The mean cost today of each agent with recorded calls, from their cost against the router's estimates."""
    rows = [call for call in calls if call[1] in trained]
    if not rows:
        return {}
    asked, called, paid = map(np.array, zip(*rows, strict=True), (object, object, float))
    questions, question = np.unique(asked, return_inverse=True)
    estimated = router.workflow.estimates.of_questions(questions.tolist())[1] * router.workflow.cost_unit
    costs = {}
    for index, name in enumerate(router.agents):
        if (own := called == name).any():
            cost, expected = float(paid[own].mean()), float(estimated[question[own], index].mean())
            if expected / _SAME_PRICE <= cost <= expected * _SAME_PRICE:
                costs[name] = trained[name]
            else:
                costs[name] = trained[name] * cost / expected if expected else cost
    return costs


def _recorded_calls(env: Environment, recorded: Recorded | None) -> Iterator[tuple[str, str, float]]:
    """The question, the agent and today's cost of calls outside the test split. Nothing is graded."""
    if recorded:
        tasks, agents = recorded.tasks.select("question", "split").rows(), list(env.spec.agents)
        for task, agent, cost in recorded.steps.select("task", "agent", "cost").iter_rows():
            if tasks[task][1] != "test":
                yield tasks[task][0], agents[agent], cost
    elif env.spec.tasks and env.recording_path.exists():
        try:
            yield from _sampled_calls(env)
        except PuppeteerError as error:  # a deployment need not have the tasks
            log.warning("The recording cannot show whether prices have changed: %s", error)


def _sampled_calls(env: Environment) -> Iterator[tuple[str, str, float]]:
    agents, questions = load_agents(env), [task.question for task in env.tasks() if task.split != "test"]

    def take(question: str, branch: Branch, read: Sequence[Step]) -> Step | None:
        return replay(agents[branch.agent].perform(question, read, branch.sample), lambda _, call: store.get(call))

    with Store(env.recording_path) as store:
        for question in questions[:: 1 + len(questions) // SAMPLED_TASKS]:
            steps = walk([agent.spec for agent in agents], env.spec.workflow, partial(take, question))
            yield from ((question, step.agent, step.cost) for step in steps.values() if step)


def _from_price(env: Environment, agent: str, trained: float) -> float:
    """An agent's mean cost today, from its price alone: as in training, unless no call could cost that now."""
    spec = env.spec.agents[agent]
    if (price := _price(env, agent)) is None or spec.all_tools:  # a step with a tool is more than one call
        return trained
    longest = _LONGEST_PROMPT, spec.max_tokens or DEFAULT_MAX_TOKENS
    if price.of_tokens(*_SHORTEST_CALL) / _SAME_PRICE <= trained <= price.of_tokens(*longest) * _SAME_PRICE:
        return trained
    return float(price.of_tokens(_USUAL_CALL[0], min(_USUAL_CALL[1], longest[1])))
