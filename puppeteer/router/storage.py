"""A router on disk: `router.json` and `weights.safetensors`, and `network.onnx` in an export.

A transformer policy adds the files of encoder.py. The manifest is written last, and holds a digest of itself and
the weights, so a torn or edited router is refused.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import field, fields
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

from .errors import PuppeteerError
from .files import replacing, write_text

FORMAT_VERSION = 3
MANIFEST, WEIGHTS, NETWORK = "router.json", "weights.safetensors", "network.onnx"

Groups = Mapping[str, Mapping[str, np.ndarray]]


def added(default: Any) -> Any:
    """Declare a field that earlier formats lack. It is stored only where it differs from its default.

    A router's fingerprint is a hash of what is stored, and saved episodes name their router by it.
    """
    return field(default=default, repr=False, metadata={"added": True})


def stored_fields(instance: Any) -> dict[str, Any]:
    values = ((one, getattr(instance, one.name)) for one in fields(instance))
    return {one.name: value for one, value in values if not (one.metadata.get("added") and value == one.default)}


def pack(groups: Groups, metadata: dict[str, str] | None = None) -> bytes:
    arrays = {
        f"{group}.{name}": np.array(array, order="C") for group in groups for name, array in groups[group].items()
    }
    return safetensors.numpy.save(arrays, metadata)


def unpack(data: bytes) -> dict[str, dict[str, np.ndarray]]:
    groups: dict[str, dict[str, np.ndarray]] = {}
    for key, array in safetensors.numpy.load(data).items():
        group, name = key.split(".", 1)
        groups.setdefault(group, {})[name] = array
    return groups


def write_router(folder: Path, manifest: Mapping[str, Any], groups: Groups, onnx: bytes | None = None) -> None:
    weights, manifest = pack(groups), {"format": FORMAT_VERSION, **manifest}
    if onnx:
        manifest["onnx_sha256"] = hashlib.sha256(onnx).hexdigest()
        with replacing(folder / NETWORK) as file:
            file.write(onnx)
    with replacing(folder / WEIGHTS) as file:
        file.write(weights)
    write_text(folder / MANIFEST, json.dumps({**manifest, "sha256": _digest(manifest, weights)}, indent=1) + "\n")


def read_router(folder: Path) -> tuple[dict[str, Any], dict[str, dict[str, np.ndarray]], bytes | None]:
    """The manifest with the `folder` that it is in, the arrays, and the ONNX network if there is one."""
    if (folder / "router" / MANIFEST).is_file():
        folder = folder / "router"
    if not (folder / MANIFEST).is_file():
        raise PuppeteerError(f"there is no router in {folder}; `puppeteer train out=DIR` writes one to DIR/router")
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
        if manifest["format"] > FORMAT_VERSION:
            raise PuppeteerError(f"{folder} has format {manifest['format']}, newer than this release reads; upgrade it")
        digest, weights = manifest.pop("sha256"), (folder / WEIGHTS).read_bytes()
        onnx = (folder / NETWORK).read_bytes() if "onnx_sha256" in manifest else None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise PuppeteerError(f"cannot read the router in {folder}: {error!r}") from error
    swapped = onnx is not None and hashlib.sha256(onnx).hexdigest() != manifest["onnx_sha256"]
    if swapped or digest != _digest(manifest, weights):
        raise PuppeteerError(f"the router in {folder} was damaged or edited after it was saved; copy it again")
    return manifest | {"folder": folder}, unpack(weights), onnx


def _digest(manifest: Mapping[str, Any], weights: bytes) -> str:
    return hashlib.sha256(json.dumps(manifest, sort_keys=True).encode() + weights).hexdigest()
