"""A transformer as the files that a router runs it from. They are used only once they give torch's own vectors."""

import logging
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch

from puppeteer.estimators.encoders.cache import cache_folder, encoded_once
from puppeteer.estimators.encoders.tracing import traced
from puppeteer.estimators.encoders.transformer import Transformer
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.encoder import GRAPH, GRAPH_WEIGHTS, INPUT, OUTPUT, TOKENIZER, Encoder

log = logging.getLogger(__name__)

_TOLERANCE = 1e-3  # of the distance between vectors of length 1; rounding gives about 1e-6


def converted(transformer: Transformer) -> Encoder:
    """As it is now, with any LoRA weights. A frozen one is converted once, and kept in the cache."""
    kept = cache_folder(transformer.identity) / "onnx"
    if not transformer.frozen:
        scratch = tempfile.TemporaryDirectory(dir=kept.parent)  # the system's own may be too small for a model
        encoder = _written(transformer, Path(scratch.name))
        weakref.finalize(encoder, scratch.cleanup)
        return encoder
    if not kept.exists():
        with tempfile.TemporaryDirectory(dir=kept.parent) as folder:
            _written(transformer, Path(folder) / kept.name)
            with suppress(OSError):  # another run was quicker
                (Path(folder) / kept.name).rename(kept)
    return _opened(transformer, kept)


def _opened(transformer: Transformer, folder: Path) -> Encoder:
    name = transformer.settings.encoder
    local = Path(name).expanduser()  # routers are shared, and paths private
    return Encoder(folder, local.resolve().name if local.is_dir() else name, transformer.settings.max_tokens)


def _written(transformer: Transformer, folder: Path) -> Encoder:
    name, most = transformer.settings.encoder, transformer.settings.max_tokens
    log.info("Converting %s to ONNX", name)
    folder.mkdir(exist_ok=True)
    (folder / TOKENIZER).write_text(transformer.tokenizer.definition, "utf-8")
    (folder / GRAPH_WEIGHTS).touch()
    try:
        _save_graph(transformer, folder / GRAPH)
        encoder = _opened(transformer, folder)
        texts = ["", "7", *(" ".join(["Is 17 × 6 = 102?"] * count) + " So" * count for count in (1, 6, 7, most))]
        found = encoder(texts)
    except (OSError, PuppeteerError):
        raise
    except Exception as error:  # the exporter and onnxruntime have many classes of their own
        reason = str(error.__cause__ or error).strip().splitlines()[0]
        raise PuppeteerError(
            f"{name} cannot be converted to ONNX, which a router runs ({reason}); choose another policy.encoder"
        ) from error
    wanted = encoded_once(lambda new: transformer.encode(new, exact=True), transformer.width, texts, None)
    if not np.linalg.norm(found - wanted, axis=1).max() < _TOLERANCE:
        raise PuppeteerError(f"as ONNX, {name} gives other vectors than under torch; choose another policy.encoder")
    return encoder


def _save_graph(transformer: Transformer, path: Path) -> None:
    """Traced on the CPU, where it will run. A GPU has its weights back before onnxruntime loads a second copy."""
    example, length = torch.arange(5, 10)[None], {1: torch.export.Dim.DYNAMIC}
    try:
        traced(transformer.pooled.cpu(), (example,), [INPUT], OUTPUT, length).save(path, external_data=True)
    finally:
        transformer.pooled.to(transformer.device)
