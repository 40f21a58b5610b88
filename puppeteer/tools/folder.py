"""The files that a tool may see: those listed from one folder. A name from a model is looked up, never opened."""

import hashlib
import os
from dataclasses import dataclass
from pathlib import Path

from puppeteer.router.errors import PuppeteerError


@dataclass(frozen=True)
class Folder:
    files: dict[str, Path]  # by their names inside the folder, sorted
    digest: str  # of names and contents, so a recording survives a move but not an edit

    def text(self, name: str, most_bytes: int = -1) -> str | None:
        """None for a file that is not text."""
        with self.files[name].open("rb") as file:
            content = file.read(most_bytes)
        return None if b"\0" in content else content.decode("utf-8-sig", errors="replace")


def list_folder(root: Path, place: str) -> Folder:
    """Hidden files and links are left out: they are how keys and other folders would get in."""
    if not root.is_dir():
        raise PuppeteerError(f"{place}: there is no folder {root}; `folder` is relative to env.yaml")
    files = {}
    for parent, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".")]
        for path in (Path(parent, name) for name in names if not name.startswith(".")):
            if path.is_file() and not path.is_symlink():
                files[path.relative_to(root).as_posix()] = path
    if not files:
        raise PuppeteerError(f"{place}: {root} holds no files (hidden files and links do not count)")
    files = dict(sorted(files.items()))
    digest = hashlib.sha256()
    for name, path in files.items():
        with path.open("rb") as file:
            digest.update(os.fsencode(name) + b"\0" + hashlib.file_digest(file, "sha256").digest())
    return Folder(files, digest.hexdigest())
