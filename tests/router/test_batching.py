import asyncio

import pytest

from puppeteer.router import batching
from puppeteer.router.batching import Batcher
from puppeteer.router.running import read_ahead, run_episode


def played(router, ahead, paths):
    """Some replies agree, some have no answer, and some calls fail."""

    async def one(number):
        episode = router.start(f"Which number is in box {number}?", 0.01 + number / 300, paths=paths)

        async def perform(call):
            luck = (number + 3 * router.agents.index(call.agent)) % 7
            await asyncio.sleep(0)
            reply = "I cannot tell." if luck == 1 else f"{'So. ' * luck}The answer is {1000 + luck % 2}."
            return episode.step_of(call, reply) if luck else None

        await run_episode(episode, perform, ahead)
        return episode

    async def every():
        return await asyncio.gather(*map(one, range(40)))

    return asyncio.run(every())


@pytest.mark.parametrize("paths", [1, 2])
def test_batched_episodes_decide_as_lone_ones(router, paths, monkeypatch):
    sizes, work_out = [], batching.work_out
    monkeypatch.setattr(batching, "work_out", lambda moves: (sizes.append(len(moves)), work_out(moves)))
    for batched in played(router, Batcher().read_ahead, paths):
        alone = router.resume(batched.state())
        assert batched.answer == alone.answer
        for found, wanted in zip(batched.explain(), alone.explain(), strict=True):
            assert found.probabilities == pytest.approx(wanted.probabilities, abs=1e-4)
    assert sizes[0] == 40
    assert sizes[1] > 20


def test_a_batch_that_fails_leaves_each_episode_to_decide_alone(router, monkeypatch):
    monkeypatch.setattr(batching, "work_out", lambda moves: 1 / 0)
    answers = ([episode.answer for episode in played(router, a, 1)] for a in (read_ahead, Batcher().read_ahead))
    assert next(answers) == next(answers)
