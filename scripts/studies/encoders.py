"""Where a frozen encoder tells right from wrong better than words do: `python -m scripts.studies.encoders FACTS`.

It reads the two most accurate agents of the pool `facts`, and no test task.
"""

import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from scipy.stats import mannwhitneyu

from puppeteer.estimators.encoders.transformer import Transformer
from puppeteer.estimators.linear import regress
from puppeteer.router.workflows.pool.state import agree
from puppeteer.training.encoding import Encoding
from puppeteer.training.settings import Training
from scripts.studies.bench import Bench, with_agents

PAIRS = 1200  # tasks on which two replies are compared


def auc(logits: np.ndarray, score: np.ndarray) -> float:
    right, wrong = logits[score > 0.5], logits[score <= 0.5]
    return mannwhitneyu(right, wrong).statistic / len(right) / len(wrong)


def main(env: str) -> None:
    whole = Bench(Path("runs/benchmark")).replay(env)
    best, second = np.argsort(-whole.estimates.skill)[:2].tolist()
    settings = Training.model_validate({"policy": {"kind": "transformer", "max_tokens": 48}})
    transformer, plain = Transformer(settings.policy), with_agents(whole, [best])
    tasks = plain.tasks("train", "validation")
    encoding = Encoding(plain, settings, transformer, None, ExitStack())
    encoding.read("validation")
    rows = plain.first[tasks, 0, 0]
    for name, readings in (("words", plain.readings), ("words and encoder", encoding.replay.readings)):
        asked, read = (auc(one, plain.score[rows]) for one in (readings.prior[tasks, 0], readings.evidence[rows]))
        print(f"{name}, {len(tasks)} tasks: from the question {asked:.3f}, from the reply {read:.3f}", flush=True)

    rows, others = whole.first[tasks[:PAIRS]][:, [best, second], 0].T
    vectors = [transformer.vectors(whole.recorded.steps["text"].gather(some).to_list()) for some in (rows, others)]
    inputs = [whole.readings.evidence[rows], agree(whole.pool, whole.signature[rows], whole.signature[others])]
    for name, more in (("key words", []), ("key words and cosine", [np.vecdot(*vectors)])):
        table, score = np.column_stack([*inputs, *more, np.ones(PAIRS)]), whole.score[rows]
        logits, penalty = np.zeros(PAIRS), np.full(table.shape[1], 0.01)
        for out in (np.arange(PAIRS) % 5 == fold for fold in range(5)):
            logits[out] = table[out] @ regress(table[~out], score[~out], penalty)
        print(f"{name}, {PAIRS} tasks: with a second reply {auc(logits, score):.3f}")


if __name__ == "__main__":
    main(sys.argv[1])
