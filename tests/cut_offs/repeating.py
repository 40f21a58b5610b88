import numpy as np

from puppeteer.export.cases import evaluated
from puppeteer.export.repeat_cases import outcome
from puppeteer.rollout.play import play_policy


def differing(replay, router, weight, cut_offs=False):
    """On how many test tasks a router, told the recorded replies one by one, does not do what the replay did."""
    tasks = replay.tasks("test")
    outcomes = play_policy(replay, router.workflow, router.policy, tasks, weight, cut_offs=cut_offs)
    cases = evaluated(replay, tasks, weight, outcomes, cut_offs=cut_offs)
    return np.sum([outcome(router, case) == "different" for case in cases])
