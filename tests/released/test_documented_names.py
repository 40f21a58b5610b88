"""Every import path, name and argument that the docs of release 0.1.0 show still exists."""

import inspect
import pkgutil

import gymnasium
import pytest

import puppeteer

# Each name, with the arguments that the docs pass to it by keyword.
NAMES = {
    "puppeteer:Grade": "answer score",
    "puppeteer:grade": "",
    "puppeteer:PuppeteerError": "",
    "puppeteer:Router.load": "",
    "puppeteer.export.graph:build_graph": "checkpointer go_on_after",
    "puppeteer.export.graph:Routing": "nodes end",
    **{f"puppeteer.export.graph:Routing.{name}": "" for name in ("call", "observe", "fail", "route", "episode")},
    "puppeteer.export.live:run": "max_spend record callables",
    "puppeteer.export.live:arun": "max_spend record callables",
    "puppeteer.export.live:connect": "max_spend record callables",
    "puppeteer.models.types:Reply": "text prompt_tokens completion_tokens",
    "puppeteer.pool.agents:load_agents": "",
    "puppeteer.pool.environment:load_environment": "",
    "puppeteer.pool.pipelines:rules_router": "",
    "puppeteer.recording.caller:Budget": "",
    "puppeteer.recording.caller:Store": "",
    "puppeteer.recording.caller:open_caller": "max_spend store",
    **{f"puppeteer.recording.caller:{name}": "" for name in ("Outage", "Rejected", "Down", "OverBudget", "SpendLimit")},
    "puppeteer.recording.importing:import_calls": "grader prices",
    "puppeteer.recording.record:record": "callables",
    **{f"puppeteer.router:{name}": "" for name in ("Router", "Call", "Decision")},
    "puppeteer.router:Result": "text cost answer",
}
CONDITIONS = {"cost_weight": 0.05, "budget": 1000.0, "unavailable": []}


@pytest.mark.parametrize(("name", "keywords"), NAMES.items(), ids=list(NAMES))
def test_a_name_is_where_the_docs_showed_it(name, keywords):
    found = pkgutil.resolve_name(name)
    assert callable(found)
    if keywords:
        inspect.signature(found).bind_partial(**dict.fromkeys(keywords.split()))


def lacking(thing, names):
    return [name for name in names.split() if not hasattr(thing, name)]


def test_a_pools_router_has_its_documented_members(request):
    router = puppeteer.Router.load(request.config.rootpath / "checkpoints" / "demo")
    assert lacking(router, "agents start resume run arun save weight_for") == []
    episode = router.start("What is 17 times 6?", price_factors={"large-program": 0.5}, **CONDITIONS)
    assert lacking(episode.next_calls()[0], "agent messages") == []
    while agent := episode.next_agent():
        episode.observe(agent, reply="102", cost=0.0001, answer="102")
    assert lacking(episode, "answer explain fail state") == []
    assert lacking(episode.explain()[0], "probabilities masked") == []
    assert router.weight_for(quality=0.8) > 0


def test_a_pipelines_router_has_its_documented_members():
    from puppeteer.pool.environment import load_environment
    from puppeteer.pool.pipelines import rules_router

    episode = rules_router(load_environment("maven-sim")).start("Simulated task 0007", **CONDITIONS)
    call = episode.next_calls()[0]
    assert lacking(call, "agent role messages schema") == []
    episode.observe(call, '{"complexity": 1}')
    episode.observe(episode.next_agent(), '{"reasoning": "It is B.", "answer": "B", "confidence": 90}')
    assert episode.answer == "B"
    assert episode.audit


def test_the_gymnasium_environment_has_its_documented_members():
    env = gymnasium.make("Puppeteer-v0", env="vmao-sim", split="train", cost_weight=0.1, reward={"alpha": 1})
    _, info = env.reset(seed=0, options=CONDITIONS)
    assert len(env.layout.actions) == len(info["action_mask"]) == len(env.action_masks())
    assert len(env.step(info["rules_action"])) == 5
