"""A run folder: the claim that one run has on it, its metrics, and its checkpoint.

The checkpoint is one safetensors file, replaced atomically, with the round that it was taken after in its header.
"""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open

from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import replacing, write_text
from puppeteer.router.storage import pack, unpack
from puppeteer.training.ppo import GroupPPO

FORMAT_VERSION = 1
_OUTPUTS = (
    "config.yaml",
    "checkpoint.safetensors",
    "metrics.jsonl",
    "router",
    "fine-tuned",
    "eval.json",
    "episodes.jsonl",
    "report.html",
)
_DIGESTS = {
    "training_data": "its training tasks, agents, prices or calls differ",
    "encoder_identity": "its encoder's weights or tokenizer differ",
}


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        raise PuppeteerError(f"another run is training into {folder} now; wait for it, or give another out=") from None
    try:
        yield
    finally:
        lock.release()


def check_claim(folder: Path, identity: Mapping[str, Any]) -> None:
    """Refuse a folder whose config.yaml differs in any key of `identity`, or that holds results of unknown origin."""
    taken = [name for name in _OUTPUTS if (folder / name).exists()]
    if not taken:
        return
    try:
        held = yaml.safe_load((folder / "config.yaml").read_bytes())
    except (OSError, yaml.YAMLError):
        held = None
    if not isinstance(held, dict) or "training_data" not in held:
        raise PuppeteerError(
            f"{folder} holds {taken[0]}, which is not from a run that can be resumed; give another out="
        )
    if differences := list(_differences(held, identity)):
        raise PuppeteerError(
            f"{folder} holds a different run ({'; '.join(differences[:5])}); give another out=, or delete that folder"
        )


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    write_text(folder / "config.yaml", yaml.safe_dump(dict(config), sort_keys=False, allow_unicode=True))


def _differences(held: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(held.get(key), dict):
            yield from _differences(held[key], value, f"{prefix}{key}.")
        elif held.get(key) != value:
            yield _DIGESTS.get(key) or f"{prefix}{key} is {held.get(key)} there, and {value} now"


class Progress:
    """metrics.jsonl and the checkpoint. Opening restores the learner, and drops the metrics of rounds it has lost."""

    def __init__(self, folder: Path, learner: GroupPPO) -> None:
        self.learner, self.checkpoint, self.metrics = (
            learner,
            folder / "checkpoint.safetensors",
            folder / "metrics.jsonl",
        )
        if self.checkpoint.exists():
            self._restore()
        lines = self.metrics.read_text().splitlines(keepends=True) if self.metrics.exists() else []
        write_text(self.metrics, "".join(lines[: learner.round]))

    def log(self, metrics: Mapping[str, float]) -> None:
        with self.metrics.open("a") as file:
            file.write(json.dumps(metrics) + "\n")

    def history(self) -> list[dict[str, float]]:
        return [json.loads(line) for line in self.metrics.read_text().splitlines()]

    def save(self) -> None:
        header = {"format": FORMAT_VERSION, "round": self.learner.round, "steps": self.learner.num_timesteps}
        with replacing(self.checkpoint) as file:
            file.write(pack(self.learner.snapshot(), {"puppeteer": json.dumps(header)}))

    def _restore(self) -> None:
        try:
            with safe_open(self.checkpoint, "numpy") as file:
                header = json.loads(file.metadata()["puppeteer"])
            if header["format"] > FORMAT_VERSION:
                raise PuppeteerError(f"{self.checkpoint} has format {header['format']}, newer than this release reads")
            self.learner.restore(unpack(self.checkpoint.read_bytes()), header["round"], header["steps"])
        except (SafetensorError, KeyError, TypeError, ValueError) as error:
            raise PuppeteerError(
                f"{self.checkpoint} is damaged ({error}); delete it to train from the start"
            ) from error
