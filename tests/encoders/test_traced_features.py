"""The features give the same values under torch as under numpy, and autograd gives their slopes."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
import torch

from puppeteer.estimators.heads import answered, copied
from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import import_calls
from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.play import play
from puppeteer.rollout.replay import Replay, ReplayState
from puppeteer.router.policy.network import best_action
from puppeteer.training.ppo_tuning import Logits, observe_with
from tests import pools


@pytest.fixture(scope="module")
def capped_and_checked(tmp_path_factory):
    """The thinker's long calls are wrong, and a checker has read every reply."""
    rng, rows, folder = np.random.default_rng(0), [], tmp_path_factory.mktemp("capped")
    for n in range(150):
        task = {"question": f"What is in box {n}?", "gold": str(1000 + n), "prompt_tokens": 10}
        for agent in ("quick", "thinker"):
            right = rng.random() < 0.6
            tokens = int(rng.integers(50, 100) if right or agent == "quick" else rng.integers(500, 5000))
            reply = f"The answer is {1000 + n if right else rng.integers(2000, 9999)}."
            rows.append(task | {"agent": agent, "response": reply, "completion_tokens": tokens})
            verdict = {"verdict": float(right == (rng.random() < 0.9)), "reads": [{"agent": agent, "sample": 0}]}
            rows.append(task | {"agent": "checker", "response": "Checked.", "completion_tokens": 5} | verdict)
    prices = {agent: {"input": 1, "output": 1} for agent in ("quick", "thinker", "checker")}
    import_calls(pl.DataFrame(rows), folder, "number", prices)
    replay = pools.replay_of(load_environment(folder))
    assert replay.pool.cut_offs and replay.pool.checkers and replay.estimates.tokens is not None
    return replay


def random_states(replay, tasks, readings):
    """The states of the same random episodes, with these estimates. They check no draft that the belief picks."""
    replay, rng, states = Replay(replay.pool, replay.estimates, replay.recorded, readings), np.random.default_rng(0), []
    by_belief = replay.pool.checks[len(replay.pool.checkers) :]

    def act(state, mask):
        states.append(state.take(np.arange(len(state))))
        merit = rng.random(mask.shape) + 0.5 * (np.arange(mask.shape[1]) < len(replay.pool.options))
        merit[:, by_belief] = -1
        return best_action(merit, mask)

    play(replay, act, ConditionRanges().start(replay, tasks, rng))
    return ReplayState.joined(states)


@pytest.mark.parametrize("name", ["two_cheap", "readers", "capped_and_checked"])
def test_autograd_follows_the_features_that_a_router_computes(name, request):
    replay, rng = request.getfixturevalue(name), np.random.default_rng(1)
    tasks = replay.tasks("train")[:12]
    rows, readings = answered(replay.recorded, tasks), copied(replay.readings)
    readings.prior[tasks] = rng.normal(size=readings.prior[tasks].shape)  # so that no two answers tie
    readings.evidence[rows] = rng.normal(size=len(rows))
    state = random_states(replay, tasks, readings)
    prior, evidence = (
        torch.tensor(one, requires_grad=True) for one in (readings.prior[tasks], readings.evidence[rows])
    )
    traced, wanted = observe_with(replay, state, Logits(tasks, rows, prior, evidence)), replay.workflow.observe(state)
    flat = torch.cat([traced.context, traced.rows.flatten(1)], 1)
    assert flat.detach().numpy() == pytest.approx(wanted.flat(), abs=1e-4)

    emphasis = rng.normal(size=flat.shape).astype(np.float32)
    (flat * torch.tensor(emphasis)).sum().backward()
    for field, at, gradient in (("prior", tasks, prior.grad), ("evidence", rows, evidence.grad)):
        size, totals = float(gradient.norm()), []
        for distance in (0.01, -0.01):
            values = getattr(readings, field).copy()
            values[at] += distance * gradient.numpy() / size
            moved = random_states(replay, tasks, replace(readings, **{field: values}))
            totals.append((replay.workflow.observe(moved).flat() * emphasis).sum(dtype=np.float64))
        assert (totals[0] - totals[1]) / 0.02 == pytest.approx(size, rel=0.02)
