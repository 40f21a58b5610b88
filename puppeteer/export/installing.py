"""Putting a finished export into its folder. An earlier export there stays whole until the new one is on the disk."""

import os
import shutil
from collections.abc import Iterable
from pathlib import Path

from puppeteer.export.card import CARD
from puppeteer.router.errors import PuppeteerError
from puppeteer.router.storage import MANIFEST

# Folders within `out`, so on the same disk. The first is being filled; the second is being moved into place.
_COPYING, _MOVING = ".export-copying", ".export-moving"


def check_free(out: Path) -> None:
    """`out` may be new or empty, or hold an earlier export, even one that was interrupted."""
    if not out.exists() or (out / _MOVING).is_dir():
        return
    earlier = all((out / name).is_file() for name in (MANIFEST, CARD, "router/__init__.py"))
    if not earlier and (not out.is_dir() or any(entry.name != _COPYING for entry in out.iterdir())):
        raise PuppeteerError(f"{out} holds something other than an export; give out= a new or empty folder")


def install(folder: Path, out: Path, stale: Iterable[str]) -> None:
    """Replace the export in `out` with `folder`, and remove the `stale` files. The user's other files there stay."""
    copying, moving = out / _COPYING, out / _MOVING
    shutil.rmtree(copying, ignore_errors=True)
    try:
        shutil.copytree(folder, copying, copy_function=_copy_to_disk)
        moving.mkdir(exist_ok=True)
        # From here on there are only renames and removals, which need no room.
        shutil.rmtree(moving / "router", ignore_errors=True)
        if (out / "router").exists():
            (out / "router").rename(moving / "router")
        for name in stale:
            if not (copying / name).exists():
                (out / name).unlink(missing_ok=True)
        for entry in sorted(copying.iterdir(), key=lambda entry: entry.name == MANIFEST):
            entry.replace(out / entry.name)
        shutil.rmtree(moving)
    finally:
        shutil.rmtree(copying, ignore_errors=True)


def _copy_to_disk(source: str, target: str) -> None:
    """Some file systems report a full disk only when they are made to write."""
    shutil.copyfile(source, target)
    with Path(target).open("rb+") as file:
        os.fsync(file.fileno())
