"""The claim that one run has on its folder: a lock, and the settings in config.yaml."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from puppeteer.router.errors import PuppeteerError
from puppeteer.router.files import write_text
from puppeteer.training.hyperparameters import IMITATION
from puppeteer.training.settings import TrainSettings

FORMAT_VERSION = 2  # of config.yaml
# Settings that the first release did not have, with the values under which its runs go on as they began.
_AS_RELEASED = {"policy": {"reads_text": False, "cut_offs": False}, "conditions": {"blur": 0.0}}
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
    held = _read_config(folder)
    if "training_data" not in held:
        raise PuppeteerError(
            f"{folder} holds {taken[0]}, which is not from a run that can be resumed; give another out="
        )
    algorithm, wanted = held.get("algorithm", {}), identity.get("algorithm", {})
    if held.get("format", 1) == 1 and algorithm.get("imitation") == IMITATION and wanted.get("imitation") is None:
        algorithm["imitation"] = None  # that was the default then, and it plays no part once a run has begun
    if differences := list(_differences(held, identity)):
        raise PuppeteerError(
            f"{folder} holds a different run ({'; '.join(differences[:5])}); give another out=, or delete that folder"
        )


def begun_by_first_release(folder: Path) -> bool:
    return bool(held := _read_config(folder)) and held.get("format", 1) == 1


def as_begun(settings: TrainSettings, folder: Path) -> TrainSettings:
    """The settings, without what has been added to training since an earlier release began the run in this folder."""
    if not begun_by_first_release(folder):
        return settings
    changes = {name: getattr(settings, name).model_copy(update=values) for name, values in _AS_RELEASED.items()}
    return settings.model_copy(update=changes)


def write_config(folder: Path, config: Mapping[str, Any]) -> None:
    held = _read_config(folder)
    origin = {"format": held.get("format", 1) if held else FORMAT_VERSION}
    write_text(folder / "config.yaml", yaml.safe_dump(origin | dict(config), sort_keys=False, allow_unicode=True))


def _read_config(folder: Path) -> dict[str, Any]:
    try:
        held = yaml.safe_load((folder / "config.yaml").read_bytes())
    except (OSError, yaml.YAMLError):
        return {}
    return held if isinstance(held, dict) else {}


def _differences(held: Mapping[str, Any], wanted: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in wanted.items():
        if isinstance(value, dict) and isinstance(held.get(key), dict):
            yield from _differences(held[key], value, f"{prefix}{key}.")
        elif held.get(key, value if prefix else None) != value:  # a section may have gained a setting since
            yield _DIGESTS.get(key) or f"{prefix}{key} is {held.get(key)} there, and {value} now"
