import pytest

from puppeteer.models.gpu_memory import with_memory_shares
from puppeteer.models.spec import TransformersModel, VllmModel
from puppeteer.router.errors import PuppeteerError

FLAG = "--gpu-memory-utilization"


def vllm(cards=None, **settings):
    env = {"CUDA_VISIBLE_DEVICES": cards} if cards else {}
    return VllmModel(**{"kind": "vllm", "name": "m", "price": {}, "env": env, **settings})


def in_process(device):
    return TransformersModel(kind="transformers", name="m", price={}, device=device)


@pytest.mark.parametrize(
    ("models", "added"),
    [
        ([vllm()], [None]),
        ([vllm(), vllm("0")], [0.45, 0.45]),
        ([vllm(), vllm("1")], [None, None]),
        ([vllm(price={"parameters": 7}), vllm(price={"parameters": 1})], [0.72, 0.18]),
        ([vllm(args=[f"{FLAG}=0.6"]), vllm()], [None, 0.3]),
        ([vllm(args=["-tp", "2"]), vllm("1"), vllm("2")], [0.45, 0.45, None]),
        ([vllm(command=["other-server", "-t", "4"]), vllm()], [None, 0.45]),
        ([vllm(), in_process("cuda"), in_process("cuda:1"), in_process("cpu")], [0.45, None, None, None]),
    ],
)
def test_models_that_share_a_card_share_its_memory(monkeypatch, models, added):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    shared = with_memory_shares(dict(zip("abcd", models, strict=False))).values()
    assert [None if new == old else float(new.args[-1]) for old, new in zip(models, shared, strict=True)] == added


def test_a_card_that_is_taken_is_refused():
    with pytest.raises(PuppeteerError, match=r"models\.b: the other models on its card"):
        with_memory_shares({"a": vllm("0", args=[FLAG, "0.9"]), "b": vllm("0")})
