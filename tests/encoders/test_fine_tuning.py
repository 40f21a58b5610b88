from contextlib import ExitStack
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit

from puppeteer.estimators.encoders.transformer import Transformer
from puppeteer.estimators.heads import Lessons, answered
from puppeteer.export import cases
from puppeteer.export.repeat_cases import outcome
from puppeteer.rollout.conditions import ConditionRanges
from puppeteer.rollout.prepare import fit_replay
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.router.policy.heads import Heads
from puppeteer.training import progress
from puppeteer.training.encoding import Encoding
from puppeteer.training.ppo_tuning import EncoderRounds
from puppeteer.training.right_tuning import _tuned, tuned_scores
from puppeteer.training.trainer import Trainer
from tests import pools
from tests.encoders import ordered


def log_loss(replay, evidence, split):
    rows = answered(replay.recorded, replay.tasks(split))
    return -np.log(expit((2 * replay.score[rows] - 1) * evidence[rows])).mean()


def test_tuning_learns_whether_a_reply_is_right(plain, llama):
    settings = ordered.training(llama, finetune="right", right_folds=2, right_epochs=1, lora_rate=1e-2)
    transformer = Transformer(settings.policy, "cpu")
    before = transformer.vectors([ordered.SOUND])
    with ExitStack() as stack:
        encoding = Encoding(plain, settings, transformer, None, stack)
        encoding.read("test")
        assert np.abs(transformer.vectors([ordered.SOUND]) - before).max() > 0.01
    assert log_loss(plain, encoding.replay.readings.evidence, "test") < 0.7 * log_loss(
        plain, plain.readings.evidence, "test"
    )
    np.testing.assert_allclose(next(transformer.encode([ordered.SOUND]))[1], before, atol=1e-6)


def test_what_a_tuned_model_learns_by_heart_does_not_reach_the_policy(llama, tmp_path):
    plain = pools.replay_of(pools.imported(tmp_path, ordered.logs(52, telling=False)))
    settings = ordered.training(llama, finetune="right", right_folds=2, right_epochs=30, lora_rate=2e-2)
    transformer, lessons = Transformer(settings.policy, "cpu"), Lessons.of(plain.recorded, plain.readings, 16)
    blank = Heads(transformer.vectors, True, np.zeros((18, 2), np.float32), np.zeros(34, np.float32))
    rows, before = answered(plain.recorded, lessons.tasks), plain.readings.evidence
    with ExitStack() as stack:
        _, reply = tuned_scores(transformer, blank, lessons, 0, tmp_path, stack)
        last = _tuned(transformer, blank, lessons, 0, tmp_path / "fine-tuned" / "3.safetensors")
        steps, seen = plain.recorded.steps[rows], before.copy()
        questions = plain.recorded.tasks["question"].gather(steps["task"]).to_list()
        seen[rows] = last.of_replies(questions, steps["text"].to_list(), before[rows])
    assert log_loss(plain, seen, "train") < 0.5 * log_loss(plain, before, "train")
    assert (reply.held_out == before[rows]).all() and not reply.head.any()


@pytest.mark.parametrize("paths", [1, 2])
def test_the_lora_weights_get_the_gradient_of_the_ppo_loss(paths, plain, llama, monkeypatch):
    """Against the change in that loss when the weights are moved, the texts read again and the features rebuilt."""
    settings = ordered.training(llama, {"rounds": 1, "clip_range": 100}, finetune="ppo")
    plain, transformer = fit_replay(replace(plain.pool, paths=paths), plain.recorded), Transformer(settings.policy)
    monkeypatch.setattr(torch.nn.utils, "clip_grad_norm_", lambda *_, **__: None)
    with ExitStack() as stack:
        encoding = Encoding(plain, settings, transformer, None, stack)
        collector = ReplayCollector(replay := encoding.replay, conditions=ConditionRanges(blur=0))
        trainer = Trainer(collector, settings)
        rounds = EncoderRounds(encoding, collector, settings, model := trainer.model, stack)
        monkeypatch.setattr(rounds.tuner._optimizer, "step", lambda: None)
        trainer.fit(callbacks=[rounds])
        played, lora = model.rollout, [one for one in transformer.pooled.parameters() if one.grad is not None]
        size = float(torch.cat([one.grad.flatten() for one in lora]).norm())

        def loss_after(distance):
            for weight in lora:
                weight.data += distance * weight.grad / size
            rounds.read(np.unique(played.states[0].task))
            views = []
            for state in played.states:
                state.prior, voted = replay.readings.prior[state.task], state.signature != 0
                state.vote[:, :, 2] = np.take_along_axis(state.prior, state.agent.clip(0), 1) * voted
                state.vote[:, :, 3] = replay.readings.evidence[state.row] * voted
                views.append(replay.workflow.observe(state))
            context, rows, _ = map(np.concatenate, zip(*views, strict=True))
            moved = replace(played, observations=played.observations._replace(context=context, rows=rows))
            return model.loss(*model.tensors(moved))[0].item()

        assert size > 1e-3
        assert (loss_after(0.0005) - loss_after(-0.001)) / 0.001 == pytest.approx(size, rel=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("finetune", ["ppo", "both"])
def test_a_router_tuned_in_ppo_resumes_exactly_and_decides_as_evaluated(finetune, plain, llama, tmp_path, monkeypatch):
    settings = ordered.training(llama, {"rounds": 12}, finetune=finetune, ppo_rounds=8, lora_rate=1e-2)
    router, replay = ordered.fitted(plain, settings)
    assert np.abs(router.encoder([ordered.EASY]) - Transformer(settings.policy).vectors([ordered.EASY])).max() > 0.01
    played = pools.on_test(replay, router, 0.1)
    assert {outcome(router, case) for case in cases.evaluated(replay, replay.tasks("test"), 0.1, played)} == {"same"}

    collect = EncoderRounds.collect
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(progress, "CHECKPOINT_SECONDS", 0)
        patch.setattr(EncoderRounds, "collect", lambda self, *rest: 1 / (self.model.round - 8) and collect(self, *rest))
        ordered.fitted(plain, settings, tmp_path)
    for _ in range(2):  # the second finds the run finished
        assert ordered.fitted(plain, settings, tmp_path)[0].fingerprint == router.fingerprint
