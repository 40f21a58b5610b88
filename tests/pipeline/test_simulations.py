"""vmao-sim and maven-sim: that they stay as they were fixed, that a router learns on them, and their Gymnasium form."""

import asyncio
import csv
import json
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from puppeteer import PuppeteerError, Router
from puppeteer.evaluation.baselines.tuned_rules import RulesTuner
from puppeteer.evaluation.summary import summary
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import pipeline_agents, rules_router
from puppeteer.recording.caller import Store, open_caller
from puppeteer.recording.runner import Runner, Scored, Start
from puppeteer.training.ppo import GroupPPO
from puppeteer.training.run import train
from puppeteer.training.settings import TrainSettings
from scripts.simulated_tasks import rows
from tests.pool.test_docs import blocks

BRIEF = {"pilot": 10, "rounds": 2, "groups": 4, "test_tasks": 10}


@pytest.fixture(scope="module", params=["vmao", "maven"])
def sim(request):
    env = load_environment(f"{request.param}-sim")
    return env, rules_router(env), [Start(task) for task in env.tasks()[:60]]


async def play(env, router, starts, caller=None):
    """For each episode: its score, its answer, and the cost of each call."""
    runner = Runner(env, pipeline_agents(router.workflow, env), caller, 8)
    scored = await runner.play(router.workflow, starts, router.policy and (lambda obs, _: router.choose(obs)))
    return [(one.score, one.episode.answer, sorted(step.cost for step in one.episode.steps)) for one in scored]


def played(*arguments):
    return asyncio.run(play(*arguments))


def trained(name, out, **settings):
    values = {"env": name, "out": out, "simulation": BRIEF, "eval": {"tuning_tasks": 0}}
    return train(TrainSettings.checked(values | settings, "test"))


def test_the_tasks_are_those_of_their_script(sim):
    env, rules, _ = sim
    with (env.folder / "tasks.csv").open(newline="") as file:
        assert list(csv.reader(file)) == list(rows(rules.workflow.kind))


def test_the_simulations_have_not_changed(sim):
    """Published figures rest on them. A change to a world, its prompts or the rules shows here."""
    env, rules, starts = sim
    fixed = {"vmao": (0.84781, 0.10314), "maven": (0.96667, 0.05304)}
    means = np.mean([(score, sum(costs)) for score, _, costs in played(env, rules, starts)], 0)
    assert means == pytest.approx(fixed[rules.workflow.kind], rel=1e-4)


def test_episodes_in_step_are_those_that_the_caller_gives(sim):
    env, rules, starts = sim

    async def through_the_caller():
        async with open_caller(env, store=Store()) as caller:
            return await play(env, rules, starts[:10], caller)

    assert asyncio.run(through_the_caller()) == played(env, rules, starts[:10])


def test_an_untrained_network_follows_the_rules(sim):
    env, rules, starts = sim
    network = GroupPPO(rules.layout).network.arrays()
    assert played(env, rules.changed(network=network), starts[:20]) == played(env, rules, starts[:20])


def test_it_is_a_gymnasium_environment_whose_rewards_add_up(sim):
    loaded, rules, starts = sim
    with gymnasium.make("Puppeteer-v0", env=loaded.name, pilot=5) as env:
        check_env(env.unwrapped, skip_render_check=True)
        info, total, done = env.reset(options={"task_id": "t0001", "cost_weight": 0.1})[1], 0, False
        while not done:
            observation, reward, done, truncated, info = env.step(info["rules_action"])
            total += reward
            assert (observation in env.observation_space, truncated) == (True, False)
        ((score, _, costs),) = played(loaded, rules, starts[1:2])
        assert total == pytest.approx(score - 0.1 * sum(costs) / env.unwrapped.source.collector.workflow.cost_unit)
        assert "Stopped after" in info["audit"]
        masked = np.argmin(env.reset(seed=0)[1]["action_mask"])
        *outcome, info = env.step(masked)[1:]
        assert (outcome, info["illegal"]) == ([0, True, False], True)


def test_the_gymnasium_environment_runs_where_a_loop_is_running():
    async def as_in_a_notebook():
        with gymnasium.make("Puppeteer-v0", env="maven-sim", pilot=1) as env:
            return env.step(env.reset(seed=0)[1]["rules_action"])

    assert asyncio.run(as_in_a_notebook())[1] < 0


def test_a_run_is_labelled_a_simulation_and_repeats_exactly(tmp_path):
    results = trained("maven-sim", tmp_path / "first")
    assert "maven-sim (a simulation, with no language model)" in summary(results)
    assert "a simulation" in (tmp_path / "first" / "report.html").read_text()
    trained("maven-sim", tmp_path / "second")
    assert Router.load(tmp_path / "first").fingerprint == Router.load(tmp_path / "second").fingerprint
    assert not load_environment("maven-sim").recording_path.exists()
    with pytest.raises(PuppeteerError, match="trained for a vmao workflow"):
        trained("vmao-sim", tmp_path / "third", warm_start=tmp_path / "first")


@pytest.mark.parametrize("setting", [{"folds": 3}, {"online": {"rounds": 3}}, {"algorithm": {"rounds": 3}}])
def test_a_setting_that_would_do_nothing_is_refused(tmp_path, setting):
    with pytest.raises(PuppeteerError, match=r"has no effect on this pipeline; .* simulation\.rounds"):
        trained("maven-sim", tmp_path, **setting)


def test_tuning_finds_the_best_rules_for_each_weight_within_the_hard_limits():
    workflow = rules_router(load_environment("maven-sim")).workflow.fixed(max_rounds=2).changed(cost_unit=1)

    def play(tried, *_):
        rounds, lenses = tried.settings["max_rounds"], tried.settings["lenses"]
        return [Scored(SimpleNamespace(cost=rounds, choices=[]), 0.1 * rounds - 0.01 * abs(lenses - 2))]

    found = RulesTuner(SimpleNamespace(workflow=workflow, validation=["a task"], play=play), "rules").settings(
        [0.01, 0.3]
    )
    assert found == [(("lenses", 2),), (("lenses", 2), ("max_rounds", 1))]


@pytest.mark.slow
def test_a_short_run_beats_the_rules(tmp_path):
    trained("maven-sim", tmp_path, simulation={"rounds": 40, "test_tasks": 300}, eval={"tuning_tasks": 30})
    results = json.loads((tmp_path / "eval.json").read_text())
    assert results["policies"]["rules"]["router_lead"]["low"] > 0
    assert results["recommended"]["cost_weight"] in [
        point["cost_weight"] for point in results["policies"]["rules"]["curve"]
    ]


def test_the_example_in_the_docs_runs():
    exec(blocks("pipelines.md", "python")[0], names := {})
    assert (names["episode"].answer, names["terminated"]) == ("B", False)


@pytest.mark.slow
def test_on_maven_sim_the_default_router_matches_the_rules_at_half_their_cost(tmp_path):
    settings = {"env": "maven-sim", "out": tmp_path, "eval": {"tuning_tasks": 0, "cost_weights": [0.05]}}
    policies = train(TrainSettings.checked(settings, "test"))["policies"]
    learned, rules = policies["learned"], policies["rules"]
    assert learned["quality"]["value"] > rules["quality"]["value"] - 1.5  # a point, and a margin for other CPUs
    assert learned["cost"]["value"] < rules["cost"]["value"] / 2
