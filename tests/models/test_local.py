"""In-process decoding, against `generate` of transformers on a tiny model with random weights."""

import asyncio
import shutil

import pytest

from puppeteer.recording.caller import Rejected
from puppeteer.router.errors import PuppeteerError
from tests.live_envs import call, make_env, request, with_caller

transformers = pytest.importorskip("transformers")
WORDS = [f"w{n}" for n in range(24)]
PROMPTS = ["w3 w4 w5 " + " ".join(WORDS[n : 2 * n - 4]) for n in range(5, 13)]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    import torch
    from tokenizers import Tokenizer, models, pre_tokenizers

    words = Tokenizer(models.WordLevel({word: n for n, word in enumerate(WORDS)}, "w0"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    template = "{% for message in messages %}{{ message.content }} {% endfor %}"
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, eos_token="w23", chat_template=template)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.LlamaConfig(
        vocab_size=len(WORDS), max_position_embeddings=64, eos_token_id=23, initializer_range=0.5, **sizes
    )
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = transformers.LlamaForCausalLM(config).eval()
    folder = tmp_path_factory.mktemp("tiny")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


def complete(folder, tiny, requests, **settings):
    env = make_env(folder, {"kind": "transformers", "name": str(tiny[0]), "device": "cpu", "price": {}, **settings})
    return with_caller(env, lambda c: asyncio.gather(*(c.call("m", r) for r in requests), return_exceptions=True))


def test_a_batch_of_uneven_prompts_equals_generate_on_each(tmp_path, tiny):
    _, model, tokenizer = tiny
    replies = complete(tmp_path, tiny, [request(prompt, max_tokens=20) for prompt in PROMPTS], batch_size=5)
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        tokens = tokenizer(prompt, return_tensors="pt").input_ids
        written = model.generate(tokens, max_new_tokens=20, do_sample=False)[0, tokens.shape[1] :]
        assert reply.text == tokenizer.decode(written, skip_special_tokens=True)
        assert (reply.prompt_tokens, reply.completion_tokens) == (tokens.shape[1], len(written))
    assert {reply.finish for reply in replies} == {"stop", "length"}


def test_samples_differ_from_each_other_but_not_with_their_batch(tmp_path, tiny):
    requests = [request(PROMPTS[0], n, max_tokens=8, temperature=2, top_p=0.9) for n in range(6)]
    together = complete(tmp_path / "together", tiny, requests)
    assert together == complete(tmp_path / "alone", tiny, requests, batch_size=1)
    assert len({reply.text for reply in together}) > 3


def test_a_reply_ends_before_its_stop_text(tmp_path, tiny):
    (whole,) = complete(tmp_path, tiny, [request(PROMPTS[0], max_tokens=8)])
    stop = f" {whole.text.split()[2]}"
    (cut,) = complete(tmp_path, tiny, [request(PROMPTS[0], max_tokens=8, stop=[stop])])
    assert (cut.text, cut.finish) == (whole.text.partition(stop)[0], "stop")


def test_a_prompt_that_is_too_long_fails_alone(tmp_path, tiny):
    long, short = complete(tmp_path, tiny, [request("w1 " * 60, max_tokens=8), request("w1", max_tokens=8)])
    assert isinstance(long, Rejected)
    assert short.prompt_tokens == 1


def test_a_folder_without_a_model_is_explained(tmp_path):
    (tmp_path / "weights").mkdir()
    with pytest.raises(PuppeteerError, match="cannot load the model"):
        call(make_env(tmp_path, {"kind": "transformers", "name": "weights", "price": {}}))


def test_a_model_without_a_chat_template_is_explained(tmp_path, tiny):
    shutil.copytree(tiny[0], tmp_path / "weights", ignore=shutil.ignore_patterns("chat_template*"))
    with pytest.raises(PuppeteerError, match="use an instruction-tuned model"):
        call(make_env(tmp_path, {"kind": "transformers", "name": "weights", "price": {}}))


def test_a_device_that_is_not_there_is_explained(tmp_path, tiny):
    (failure,) = complete(tmp_path, tiny, [request("w1")], device="cuda:99")
    assert isinstance(failure, PuppeteerError)
    assert "on cuda:99" in str(failure)


@pytest.mark.slow
def test_a_real_model_answers(tmp_path):
    env = make_env(tmp_path, {"kind": "transformers", "name": "HuggingFaceTB/SmolLM2-135M-Instruct", "price": {}})
    assert "Paris" in call(env, request("What is the capital of France?", max_tokens=12)).text
