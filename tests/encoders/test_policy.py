import asyncio
import threading
from contextlib import ExitStack
from dataclasses import replace

import polars as pl
import pytest

import puppeteer
from puppeteer import PuppeteerError, Router
from puppeteer.export import cases, standalone
from puppeteer.export.repeat_cases import outcome
from puppeteer.pool.pipelines import rules_router
from puppeteer.rollout.prepare import fit_replay, replay_for
from puppeteer.router.policy.encoder import GRAPH_WEIGHTS
from puppeteer.training.encoding import Encoding
from puppeteer.training.run import train, transformer_for
from puppeteer.training.settings import TrainSettings
from tests import pipelines, pools
from tests.encoders import ordered


def encoded(replay, encoder):
    settings = ordered.training(encoder)
    return Encoding(replay, settings, transformer_for(settings), None, ExitStack())


def test_the_router_uses_what_only_the_encoder_can_read(frozen, plain):
    router, replay = frozen
    light = pools.on_test(plain, pools.trained(plain), 0.3).utility(0.3)
    assert pools.on_test(replay, router, 0.3).utility(0.3) > light + 5

    def after(reply):
        episode = router.start(ordered.EASY, 0.1)
        episode.observe("cheap", reply)
        return episode.next_agent()

    assert (after(ordered.SOUND), after(ordered.UNSOUND)) == (None, "dear")


def test_an_encoder_that_has_nothing_to_add_changes_nothing(llama, tmp_path):
    plain = pools.replay_of(pools.imported(tmp_path, ordered.logs(telling=False)))
    replay = encoded(plain, llama).replay
    assert (replay.readings.prior == plain.readings.prior).all()
    assert (replay.readings.evidence == plain.readings.evidence).all()
    assert (replay.estimates.belief == plain.estimates.belief).all()


def test_the_heads_see_no_held_out_score(frozen, plain, llama):
    recorded = plain.recorded
    held_out = (recorded.tasks["split"] != "train").gather(recorded.steps["task"])
    flipped = recorded.steps.with_columns(score=pl.when(held_out).then(1 - pl.col("score")).otherwise("score"))
    heads, wanted = (
        encoded(fit_replay(plain.pool, replace(recorded, steps=flipped)), llama).heads,
        frozen[0].workflow.estimates,
    )
    assert heads.question.any() and (heads.question == wanted.heads.question).all()
    assert heads.reply.any() and (heads.reply == wanted.heads.reply).all()


def test_a_saved_router_decides_in_use_as_it_was_evaluated(frozen, ordered_env, tmp_path):
    frozen[0].save(tmp_path)
    router, replay = Router.load(tmp_path), frozen[1]
    assert router.fingerprint == frozen[0].fingerprint
    played = pools.on_test(replay, frozen[0], 0.1)
    assert {outcome(router, case) for case in cases.evaluated(replay, replay.tasks("test"), 0.1, played)} == {"same"}
    assert (pools.on_test(replay_for(router, ordered_env, replay.recorded), router, 0.1).rows == played.rows).all()


@pytest.mark.slow
def test_a_pipeline_reads_its_text_with_the_encoder(llama, tmp_path):
    simulation = {"pilot": 30, "rounds": 2, "groups": 4, "group_size": 2, "test_tasks": 4}
    policy = {"kind": "transformer", "encoder": llama}
    run = puppeteer.train("maven-sim", tmp_path, policy=policy, simulation=simulation, eval={"tuning_tasks": 2})
    assert run.router.encoder([ordered.EASY]).shape == (1, 16) and run.results["tasks"]["compared"] == 4


def test_a_damaged_or_missing_encoder_is_refused(frozen, tmp_path):
    frozen[0].save(tmp_path)
    (tmp_path / GRAPH_WEIGHTS).write_bytes(b"other")
    with pytest.raises(PuppeteerError, match="damaged or edited"):
        Router.load(tmp_path)
    (tmp_path / GRAPH_WEIGHTS).unlink()
    with pytest.raises(PuppeteerError, match="copy the whole router"):
        Router.load(tmp_path)


def test_a_pipeline_refuses_an_executor_whose_encoder_it_would_lose(frozen, tmp_path):
    frozen[0].save(tmp_path / "pool")
    env = pipelines.environment(tmp_path, "maven", routers={"pool": {"path": "pool"}}, roles={"fast": "pool"})
    with pytest.raises(PuppeteerError, match="cannot hold the encoder"):
        rules_router(env)


def test_the_event_loop_never_waits_for_the_encoder(frozen):
    router, first_read_on = frozen[0], {}

    def spy(texts):
        for text in texts:
            first_read_on.setdefault(text, threading.current_thread())
        return router.encoder(texts)

    spy.described = router.encoder.described
    estimates = router.workflow.estimates
    spied = router.with_workflow(estimates=replace(estimates, heads=replace(estimates.heads, encoder=spy)))
    agents = {"cheap": lambda _: ordered.UNSOUND, "dear": lambda _: ordered.SOUND}
    asyncio.run(spied.arun(ordered.EASY, agents, cost_weight=0.1))
    assert list(first_read_on) == [ordered.EASY, ordered.UNSOUND, ordered.SOUND]
    assert threading.current_thread() not in first_read_on.values()


def test_an_export_holds_the_encoder_and_no_path(frozen, ordered_env, llama, tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "MADE_UP", 20)
    checked = standalone.export(frozen[0], tmp_path, ordered_env)
    assert checked.episodes > 400 and not checked.different
    assert "tokenizers" in (tmp_path / "requirements.txt").read_text()
    assert "with the transformer llama" in (tmp_path / "CARD.md").read_text("utf-8")
    for file in filter(lambda path: path.is_file(), tmp_path.iterdir()):
        assert llama.encode() not in file.read_bytes() and b"site-packages" not in file.read_bytes()
    standalone.export(frozen[0], tmp_path, ordered_env, "cascade")
    assert not list(tmp_path.glob("encoder*")) and Router.load(tmp_path).encoder is None


@pytest.mark.parametrize(
    ("values", "said"),
    [
        ({"policy": {"finetune": "right"}}, "add policy=transformer"),
        ({"policy": {"kind": "transformer", "lora_rank": 4}}, "no effect with finetune=none"),
        ({"policy": {"kind": "transformer", "encoder": "./nowhere"}}, "no such folder"),
        ({"policy": {"kind": "transformer"}, "device": "cuda:99"}, "use device=cpu"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(values, said, tmp_path):
    with pytest.raises(PuppeteerError, match=said):
        train(TrainSettings.checked(values | {"out": tmp_path / "run"}, "test"))
    assert not (tmp_path / "run").exists()
