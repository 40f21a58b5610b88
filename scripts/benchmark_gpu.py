"""The transformer policy's speed, and whether a GPU agrees with the CPU. The last line printed is JSON.

It needs no network: its table of calls is made up, and its encoders have random weights.

python scripts/benchmark_gpu.py [--device cuda:0] [--training small] [--encoding 1b] [--tasks N] [--[no-]compile]
"""

import argparse
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import polars as pl
import torch
from sb3_contrib import MaskablePPO
from stable_baselines3.common.logger import Logger

sys.path.insert(0, str(Path(__file__).parents[1]))  # so that this runs as a file too, not only with -m

from puppeteer.estimators.encoders.converting import converted
from puppeteer.estimators.encoders.devices import chosen_device
from puppeteer.estimators.encoders.lora import with_lora
from puppeteer.estimators.encoders.settings import EncoderSettings
from puppeteer.estimators.encoders.transformer import Transformer
from puppeteer.pool.environment import load_environment
from puppeteer.recording.importing import import_calls
from puppeteer.recording.replay import read_recorded
from puppeteer.rollout.prepare import fit_replay, pool_of
from puppeteer.rollout.replay import Replay
from puppeteer.rollout.replay_collector import ReplayCollector
from puppeteer.training.base import one_thread
from puppeteer.training.encoding import Encoding
from puppeteer.training.pool import fit_pool
from puppeteer.training.ppo import GroupPPO
from puppeteer.training.ppo_tuning import EncoderRounds
from puppeteer.training.run import transformer_for
from puppeteer.training.settings import Training
from puppeteer.training.trainer import Trainer
from scripts.random_encoder import random_encoder
from scripts.stock import TranscriptEnv, TranscriptExtractor

_SIZES = ("hidden_size", "intermediate_size", "num_hidden_layers", "num_attention_heads")
_STEADY = {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}
SHAPES: dict[str, dict[str, Any]] = {
    "toy": {"kind": "llama", **dict(zip(_SIZES, (16, 32, 1, 2), strict=True))},
    "small": {"kind": "bert", **dict(zip(_SIZES, (384, 1536, 6, 12), strict=True)), **_STEADY},  # MiniLM's
    "1b": {"kind": "llama", **dict(zip(_SIZES, (2048, 8192, 16, 32), strict=True)), "num_key_value_heads": 8},
}
WORDS = [first + second + third for first in "bdklmnprst" for second in "aeiou" for third in "bdklmnprst"]
AGENTS = {"tiny": (0.02, 0.5), "small": (0.05, 0.7), "medium": (0.2, 0.8), "large": (1.0, 0.9)}  # cost and accuracy
# The most that results may differ from the CPU's in fp32, relative to their size.
LIMITS = {"fp32 vectors": 1e-3, "bf16 vectors": 5e-2, "ONNX vectors": 1e-3, "LoRA gradient": 1e-2, "PPO update": 1e-2}


def timed(work: Callable[[], object], device: str) -> float:
    def now() -> float:
        if device != "cpu":
            torch.cuda.synchronize(device)
        return time.perf_counter()

    start = now()
    work()
    return now() - start


def made_up_texts(count: int, words: tuple[int, int], rng: np.random.Generator) -> list[str]:
    return [" ".join(rng.choice(WORDS, size)) for size in rng.integers(*words, size=count)]


def made_up_replay(folder: Path, tasks: int) -> Replay:
    """No two texts are the same, so a cache gains nothing from repeats."""
    rng, rows = np.random.default_rng(0), []
    for question in made_up_texts(tasks, (20, 60), rng):
        gold, ease = int(rng.integers(100, 999)), rng.normal()
        for (agent, (cost, accuracy)), text in zip(AGENTS.items(), made_up_texts(4, (10, 120), rng), strict=True):
            answer = gold if rng.random() < accuracy + 0.15 * ease else rng.integers(100, 999)
            rows.append((question, agent, f"{text}. {answer}", str(gold), cost))
    import_calls(pl.DataFrame(rows, ["question", "agent", "response", "gold", "cost"], orient="row"), folder, "number")
    recorded = read_recorded(env := load_environment(folder))
    return fit_replay(pool_of(env, recorded), recorded)


def differences(replay: Replay, encoder: str, device: str) -> dict[str, float]:
    """From the CPU in fp32. Without a GPU, only bf16 and ONNX are compared."""
    texts, collector = replay.recorded.steps["text"][:32].to_list(), ReplayCollector(replay)

    def results(on: str) -> dict[str, np.ndarray]:
        transformer = Transformer(EncoderSettings(encoder=encoder, precision="fp32"), on)
        transformer.identity += on.replace(":", "")  # or the second device would find the first one's vectors
        vectors = transformer.vectors(texts)
        with with_lora(transformer, 0):
            transformer.backward(texts, np.random.default_rng(0).normal(size=vectors.shape).astype(np.float32))
            slopes = [one.grad.flatten() for one in transformer.pooled.parameters() if one.grad is not None]
        model, rng = Trainer(collector, Training(device=on)).model, np.random.default_rng(0)
        tasks = rng.choice(replay.training_tasks, 256)
        model.rollout = collector.sample(lambda obs: obs.mask / obs.mask.sum(1, keepdims=True), tasks, 8, rng)
        before = model.network.arrays()
        model.train()
        update = np.concatenate([(array - before[name]).ravel() for name, array in model.network.arrays().items()])
        return {"fp32 vectors": vectors, "LoRA gradient": torch.cat(slopes).cpu().numpy(), "PPO update": update}

    wanted, found = results("cpu"), {} if device == "cpu" else results(device)
    halved = Transformer(EncoderSettings(encoder=encoder, precision="bf16"), device)
    found |= {"bf16 vectors": halved.vectors(texts), "ONNX vectors": converted(halved)(texts)}
    pairs = {name: (found[name], wanted.get(name, wanted["fp32 vectors"])) for name in found}
    return {name: float(np.linalg.norm(one - other) / np.linalg.norm(other)) for name, (one, other) in pairs.items()}


def encoding(encoder: str, device: str, compiled: bool, batches: int = 48) -> dict[str, float]:
    """From texts to the cache on disk. Only real tokens, and only the products with weights, count as work."""
    size = 2048 if device == "cpu" else 8192
    transformer = Transformer(EncoderSettings(encoder=encoder, compile=compiled), device)
    left, right = torch.randn(2, size, size, device=device, dtype=torch.bfloat16 if transformer.bf16 else None)
    ceiling = 2 * size**3 / median([timed(lambda: left @ right, device) for _ in range(13)][3:])
    rng, count = np.random.default_rng(0), batches * transformer.batch_tokens() // 96
    texts = made_up_texts(count, (64, 129), rng)
    # Past the cache. It wakes the card, and compiles for every kind of batch that will be timed.
    list(transformer.encode(texts if compiled else texts[::8]))
    seconds = timed(lambda: transformer.vectors(texts), device)
    tokens = sum(map(len, transformer.tokenizer(texts)))
    layers = (layer for name, layer in transformer.pooled.named_modules() if "pooler" not in name)
    weights = sum(layer.weight.numel() for layer in layers if isinstance(layer, torch.nn.Linear))
    return {
        "tokens_per_second": tokens / seconds,
        "matrix_tflops": ceiling / 1e12,
        "share_of_matrix_rate": 2 * weights * tokens / seconds / ceiling,
    }


def stock_rate(replay: Replay, transformer: Transformer) -> tuple[float, int]:
    """Its steps a second while it trains LoRA weights, at the fastest batch size that fits; and that size.

    It gets a batched environment, Puppeteer's number of epochs, and the encoder's own batching and precision.
    """
    device = str(transformer.device)
    copies, per_copy = (32, 4) if device == "cpu" else (512, 8)
    env, steps = TranscriptEnv(replay, copies), copies * per_copy
    reading = {"transformer": transformer, "tokens": transformer.tokenizer(env.texts), "slots": replay.pool.last_k + 1}
    # ortho_init would overwrite the encoder's weights.
    options = {"features_extractor_class": TranscriptExtractor, "features_extractor_kwargs": reading, "ortho_init": 0}
    epochs, rates = Training().algorithm.epochs, []
    # With gradients, all of a minibatch's activations are held at once, so the largest sizes may not fit.
    for batch in (steps // 32, steps // 8, steps // 2):
        model = MaskablePPO(
            "MlpPolicy", env, 3e-4, per_copy, batch, epochs, gamma=1.0, policy_kwargs=options, seed=0, device=device
        )
        model.set_logger(Logger(None, []))
        try:
            if device != "cpu":
                model.learn(1)  # loads the kernels, as our own run has done
            rates.append((steps / timed(partial(model.learn, steps), device), batch))
        except torch.OutOfMemoryError:
            if not rates:
                raise
            break
    return max(rates)


def training(replay: Replay, encoder: str, device: str, algorithm: dict[str, int]) -> dict[str, float]:
    """`seconds` is a whole frozen run from an empty cache: encoding, heads, PPO and the held-out tasks.

    Loading the encoder is not timed. The network is on the CPU, as with device=auto.
    """
    policy = {"kind": "transformer", "encoder": encoder}
    settings = Training.model_validate({"device": device, "policy": policy, "algorithm": algorithm})
    transformer = transformer_for(settings)
    assert transformer
    on_cpu, fitted = settings.model_copy(update={"device": "cpu"}), []
    ours = timed(lambda: fitted.append(fit_pool(replay, on_cpu, None, transformer)[0].model), device)
    model = fitted[0]
    assert isinstance(model, GroupPPO)
    figures = {"seconds": ours, "steps_per_second": model.num_timesteps / ours}

    tuning = {"policy": policy | {"finetune": "ppo", "joint": False, "ppo_rounds": 4}, "algorithm": {"rounds": 4}}
    settings = Training.model_validate(tuning)
    model.algorithm = settings.algorithm
    with ExitStack() as stack:
        encoding = Encoding(replay, settings, transformer, None, stack)
        rounds = EncoderRounds(encoding, ReplayCollector(encoding.replay), settings, model, stack)
        encoding.read = lambda split: None  # type: ignore[method-assign]  # validation is timed for neither
        with one_thread():
            model.learn(1, rounds)  # loads the backward pass's kernels
            first = model.num_timesteps
            seconds = timed(lambda: model.learn(callback=rounds, reset_num_timesteps=False), device)
        figures["lora_steps_per_second"] = (model.num_timesteps - first) / seconds
        figures["lora_stock_steps_per_second"], figures["lora_stock_batch"] = stock_rate(replay, transformer)
    return figures | {"lora_vs_stock": figures["lora_steps_per_second"] / figures["lora_stock_steps_per_second"]}


def measure(words: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--training", choices=SHAPES, default="small", help="the encoder in the training comparison")
    parser.add_argument("--encoding", choices=SHAPES, help="the one whose rate is measured; 1b on a GPU, else small")
    parser.add_argument("--tasks", type=int, help="10,000 on a GPU, else 1,000")
    parser.add_argument("--rounds", type=int, default=Training().algorithm.rounds)
    parser.add_argument("--compile", action=argparse.BooleanOptionalAction, help="measure it too; on a GPU by default")
    given = parser.parse_args(words)
    device = chosen_device(given.device, encoder=True)
    gpu = device != "cpu"
    largest = given.encoding or ("1b" if gpu else "small")
    figures: dict[str, Any] = {"device": torch.cuda.get_device_name(device) if gpu else "cpu", "encoding_with": largest}
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        models = {name: random_encoder(work / name, WORDS, **SHAPES[name]) for name in {given.training, largest}}
        replay = made_up_replay(work / "env", given.tasks or (10_000 if gpu else 1000))

        def report(name: str, measure: Callable[..., dict[str, float]], *arguments: Any) -> None:
            os.environ["PUPPETEER_CACHE"] = str(work / "cache" / name)
            figures[name] = measure(*arguments)
            print(f"{name}: " + ", ".join(f"{key} {value:.4g}" for key, value in figures[name].items()), flush=True)

        report("differences", differences, replay, models[given.training], device)
        report("training", training, replay, models[given.training], device, {"rounds": given.rounds})
        report("encoding", encoding, models[largest], device, False)
        if gpu if given.compile is None else given.compile:
            report("compiled_encoding", encoding, models[largest], device, True)
    figures["agrees"] = all(difference < LIMITS[name] for name, difference in figures["differences"].items())
    return figures


if __name__ == "__main__":
    print(json.dumps(measured := measure()))
    sys.exit(not measured["agrees"])
