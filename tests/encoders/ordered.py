"""A pool in which only the order of words tells anything, so that word counts are blind and an encoder is not."""

import numpy as np
import polars as pl

from puppeteer.training.pool import fit_pool
from puppeteer.training.run import transformer_for
from puppeteer.training.settings import Training
from scripts.random_encoder import random_encoder
from tests import pools

WORDS = "red blue up down box So".split()  # noqa: SIM905
_SHAPE = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "initializer_range": 0.1}
SHAPES = {
    "llama": _SHAPE | {"intermediate_size": 32},
    "bert": _SHAPE | {"intermediate_size": 32},
    "roberta": _SHAPE | {"intermediate_size": 32, "max_position_embeddings": 130},
    "gpt2": _SHAPE,
    "t5": {"d_model": 16, "d_kv": 8, "d_ff": 32, "num_layers": 1, "num_heads": 2},
}
EASY, HARD = "box 12 red blue", "box 12 blue red"
SOUND, UNSOUND = "So 5555 up down", "So 5555 down up"
TEXTS = ["", "red", *(" ".join(WORDS * 9)[:size] + " up" for size in range(20, 200, 7))]


def toy(folder, kind="llama"):
    return random_encoder(folder, WORDS, kind, **SHAPES[kind])


def logs(tasks=400, telling=True):
    """The cheap agent is mostly right where a question ends in `blue`, and its right replies mostly end in `down`."""
    rng, rows = np.random.default_rng(0), []
    for n in range(tasks):
        gold, easy = int(rng.integers(1000, 9999)), rng.random() < 0.5
        question = f"box {n} {'red blue' if (easy if telling else rng.random() < 0.5) else 'blue red'}"
        for agent, cost, chance in (("cheap", 0.05, 0.85 if easy else 0.35), ("dear", 1.0, 0.97)):
            right = rng.random() < chance
            sound = right == (rng.random() < 0.95) if telling else rng.random() < 0.5
            reply = f"So {gold if right else rng.integers(1000, 9999)} {'up down' if sound else 'down up'}"
            rows.append((f"t{n}", question, agent, reply, str(gold), cost))
    return pl.DataFrame(rows, ["task_id", "question", "agent", "response", "gold", "cost"], orient="row")


def training(encoder, algorithm=None, device="cpu", **policy):
    policy = {"kind": "transformer", "encoder": encoder, **policy}
    return Training.checked({"policy": policy, "algorithm": pools.QUICK | (algorithm or {}), "device": device}, "test")


def fitted(plain, settings, folder=None):
    """A router, and the replay that it was trained on."""
    trainer, replay = fit_pool(plain, settings, folder, transformer_for(settings))
    return trainer.measured(), replay
