"""A router's quality and spend at each cost weight on the validation tasks, which turn a target into a weight."""

from puppeteer.evaluation.settings import curve_weights
from puppeteer.rollout.play import play_policy, with_curve
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router


def measured(router: Router, replay: Replay) -> Router:
    """A pool's router with its curves: as a caller gets it who ignores cut-offs, and as one who honours them."""
    if not len(tasks := replay.tasks("validation", covered=True)):
        return router
    for name, cut_offs in (("curve", False), ("curve_with_cut_offs", True))[: 1 + bool(replay.pool.cut_offs)]:
        means = {
            weight: play_policy(replay, router.workflow, router.policy, tasks, weight, cut_offs=cut_offs).means()
            for weight in curve_weights(*router.weight_range)
        }
        router = with_curve(router, means, name)
    return router.changed(curve_tasks=len(tasks))
