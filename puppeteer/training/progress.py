"""The callback that keeps a run's metrics.jsonl, its checkpoint and its progress bar."""

import json
import time
from collections.abc import Callable, Mapping
from pathlib import Path

from stable_baselines3.common.callbacks import BaseCallback
from tqdm import tqdm

from puppeteer.router.files import write_text
from puppeteer.training.base import RouterPPO

CHECKPOINT = "checkpoint.safetensors"
CHECKPOINT_SECONDS = 2.0
VALIDATIONS = 10  # in a run
_METRICS = ("rollout/", "train/approx_kl", "train/clip_fraction", "train/loss")


def history(folder: Path) -> list[dict[str, float]]:
    """The metrics of every round so far."""
    file = folder / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().splitlines()] if file.exists() else []


class Progress(BaseCallback):
    """Making it restores the model from the folder, and drops the metrics of the rounds that the checkpoint lacks."""

    model: RouterPPO

    def __init__(
        self, folder: Path, model: RouterPPO, rounds: range, validate: Callable[[], Mapping[str, float]] = dict
    ) -> None:
        super().__init__()
        self.model, self.rounds, self.validate = model, rounds, validate
        self.checkpoint, self.metrics = folder / CHECKPOINT, folder / "metrics.jsonl"
        if self.checkpoint.exists():
            model.restore(self.checkpoint)
        lines = self.metrics.read_text().splitlines(keepends=True) if self.metrics.exists() else []
        write_text(self.metrics, "".join(lines[: model.round]))
        self._logged, self._saved = model.round, (model.round, time.monotonic())
        self._ended: list[float] = []  # the scores of a stock rollout's episodes

    def save(self) -> None:
        if self._logged == self.model.round != self._saved[0]:
            self.model.save(self.checkpoint)
            self._saved = self.model.round, time.monotonic()

    def _on_training_start(self) -> None:
        done = min(self.model.round - self.rounds.start, len(self.rounds))
        self._bar = tqdm(total=len(self.rounds), initial=done, unit="round", disable=None)

    def _on_step(self) -> bool:
        self._ended += [info["score"] for info in self.locals.get("infos", ()) if info]
        self._log()
        return True

    def _on_rollout_start(self) -> None:
        self._log()

    def _on_training_end(self) -> None:
        self._log()
        self.save()
        self._bar.close()

    def _log(self) -> None:
        """A round is logged at the first event after its update, whichever that is for the algorithm."""
        model = self.model
        if self._logged == model.round:
            return
        recorded = model.logger.name_to_value.items()
        metrics: dict[str, float] = {"round": model.round, "steps": model.num_timesteps}
        metrics |= {"score": sum(self._ended) / len(self._ended)} if self._ended else {}
        metrics |= {name.partition("/")[2]: _plain(value) for name, value in recorded if name.startswith(_METRICS)}
        if (self.rounds.stop - model.round) % max(len(self.rounds) // VALIDATIONS, 1) == 0:
            metrics |= self.validate()
        with self.metrics.open("a") as file:
            file.write(json.dumps(metrics) + "\n")
        self._logged, self._ended = model.round, []
        self._bar.set_postfix_str(f"score {metrics.get('score', 0):.3f}", refresh=False)
        self._bar.update()
        if time.monotonic() - self._saved[1] > CHECKPOINT_SECONDS:
            self.save()


def _plain(value: float) -> float:
    return value if isinstance(value, int) else float(value)
