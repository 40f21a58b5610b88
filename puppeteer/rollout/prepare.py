"""From an environment's recording to a replay: with estimates fitted on its training tasks, or with a router's own."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from hashlib import blake2b

import numpy as np
import polars as pl
from threadpoolctl import threadpool_limits

from puppeteer.estimators.agreement import prefers_key_words
from puppeteer.estimators.cut_offs import choose_cut_offs, fit_cut_offs
from puppeteer.estimators.encoders.cache import vectors_in_use
from puppeteer.estimators.estimates import fit_estimates, readings_of
from puppeteer.estimators.heads import read_with
from puppeteer.estimators.linear import regress
from puppeteer.estimators.verdicts import fit_verdicts
from puppeteer.pool.environment import Environment
from puppeteer.pool.spec import AgentSpec, Price
from puppeteer.recording.replay import Recorded, read_recorded
from puppeteer.rollout.replay import Replay
from puppeteer.router import Router
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy import belief
from puppeteer.router.prompt_costs import PromptPrice
from puppeteer.router.workflows.pool.masks import legal
from puppeteer.router.workflows.pool.pool import CONVERSATIONS, Inputs, Pool
from puppeteer.tasks.task import SPLITS

log = logging.getLogger(__name__)

_BELIEF_EPISODES = 20_000
_MOST_REPLIES = 32
_LEAST_SECONDS = 0.02  # shorter calls are of functions in the process, and their times are noise


def pool_of(env: Environment, recorded: Recorded) -> Pool:
    workflow, lacks = env.spec.workflow, tuple(tuple(sorted(env.spec.lacks(name))) for name in env.spec.agents)
    return Pool(
        tuple(env.spec.agents),
        tuple(agent.reads for agent in env.spec.agents.values()),
        recorded.calls,
        workflow.max_steps if "max_steps" in workflow.model_fields_set else _step_limit(recorded, workflow.max_steps),
        workflow.last_k,
        workflow.depth,
        extractor=recorded.extractor,
        given_by=recorded.given_by,
        checkers=recorded.checkers,
        lacks=lacks if any(lacks) else (),
        prompt_prices=tuple(_prompt_price(env, agent) for agent in env.spec.agents.values()),
        logged=tuple(_as_logged(recorded, [agent.reads == "logged" for agent in env.spec.agents.values()])),
    )


def _prompt_price(env: Environment, agent: AgentSpec) -> PromptPrice | None:
    if (price := env.spec.models[agent.model].price if agent.model else Price()) is None:
        return None
    return price.of_tokens(1, 0) - price.call, price.of_tokens(1, 0, 1) - price.call


def _as_trained(pool: Pool, recorded: Recorded, tasks: np.ndarray) -> Pool:
    """The pool, with the kinds of question that these tasks have, and the agents' latencies on them."""
    steps = recorded.steps.filter(pl.col("task").is_in(tasks)).group_by("agent")
    means = dict(steps.agg(pl.col("seconds").mean().round_sig_figs(2).fill_null(0)).rows())
    seconds = tuple(means.get(agent, 0.0) for agent in range(len(pool.agents)))
    conversations = [CONVERSATIONS] * (not recorded.requests.keys().isdisjoint(tasks.tolist()))
    seen = (*sorted(recorded.needs(tasks)), *conversations)
    return replace(pool, seen=seen, seconds=seconds if max(seconds) >= _LEAST_SECONDS else ())


def _step_limit(recorded: Recorded, least: int) -> int:
    """Room for every sample of one agent beside a call of two others, and for three verdicts on each reply."""
    calls = [count for agent, count in enumerate(recorded.calls) if agent not in recorded.checkers]
    replies = min(max(least, max(calls) + 2), sum(calls), _MOST_REPLIES)
    return max(least, replies * (1 + min(len(recorded.checkers), 3)))


def _as_logged(recorded: Recorded, logged: Sequence[bool]) -> Iterator[tuple[int, Inputs, int]]:
    """What each imported reader usually read, with the inputs that read others first."""
    steps = recorded.steps.select("agent", "read").with_row_index("row")
    inputs = steps.explode("read").drop_nulls()
    inputs = inputs.with_columns(
        source=steps["agent"].gather(inputs["read"]), deep=steps["read"].list.len().gather(inputs["read"])
    )
    for agent in np.flatnonzero(logged).tolist():
        own = inputs.filter(agent=agent)
        calls = own.group_by("row").agg(pl.col("source", "read").sort())
        sources = own.group_by("source").agg(pl.col("deep").mean()).sort("deep", "source", descending=True)["source"]
        if calls["source"].n_unique() == 1:
            found = tuple(((source,), calls["source"][0].to_list().count(source)) for source in sources)
        else:
            found = ((tuple(sorted(sources)), calls["source"].list.len().mode().min()),)
        yield agent, found, calls.group_by("read").len()["len"].mode().min()  # type: ignore[misc]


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
    """A recording as a frozen router sees it. Agents that the router does not know are left out.

    Reading replies is slow, so the router can play only the `played` splits. Cascades, which read none, can play any.
    """
    pool, estimates = router.workflow.pool, router.workflow.estimates
    if set(pool.agents) < set(env.spec.agents):  # read again, as tasks that only the newer agents lack are complete
        env = env.with_agents(pool.agents)
        recorded = read_recorded(env)
    found = pool_of(env, recorded)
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
    shared = ["extractor", *(["last_k", "depth"] if pool.revisers else [])]
    problems += [
        f"its {setting} is {getattr(found, setting)}, not {getattr(pool, setting)}"
        for setting in shared
        if getattr(found, setting) != getattr(pool, setting)
    ]
    if problems:
        raise PuppeteerError(f"{env.name} does not match the router: {'; '.join(problems)}")
    renumbered = pl.col("agent").replace_strict(order, range(len(order)), return_dtype=pl.Int32)
    recorded = replace(
        recorded, steps=recorded.steps.with_columns(renumbered), calls=pool.calls, checkers=pool.checkers
    )
    replay = Replay(pool, estimates, recorded, readings_of(estimates, recorded, played))
    if (heads := estimates.heads) and router.encoder:
        cached = replace(heads, encoder=partial(vectors_in_use, router.encoder))
        read_with(cached, recorded, replay.readings, replay.tasks(*played), replay.readings)
    return replay


def replay_for_baselines(router: Router, env: Environment, recorded: Recorded) -> Replay:
    """A router's pool with estimates fitted afresh, so that baselines are tuned on held-out readings."""
    unread = replay_for(
        router.with_workflow(estimates=replace(router.workflow.estimates, heads=None)), env, recorded, ()
    )
    try:
        return fit_replay(unread.pool, unread.recorded, unread.pool.cost_unit)
    except PuppeteerError:  # there is nothing to fit on, so the baselines borrow the router's estimates
        return replay_for(router, env, recorded, SPLITS)


def fit_replay(pool: Pool, recorded: Recorded, cost_unit: float | None = None, cut_offs: bool = True) -> Replay:
    """Fit the cost unit, the cut-offs, the estimates and the belief, on the training tasks alone."""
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
    pool = _as_trained(pool, recorded, np.flatnonzero(train))
    with threadpool_limits(1):  # sums then come out the same on any number of cores
        estimates, readings = fit_estimates(recorded, train, pool.cost_unit)
        pool = replace(pool, cut_offs=choose_cut_offs(pool, recorded, train) if cut_offs else ())
        pool = replace(pool, key_words=not pool.checks_fit and prefers_key_words(pool, recorded, train))
        if pool.cut_offs:
            estimates = fit_cut_offs(pool, estimates, recorded, readings, train)
        if pool.checkers:
            estimates = fit_verdicts(pool, estimates, recorded, readings, train)
    return with_belief(Replay(pool, estimates, recorded, readings))


def with_belief(replay: Replay) -> Replay:
    """The same replay, once the belief has been fitted to its readings."""
    replay.estimates = replace(replay.estimates, belief=np.zeros(belief.feature_count(replay.pool), np.float32))
    with threadpool_limits(1):
        replay.estimates = replace(replay.estimates, belief=_fit_belief(replay))
    return replay


def _fit_belief(replay: Replay) -> np.ndarray:
    """Make calls at random on the training tasks, and regress each answer's score on its tally."""
    pool, rng, tasks = replay.pool, np.random.default_rng(0), replay.tasks("train")
    episodes = replay.start(np.resize(rng.permutation(tasks), min(_BELIEF_EPISODES, 20 * len(tasks))), 1.0)
    replay.shuffle_samples(episodes, rng)
    visits, agents, options = len(episodes) / len(tasks), len(pool.agents), len(pool.options)
    # Routers mostly stop early, so short episodes count for more. Each episode has its own liking for checkers.
    going_on, liking = max(0.6, 1 - 3 / pool.max_calls), rng.random(len(episodes)) if pool.checkers else None
    features, scores = [], []
    for number in range(pool.max_calls):
        offered = replay.next_rows(episodes)
        mask = replay.recorded_only(legal(pool, episodes), offered)[:, :agents]
        going = np.flatnonzero(mask.any(1) & ((rng.random(len(mask)) < going_on) | (number < 2)))
        luck = rng.random(mask.shape)
        if liking is not None:
            luck[:, list(pool.checkers)] *= (rng.random(len(mask)) < liking[episodes.origin] ** 0.5)[:, None] * 9
        agent = np.where(mask, luck, -1).argmax(1)[going]
        episodes = episodes.take(going)
        replay.call(episodes, agent, offered[going, agent])
        # Of a long episode's many similar states, a few are enough.
        answers = legal(pool, episodes)[:, options:-1] & (
            rng.random((len(going), 1)) < 6 / (number + 1) if number > 5 else True
        )
        agrees, support = belief.agreement(pool, episodes), replay.estimates.support(episodes.verdict)
        features.append(belief.answer_features(pool, episodes.vote, episodes.step, agrees, support)[:, answers].T)
        scores.append(replay.score[episodes.row[answers]])
    penalty = np.full(belief.feature_count(pool), 3 * max(visits, 1))
    return regress(np.concatenate(features), np.concatenate(scores), penalty).astype(np.float32)
