"""From an environment's recording to a replay: with estimates fitted on its training tasks, or with a router's own."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from hashlib import blake2b

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from puppeteer.estimators.encoders.cache import vectors_in_use
from puppeteer.estimators.estimates import fit_estimates, readings_of
from puppeteer.estimators.heads import read_with
from puppeteer.estimators.linear import regress
from puppeteer.pool.environment import Environment
from puppeteer.recording.replay import Recorded
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy import belief
from puppeteer.router.workflows.pool.state import Pool, legal

log = logging.getLogger(__name__)

_BELIEF_EPISODES = 20_000


def pool_of(env: Environment, recorded: Recorded) -> Pool:
    workflow = env.spec.workflow
    return Pool(
        tuple(env.spec.agents),
        tuple(agent.reads for agent in env.spec.agents.values()),
        recorded.calls,
        workflow.max_steps,
        workflow.last_k,
        workflow.depth,
        extractor=recorded.extractor,
        given_by=recorded.given_by,
    )


def agent_means(pool: Pool, recorded: Recorded, tasks: np.ndarray) -> pl.DataFrame:
    """The mean score and cost on some tasks of each agent that has calls on them: the most accurate first."""
    steps = recorded.steps.select("task", "agent", "score", "cost").filter(pl.col("task").is_in(tasks))
    # Rounding keeps the result free of the order in which threads add up.
    means = steps.group_by("agent").agg(pl.col("score", "cost").mean().round_sig_figs(10))
    means = means.with_columns(reader=pl.Series(pool.readers).gather(means["agent"]))
    return means.sort("reader", "score", "cost", "agent", descending=[False, True, False, False])


def hash_questions(questions: Iterable[str]) -> np.ndarray:
    digests = (blake2b(question.strip().encode(errors="replace"), digest_size=8).digest() for question in questions)
    return np.frombuffer(b"".join(digests), "<u8")


def question_hashes(recorded: Recorded, tasks: np.ndarray) -> np.ndarray:
    return hash_questions(recorded.tasks["question"].gather(tasks))


def replay_for(router: Router, env: Environment, recorded: Recorded, played: Sequence[str] = ("test",)) -> Replay:
    """A recording as a frozen router sees it. Its agents may come in another order, but must be the router's.

    Reading replies is slow, so the router can play only the `played` splits. Cascades, which read none, can play any.
    """
    pool, estimates, found = router.workflow.pool, router.workflow.estimates, pool_of(env, recorded)
    if set(found.agents) != set(pool.agents):
        raise PuppeteerError(
            f"the router was trained for the agents {', '.join(pool.agents)}, but {env.name} has "
            f"{', '.join(found.agents)}; use the router's environment, or train on this one"
        )
    order = [found.index(agent) for agent in pool.agents]
    problems = [
        f"{agent} reads {found.reads[there]} and has calls={found.calls[there]}, not {reads} and {calls}"
        for agent, reads, calls, there in zip(pool.agents, pool.reads, pool.calls, order, strict=True)
        if found.reads[there] != reads or found.calls[there] < calls
    ]
    shared = ["extractor", *(["last_k", "depth"] if pool.has_readers else [])]
    problems += [
        f"its {setting} is {getattr(found, setting)}, not {getattr(pool, setting)}"
        for setting in shared
        if getattr(found, setting) != getattr(pool, setting)
    ]
    if problems:
        raise PuppeteerError(f"{env.name} does not match the router: {'; '.join(problems)}")
    renumbered = pl.col("agent").replace_strict(order, range(len(order)), return_dtype=pl.Int32)
    recorded = replace(recorded, steps=recorded.steps.with_columns(renumbered), calls=pool.calls)
    replay = Replay(pool, estimates, recorded, readings_of(estimates, recorded, played))
    if (heads := estimates.heads) and router.encoder:
        cached = replace(heads, encoder=partial(vectors_in_use, router.encoder))
        read_with(cached, recorded, replay.readings, replay.tasks(*played), replay.readings)
    return replay


def fit_replay(pool: Pool, recorded: Recorded, cost_unit: float | None = None) -> Replay:
    """Fit the cost unit, the estimates and the belief. No score or cost outside the training tasks is looked at."""
    train = (recorded.tasks["split"] == "train").to_numpy()
    if not train.any():
        raise PuppeteerError("there are no training tasks; add tasks, or give some the split train")
    means = agent_means(pool, recorded, np.flatnonzero(train))
    if missing := [name for index, name in enumerate(pool.agents) if index not in means["agent"]]:
        raise PuppeteerError(
            f"no training task has a recorded call by {', '.join(missing)}; record more tasks, or drop the agent"
        )
    if not recorded.steps["answer"].is_not_null().to_numpy()[train[recorded.steps["task"].to_numpy()]].any():
        raise PuppeteerError("no reply to a training task has an answer; check that the grader fits the replies")
    if not means["score"].to_numpy().any():
        log.warning(
            "Every reply to a training task scores 0, so the router will learn to call no one. "
            "Check the gold answers and the grader, or use stronger agents."
        )
    # If the most accurate agent is free, the dearest one sets the scale.
    pool = replace(pool, cost_unit=cost_unit or means["cost"][0] or float(means["cost"].to_numpy().max()) or 1.0)
    with threadpool_limits(1):  # sums then come out the same on any number of cores
        estimates, readings = fit_estimates(recorded, train, pool.cost_unit)
    return with_belief(Replay(pool, estimates, recorded, readings))


def with_belief(replay: Replay) -> Replay:
    """The same replay, once the belief has been fitted to its readings."""
    with threadpool_limits(1):
        replay.estimates = replace(replay.estimates, belief=_fit_belief(replay))
    return replay


def _fit_belief(replay: Replay) -> np.ndarray:
    """Call agents at random on the training tasks, and regress each answer's score on its tally."""
    pool, rng, tasks = replay.pool, np.random.default_rng(0), replay.tasks("train")
    episodes = replay.start(np.resize(rng.permutation(tasks), min(_BELIEF_EPISODES, 20 * len(tasks))), 1.0)
    visits = len(episodes) / len(tasks)
    features, scores = [], []
    for _ in range(pool.steps):
        offered = replay.next_rows(episodes)
        mask = replay.recorded_only(legal(pool, episodes), offered)[:, : len(pool.agents)]
        # Routers mostly stop early, so short episodes count for more.
        going = np.flatnonzero(mask.any(1) & ((rng.random(len(mask)) < 0.6) | (episodes.step < 2)))
        agent = (rng.random(mask.shape) + mask).argmax(1)[going]
        episodes = episodes.take(going)
        replay.call(episodes, agent, offered[going, agent])
        answers = legal(pool, episodes)[:, len(pool.agents) : -1]
        tally = belief.answer_features(pool, episodes.vote, episodes.step, belief.agreement(pool, episodes))
        features.append(tally[:, answers].T)
        scores.append(replay.score[episodes.row[answers]])
    penalty = np.full(belief.FEATURES, 3 * max(visits, 1))
    return regress(np.concatenate(features), np.concatenate(scores), penalty).astype(np.float32)
