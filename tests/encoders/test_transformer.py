import json
import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

from puppeteer import PuppeteerError
from puppeteer.estimators.encoders.converting import converted
from puppeteer.estimators.encoders.lora import with_lora
from puppeteer.estimators.encoders.settings import EncoderSettings
from puppeteer.estimators.encoders.transformer import Pooled, Transformer
from tests.encoders import ordered
from tests.encoders.ordered import TEXTS


def loaded(encoder, **settings):
    return Transformer(EncoderSettings(encoder=str(encoder), **settings), "cpu")


@pytest.fixture
def batches(monkeypatch, tmp_path):
    """The shape of each batch that is encoded, starting from an empty cache."""
    monkeypatch.setenv("PUPPETEER_CACHE", str(tmp_path / "cache"))
    seen, forward = [], Pooled.forward
    monkeypatch.setattr(Pooled, "forward", lambda self, *batch: seen.append(batch[0].shape) or forward(self, *batch))
    return seen


@pytest.mark.parametrize(("kind", "causal"), [("llama", True), ("gpt2", True), ("bert", False), ("t5", False)])
def test_a_batch_gives_each_text_the_state_that_it_has_alone(kind, causal, tmp_path):
    transformer = loaded(ordered.toy(tmp_path, kind))
    for tokens, vector in zip(transformer.tokenizer(TEXTS), transformer.vectors(TEXTS), strict=True):
        states = transformer.pooled.model(input_ids=torch.tensor([tokens])).last_hidden_state[0]
        wanted = states[-1] if causal else states.mean(0)
        np.testing.assert_allclose(vector, wanted / wanted.norm(), atol=1e-5)


def test_rounding_does_not_hide_that_a_model_is_causal(llama):
    transformer = loaded(llama)
    model = transformer.pooled.model
    model.norm.register_forward_hook(lambda _, __, states: states + 1e-5 * torch.arange(2)[:, None, None])
    assert transformer._probe(model) == (16, True)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ordered.SHAPES)
def test_each_kind_of_model_converts_with_its_lora_weights(kind, tmp_path):
    transformer = loaded(ordered.toy(tmp_path, kind))
    before = transformer.vectors(TEXTS)
    with with_lora(transformer, 0):
        for weight in transformer.pooled.parameters():
            if weight.requires_grad:
                torch.nn.init.normal_(weight, std=0.1)
        encoder, tuned = converted(transformer), transformer.vectors(TEXTS)
    np.testing.assert_allclose(encoder(TEXTS), tuned, atol=1e-4)
    assert np.abs(tuned - before).max() > 0.01
    np.testing.assert_allclose(converted(transformer)(TEXTS), before, atol=1e-4)


def test_a_long_text_keeps_its_start_and_its_end(llama):
    tokenizer = loaded(llama, max_tokens=8).tokenizer
    assert tokenizer(["1 2 3 4 " + "red " * 10**6 + "5 6 7 8"]) == tokenizer(["1 2 3 4 5 6 7 8"])
    assert tokenizer(["\ud800 red"]) == tokenizer(["? red"])


def test_each_distinct_text_is_encoded_once_in_batches_of_like_length(llama, batches):
    transformer = loaded(llama, batch_tokens=100)
    first = transformer.vectors(TEXTS * 3)
    assert sum(rows for rows, _ in batches) == len(TEXTS) > len(batches)
    assert max(rows * length for rows, length in batches) <= 100
    assert sum(rows * length for rows, length in batches) < 1.1 * sum(map(len, transformer.tokenizer(TEXTS)))
    batches.clear()
    assert (loaded(llama).vectors([*TEXTS, "blue"])[:-1] == first[: len(TEXTS)]).all()
    assert batches == [(1, 1)]


def test_the_cache_follows_weights_and_settings_and_not_names(llama, batches, tmp_path):
    def encodes(encoder, **settings):
        batches.clear()
        loaded(encoder, **settings).vectors(["red"])
        return bool(batches)

    copy = shutil.copytree(llama, tmp_path / "copy")
    assert [encodes(llama), encodes(copy), encodes(copy, max_tokens=64), encodes(copy, precision="bf16")] == [
        1,
        0,
        1,
        1,
    ]
    weights = safetensors.torch.load_file(copy / "model.safetensors")
    safetensors.torch.save_file(weights | {"norm.weight": -weights["norm.weight"]}, copy / "model.safetensors")
    assert encodes(copy)


def test_a_killed_run_keeps_its_finished_chunks(llama, batches, tmp_path):
    program = f"""if True:
        import os, numpy, pathlib
        from puppeteer.estimators.encoders.cache import encoded_once
        def encode(texts):
            yield from ((numpy.array([n]), numpy.full((1, 4), n, "f4")) for n in range(3))
            os._exit(9)
        encoded_once(encode, 4, list("abcdef"), pathlib.Path({str(tmp_path / "vectors")!r}))"""
    assert subprocess.run([sys.executable, "-c", program]).returncode == 9
    assert sqlite3.connect(tmp_path / "vectors").execute("SELECT count(*) FROM vectors").fetchone()[0] in (2, 3)


def test_a_damaged_cache_is_named(llama, batches, tmp_path):
    loaded(llama).vectors(["red"])
    (file,) = tmp_path.glob("cache/*/*.sqlite")
    file.write_bytes(b"junk" * 100)
    with pytest.raises(PuppeteerError, match=f"{file}.*delete it"):
        loaded(llama).vectors(["red"])


def _pickled(folder):
    torch.save(safetensors.torch.load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def _pickled_shard(folder):
    (folder / "model.safetensors").rename(folder / "model-1.safetensors")
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": {"norm.weight": "shard.bin"}}))


def _configured(**keys):
    def change(folder):
        (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
        (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | keys))

    return change


@pytest.mark.parametrize(
    ("change", "said"),
    [
        (_pickled, "pickled ones are never read"),
        (_pickled_shard, "pickled ones are never read"),
        (_configured(transformers_weights="adapter_model.bin"), "sets transformers_weights"),
        (_configured(model_type="own", auto_map={"AutoConfig": "own.C", "AutoModel": "own.M"}), "custom code"),
        (_configured(attn_implementation="someone/kernel"), "kernel from the hub"),
        (_configured(num_hidden_layers=2), "its files lack"),
        (lambda folder: (folder / "adapter_config.json").write_text("{}"), "it is an adapter"),
        (shutil.rmtree, "no such folder"),
    ],
)
def test_a_model_that_is_not_plain_data_is_refused(change, said, llama, tmp_path):
    change(folder := Path(shutil.copytree(llama, tmp_path / "model")))
    with pytest.raises(PuppeteerError, match=said):
        loaded(folder)
    assert not (folder / "ran").exists()


def test_more_tokens_than_the_model_reads_are_refused(tmp_path):
    encoder = ordered.toy(tmp_path, "roberta")
    assert loaded(encoder, max_tokens=128).vectors(["red " * 200]).shape == (1, 16)
    with pytest.raises(PuppeteerError, match=r"policy\.max_tokens=128"):
        loaded(encoder, max_tokens=129)


def test_hub_kernels_are_off(llama, monkeypatch):
    asked = []
    monkeypatch.delenv("USE_HUB_KERNELS", raising=False)
    monkeypatch.setattr("transformers.PreTrainedModel.set_use_kernels", lambda _, use, *rest: asked.append(use))
    loaded(llama)
    assert asked == [False]
