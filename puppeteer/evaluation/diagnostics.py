"""Two signs that a router does less than route: it keeps to one agent, or no reply changes what it does."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from puppeteer.rollout.play import Outcomes, Policy, play
from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.router.policy.network import joined
from puppeteer.router.workflows.pipeline.episode import PipelineEpisode
from puppeteer.router.workflows.pipeline.workflow import PipelineWorkflow
from puppeteer.router.workflows.pool.state import agree
from puppeteer.router.workflows.protocol import Choose

COLLAPSED = 0.98  # the share of episodes, at every weight, that call no agent but one
DEAF = 0.01  # the share of episodes, at every weight, that other replies change
PROBES = 2000  # episodes that are played again, for each weight


def partners(count: int) -> np.ndarray:
    """For each of `count` things another, drawn at random. Only a thing on its own is its own partner."""
    order = np.random.default_rng(0).permutation(count)
    return np.roll(order, 1)[np.argsort(order)]


def swayed(replay: Replay, policy: Policy, start: ReplayState, played: Outcomes) -> np.ndarray:
    """[probes]: whether the policy acts otherwise when it has the same question, but another task's replies."""
    probes = np.random.default_rng(0).permutation(len(start))[:PROBES]
    start = start.take(probes)
    start.task = start.task[partners(len(probes))]  # only the replay reads this; the estimates stay the question's
    swapped = play(replay, policy, start, replay.pool.paths)
    agent = replay.recorded.steps["agent"].to_numpy()

    def conduct(rows: np.ndarray, returned: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The agents called, and which of those calls gave the answer returned."""
        rows = rows.reshape(len(rows), -1)
        gave = agree(replay.pool, replay.signature[rows], replay.signature[returned][:, None])
        return np.where(rows >= 0, agent[rows], -1), gave

    calls, gave = conduct(played.rows[probes], played.returned[probes])
    other_calls, other_gave = conduct(swapped.rows, swapped.returned)
    # A rule such as "return the last answer" has a call in common. Having no answer to return is not a choice.
    trusts_another = gave.any(1) & other_gave.any(1) & ~(gave & other_gave).any(1)
    return (calls != other_calls).any(1) | trusts_another


def swayed_decisions(workflow: PipelineWorkflow, choose: Choose, episodes: Sequence[PipelineEpisode]) -> np.ndarray:
    """[episodes]: whether a decision changes when what it knows of the replies is that of another task's episode.

    Playing on from there would cost calls. Decisions are exchanged only with their like: of the same kind, as far
    into an episode, and with the same legal actions.
    """
    facts = [workflow.layout.context.index(name) for name in (*workflow.pipeline.FACTS, "invalid replies")]
    rule = workflow.layout.row.index("leader")  # the rules' action, which follows from the replies too
    alike = defaultdict(list)
    for index, episode in enumerate(episodes):
        for place, ((choice, *_), obs) in enumerate(zip(episode.choices, episode.observations, strict=True)):
            alike[place, choice.kind, obs.mask.tobytes()].append((index, obs))
    changed = np.zeros(len(episodes), bool)
    for decisions in alike.values():
        whose, observations = zip(*decisions, strict=True)
        obs, other = joined(observations), partners(len(observations))
        chosen = choose(obs)
        obs.context[:, facts], obs.rows[:, rule] = obs.context[other][:, facts], obs.rows[other, rule]
        changed[list(whose)] |= choose(obs) != chosen
    return changed


def habits_at(calls: np.ndarray, changed: np.ndarray | None, agents: Sequence[str]) -> dict[str, Any]:
    """At one weight. `calls` is [episodes, paths, steps], with -1 past a path's end; `changed` is from `swayed`."""
    made = calls.reshape(len(calls), -1)
    favourite = int(np.bincount(made[made >= 0], minlength=1).argmax())
    return {
        "most_called": agents[favourite] if (made >= 0).any() else None,
        "calls_no_other": float(((made == favourite) | (made < 0)).all(1).mean()),
        "changed_by_replies": None if changed is None else float(changed.mean()),
    }


def warnings_of(habits: Sequence[Mapping[str, Any]], agents: int) -> list[dict[str, str]]:
    """`habits` has an entry for each weight. One agent is often right for a high weight, so all must show the sign."""
    found = {}
    favourites = [*dict.fromkeys(one["most_called"] for one in habits if one["most_called"] is not None)]
    least = min(one["calls_no_other"] for one in habits)
    changed = [one["changed_by_replies"] for one in habits]
    if not favourites:
        found["collapsed"] = (
            "The router has collapsed: it calls no agent at any cost weight. Check the prices, or try lower weights."
        )
    elif agents > 1 and least >= COLLAPSED:
        which = favourites[0] if len(favourites) == 1 else f"one for each cost weight ({', '.join(favourites)})"
        found["collapsed"] = (
            f"The router has collapsed onto one agent, {which}: it calls another in {_at_most(1 - least)} of its "
            "episodes."
        )
    if favourites and None not in changed and max(changed) < DEAF:
        found["ignores replies"] = (
            f"The router ignores replies: those of another task change its choices in {_at_most(max(changed))} of its "
            "episodes. It will not notice a doubtful answer."
        )
    return [{"kind": kind, "text": text} for kind, text in found.items()]


def _at_most(share: float) -> str:
    return f"at most {share:.2%}" if share else "none"
