"""Tests marked `gpu` compare a GPU with the CPU. Their twins on the CPU keep them in working order without one."""

import numpy as np
import pytest
import torch

from puppeteer import PuppeteerError
from puppeteer.estimators.encoders import transformer as module
from puppeteer.estimators.encoders.converting import converted
from puppeteer.estimators.encoders.lora import with_lora
from puppeteer.estimators.encoders.settings import EncoderSettings
from puppeteer.estimators.encoders.transformer import Pooled, Transformer
from puppeteer.training import progress
from puppeteer.training.ppo_tuning import EncoderRounds
from tests import pools
from tests.encoders import ordered
from tests.encoders.ordered import TEXTS

gpu, slow = pytest.mark.gpu, pytest.mark.slow
each_precision = pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-3), ("bf16", 0.1)])
each_device = pytest.mark.parametrize("device", [pytest.param("cpu", marks=slow), pytest.param("cuda", marks=gpu)])


def loaded(encoder, device, **settings):
    return Transformer(EncoderSettings(encoder=encoder, **settings), device)


def uncached(transformer):
    at, vectors = map(np.concatenate, zip(*transformer.encode(TEXTS), strict=True))
    return vectors[at.argsort()]


def difference(found, wanted):
    return np.linalg.norm(found - wanted) / np.linalg.norm(wanted)


@each_device
@each_precision
@pytest.mark.parametrize("kind", ordered.SHAPES)
def test_vectors_and_lora_gradients_are_those_of_the_cpu_in_fp32(kind, precision, limit, device, tmp_path):
    def results(transformer):
        vectors = uncached(transformer)
        with with_lora(transformer, 0):
            transformer.backward(TEXTS, np.random.default_rng(0).normal(size=vectors.shape).astype(np.float32))
            slopes = [one.grad.flatten() for one in transformer.pooled.parameters() if one.grad is not None]
        return vectors, torch.cat(slopes).cpu().numpy()

    encoder = ordered.toy(tmp_path, kind)
    found, wanted = loaded(encoder, device, precision=precision), loaded(encoder, "cpu", batch_tokens=1)
    assert max(map(difference, results(found), results(wanted))) < limit


@each_device
def test_a_model_is_back_on_its_device_after_conversion(device, llama):
    transformer = loaded(llama, device, precision="fp32")
    with with_lora(transformer, 0):
        encoder = converted(transformer)
        assert {weight.device.type for weight in transformer.pooled.parameters()} == {device}
        assert difference(encoder(TEXTS), uncached(transformer)) < 1e-3


@pytest.mark.parametrize(
    ("first", "second"),
    [
        pytest.param("cpu", "cpu", marks=slow),
        pytest.param("cpu", "cuda", marks=gpu),
        pytest.param("cuda", "cpu", marks=gpu),
    ],
)
def test_a_fine_tuning_run_goes_on_from_its_checkpoint_on_another_device(
    first, second, plain, llama, tmp_path, monkeypatch
):
    def fit(device):
        tuning = {"finetune": "both", "right_folds": 2, "right_epochs": 1, "lora_rate": 1e-2, "ppo_rounds": 4}
        return ordered.fitted(plain, ordered.training(llama, device=device, **tuning), tmp_path)

    collect, snapshots = EncoderRounds.collect, []

    def stopping_once(rounds, *arguments):
        if rounds.model.round == rounds.last - 2:
            snapshots.append((rounds.model.network.arrays(), rounds.tuner.snapshot()))
            if len(snapshots) == 1:
                raise InterruptedError
        return collect(rounds, *arguments)

    monkeypatch.setattr(progress, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(EncoderRounds, "collect", stopping_once)
    with pytest.raises(InterruptedError):
        fit(first)
    router, replay = fit(second)
    np.testing.assert_equal(*snapshots)
    light = pools.on_test(plain, pools.trained(plain), 0.3).utility(0.3)
    assert pools.on_test(replay, router, 0.3).utility(0.3) > light + 3


def test_batches_suit_the_memory_that_a_gpu_has_left(llama, monkeypatch):
    def sizes(free):
        monkeypatch.setattr(module, "free_bytes", lambda _: free)
        transformer = loaded(llama, "cpu")
        assert difference(uncached(transformer), wanted) < 1e-5
        return transformer.batch_tokens(), len(list(transformer.batches(transformer.tokenizer(TEXTS))))

    wanted = uncached(loaded(llama, "cpu"))
    assert sizes(80e9) == (65536, 1)
    assert sizes(6e6)[0] == 1025
    assert sizes(0)[0] == 128


@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("Tried to allocate 2.00 GiB"),
        RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`"),
        MemoryError(),
    ],
)
def test_running_out_of_memory_names_the_setting_to_lower(error, llama, monkeypatch):
    def forward(*_):
        raise error

    monkeypatch.setattr(Pooled, "forward", forward)
    with pytest.raises(PuppeteerError, match=r"out of memory.* policy\.batch_tokens=500"):
        uncached(loaded(llama, "cpu", batch_tokens=1000))
    smallest = loaded(llama, "cpu", batch_tokens=128)
    with pytest.raises(PuppeteerError, match=r"lower policy\.max_tokens"), with_lora(smallest, 0):
        smallest.backward(TEXTS, np.ones((len(TEXTS), 16), np.float32))


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=gpu)])
def test_the_allocators_own_refusal_is_recognised_and_no_other_error(device, llama, monkeypatch):
    transformer = loaded(llama, device)
    monkeypatch.setattr(Pooled, "forward", lambda *_: torch.empty(2**55, device=device))
    with pytest.raises(PuppeteerError, match=r"policy\.batch_tokens="):
        uncached(transformer)
    monkeypatch.setattr(Pooled, "forward", lambda *_: torch.empty(-1, device=device))
    with pytest.raises(RuntimeError, match="negative dimension"):
        uncached(transformer)
