import pytest

from puppeteer.evaluation.baselines.tuned_rules import RulesTuner, described, with_changes
from puppeteer.pool.environment import load_environment
from puppeteer.pool.pipelines import rules_router
from puppeteer.rollout.event_loop import EventLoop
from puppeteer.rollout.pilot import Splits, open_collector, run_pilot

WEIGHTS = [0.01, 0.1, 0.3]


@pytest.fixture(scope="module")
def tuned():
    """The collector, the tuner, and for each weight the tuned settings and the tuned actions."""
    env = load_environment("maven-sim")
    with EventLoop() as loop:
        collector = open_collector(loop, env, rules_router(env).workflow, Splits.of(env, 20))
        run_pilot(collector, collector.tasks[:10], reads_text=False)
        tuner = RulesTuner(collector, "rules")
        yield collector, tuner, tuner.settings(WEIGHTS), tuner.actions(WEIGHTS)


def played_afresh(collector, changes):
    return collector.play(with_changes(collector.workflow, "rules", changes), None, collector.validation)


def test_tuned_actions_do_better_than_tuned_settings_on_their_own_tasks(tuned):
    _, tuner, settings, actions = tuned
    for weight, *found in zip(WEIGHTS, [()] * 3, settings, actions, strict=True):
        rules, by_settings, by_actions = (score - weight * cost for score, cost in map(tuner.means, found))
        assert rules <= by_settings < by_actions


def test_playing_only_the_episodes_that_a_move_alters_gives_the_true_means(tuned):
    collector, tuner, _, actions = tuned
    for changes in actions:
        played = played_afresh(collector, changes)
        score, cost = sum(one.score for one in played), sum(one.episode.cost for one in played)
        assert tuner.means(changes) == pytest.approx((score / 20, cost / 20 / collector.workflow.cost_unit))


def test_a_tuned_action_is_taken_wherever_it_is_legal(tuned):
    collector, changes = tuned[0], (("at fast", "call small"),)
    choices = [choice for one in played_afresh(collector, changes) for choice in one.episode.choices]
    assert {action for choice, action, _ in choices if choice.kind == "fast"} == {"call small"}
    assert "call large" in {action for choice, action, _ in choices if choice.kind != "fast"}
    assert described(changes) == "at fast: call small"
