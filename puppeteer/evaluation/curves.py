"""What a router does at each cost weight on the validation tasks.

Its quality and spend turn a target into a weight, and a server compares its traffic with the rest.
"""

from collections import defaultdict

import numpy as np
import polars as pl

from puppeteer.evaluation.settings import curve_weights
from puppeteer.rollout.play import Outcomes, play, with_curve
from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.router import Router
from puppeteer.router.expectations import Signal, agent_signals, belief_in, spread_of

_FEWEST, _MOST_TASKS = 50, 1000  # episodes from which to say what is usual for an agent


def measured(router: Router, replay: Replay) -> Router:
    """A pool's router with its curves: as a caller gets it who ignores cut-offs, and as one who honours them."""
    if not len(tasks := replay.tasks("validation", covered=True)):
        return router
    of_agents = _AgentSignals(replay)
    for suffix, cut_offs in (("", False), ("_with_cut_offs", True))[: 1 + bool(replay.pool.cut_offs)]:
        means, expected = {}, []
        for weight in curve_weights(*router.weight_range):
            outcomes, beliefs = _played(router, replay, replay.start(tasks, weight, cut_offs=cut_offs))
            means[weight] = outcomes.means()
            signals = of_agents(outcomes) | {
                ("cost", ""): outcomes.cost * router.workflow.cost_unit,
                ("calls", ""): (outcomes.rows >= 0).sum((1, 2)),
                ("belief", ""): beliefs,
            }
            expected += [(weight, *signal, *spread_of(values)) for signal, values in sorted(signals.items())]
        router = with_curve(router, means, f"curve{suffix}").changed(**{f"expected{suffix}": tuple(expected)})
    return router.changed(curve_tasks=len(tasks))


def _played(router: Router, replay: Replay, start: ReplayState) -> tuple[Outcomes, np.ndarray]:
    """The outcomes, and the belief at each stop, in no order."""
    workflow, beliefs = router.workflow, []

    def policy(episodes: ReplayState, mask: np.ndarray) -> np.ndarray:
        action: np.ndarray = workflow.act(router.policy, episodes, mask)
        if len(stops := np.flatnonzero(action >= len(replay.pool.options))):
            beliefs.append(belief_in(router.layout, workflow.observe(episodes.take(stops))))
        return action

    return play(replay, policy, start, workflow.pool.paths), np.concatenate(beliefs)


class _AgentSignals:
    """The values of each agent's signals in a set of outcomes. Episodes that made the same calls are read once."""

    def __init__(self, replay: Replay) -> None:
        self._steps, self._agents = replay.recorded.steps, replay.pool.agents
        self._tokens = self._steps["output_tokens"].fill_null(0).to_numpy()
        self._known: dict[tuple[int, ...], dict[Signal, float]] = {}

    def __call__(self, outcomes: Outcomes) -> dict[Signal, np.ndarray]:
        rows = outcomes.rows[:_MOST_TASKS]
        if outcomes.caps is not None:
            caps = outcomes.caps[:_MOST_TASKS]
            rows = np.where((caps > 0) & (self._tokens[rows] > caps), -1, rows)
        episodes = list(map(tuple, rows.reshape(len(rows), -1).tolist()))
        if new := set(episodes) - self._known.keys():
            used = sorted({row for made in new for row in made if row >= 0})
            read = self._steps[used].select("agent", pl.col("text").str.len_chars().fill_null(0), "answer").rows()
            replies = {row: (self._agents[agent], *rest) for row, (agent, *rest) in zip(used, read, strict=True)}
            self._known |= {made: agent_signals([replies[row] for row in made if row >= 0]) for made in new}
        found = defaultdict(list)
        for made in episodes:
            for signal, value in self._known[made].items():
                found[signal].append(value)
        # Logs may hold answers without their replies, and so no length.
        kept = (one for one in found.items() if len(one[1]) >= _FEWEST and (one[0][0] != "length" or any(one[1])))
        return {signal: np.array(values) for signal, values in kept}
