"""What holds for any policy on either pipeline, and a pool's router as an executor."""

import json
from dataclasses import dataclass

import numpy as np
import pytest

from puppeteer import PuppeteerError, Router
from puppeteer.pool.pipelines import at_prices_of, pipeline_agents, rules_router
from tests import pools
from tests.pipelines import MAVEN, QUESTION, VMAO, Run, environment, node, plan, rules, ruling, variant, verdict

NEVER_CONTENT = {"verify": verdict(0, advice="retry", missing=["more"]), "judge": ruling("REPLAN")}


@dataclass(frozen=True, eq=False)
class Spendthrift(Router):
    """Takes any legal action, and seldom one that ends the episode."""

    rng: np.random.Generator = None

    @property
    def policy(self):
        return self.choose

    def choose(self, seen):
        ends = np.isin(self.layout.actions, ["synthesise", "accept", "fast", "skip"])
        return np.where(seen.mask, self.rng.random(seen.mask.shape) - 0.8 * ends, -9).argmax(1)


def wild(router, seed, **settings):
    names = iter(range(1000))
    policy = Spendthrift(router.workflow.fixed(**settings.pop("limits", {})), rng=np.random.default_rng(seed))
    return Run(policy, extend=lambda _: plan(node(f"n{next(names)}")), **NEVER_CONTENT, **settings)


@pytest.fixture(scope="module", params=["vmao", "maven"])
def fixed(request, tmp_path_factory):
    return rules(tmp_path_factory.mktemp("rules"), request.param)


def test_no_policy_passes_the_limits_on_rounds_nodes_or_proposers(fixed):
    flows = [wild(fixed, seed, limits={"max_nodes": 3}).episode.pipeline for seed in range(20)]
    if fixed.workflow.kind == "vmao":
        assert (max(flow.iterations for flow in flows), max(len(flow.plan) for flow in flows)) == (3, 3)
    else:
        assert (max(flow.rounds for flow in flows), max(len(flow.board.by("intuition")) for flow in flows)) == (3, 3)


def test_no_policy_passes_the_token_limit(fixed):
    def most(limit):
        return max(wild(fixed, seed, tokens=300, limits={"max_tokens": limit}).episode.tokens for seed in range(20))

    assert most(2000) <= 2000 < most(4000) <= 4000 < most(10**6)


@pytest.mark.parametrize("budget", [1, 5, 20])
def test_no_policy_passes_a_budget_or_calls_an_unavailable_agent_and_each_still_answers(fixed, budget):
    for seed in range(20):
        run = wild(fixed, seed, conditions={"budget": budget, "unavailable": ["fair"]})
        assert run.episode.cost <= budget
        assert "fair" not in {call.agent for call in run.calls}
        assert run.answer is not None


def test_with_no_budget_at_all_there_is_no_call(fixed):
    run = Run(fixed, conditions={"budget": 0})
    assert (run.calls, run.answer) == ([], None)


def test_a_decision_says_why_an_action_was_masked(fixed):
    decisions = Run(fixed, conditions={"unavailable": ["weak"]}).episode.explain()
    picked = next(decision for decision in decisions if decision.action.startswith("call "))
    assert (picked.masked["call weak"], picked.probabilities[picked.action]) == ("unavailable", 1)


def test_a_saved_router_resumes_an_episode_whatever_the_order_of_the_replies(fixed, tmp_path):
    fixed.save(tmp_path)
    loaded, script = Router.load(tmp_path), {"vmao": VMAO, "maven": MAVEN}[fixed.workflow.kind]
    episode = fixed.start(QUESTION)
    while calls := episode.next_calls():
        episode.observe(calls[-1], json.dumps(script[calls[-1].role]))
        episode = loaded.resume(json.dumps(episode.state()))
    assert (episode.answer, episode.audit) == ("4", Run(fixed).audit)


def test_an_environment_must_match_the_router_but_may_have_new_prices(fixed, tmp_path):
    kind = fixed.workflow.kind
    dearer = {name: {"kind": "callable", "name": name, "price": {"call": 100}} for name in fixed.agents}
    assert Run(variant(at_prices_of(environment(tmp_path, kind, models=dearer), fixed), "single")).episode.cost == 100
    with pytest.raises(PuppeteerError, match="set max_tokens to 100 or less"):
        pipeline_agents(fixed.workflow, environment(tmp_path, kind, extra={"agents": {"weak": {"model": "weak"}}}))
    with pytest.raises(PuppeteerError, match=f"the router is for {kind}"):
        pipeline_agents(fixed.workflow, environment(tmp_path, {"vmao": "maven", "maven": "vmao"}[kind]))


def test_bad_conditions_are_named(fixed):
    with pytest.raises(PuppeteerError, match='knows no agent "huge"'):
        fixed.start(QUESTION, unavailable=["huge"])
    with pytest.raises(PuppeteerError, match="the budget must be a number"):
        fixed.start(QUESTION, budget=-1)


@pytest.mark.parametrize(("kind", "role"), [("vmao", "gathering"), ("maven", "fast")])
def test_a_pool_router_executes_and_is_saved_with_the_pipeline(tmp_path, router, kind, role):
    pools.with_pool(router, extractor="number", given_by=()).save(tmp_path / "env" / "pool")
    agents = {name: {"model": "a-model", "role": "solver"} for name in router.agents}
    settings = {"routers": {"pool": {"path": "pool"}}, "roles": {role: "pool"}, "extra": {"agents": agents}}
    models = {f"{name}-model": {"kind": "callable", "name": name, "price": {"call": 1}} for name in ("a", "b")}
    env = environment(tmp_path / "env", kind, models=models, **settings)
    rules_router(env).save(tmp_path / "saved")
    loaded = Router.load(tmp_path / "saved")
    assert set(router.agents) < set(loaded.agents) <= set(pipeline_agents(loaded.workflow, env))

    assert loaded.trained_on.tolist() == router.trained_on.tolist() != []  # so an evaluation leaves those tasks out

    run = Run(loaded, pool="Answer: 17", assess={"complexity": 1})
    alone = loaded.workflow.pools["pool"].start("Part a?" if kind == "vmao" else QUESTION)
    while agent := alone.next_agent():
        alone.observe(agent, "Answer: 17")
    assert run.agents("") == [step.agent for step in alone.steps] != []
    assert role not in run.roles
    if kind == "vmao":
        assert run.prompts("analysis")[0].startswith("Part a?\n17")
        assert run.agents("verify")[0] == "b-model"
    else:
        assert run.answer == "17"
