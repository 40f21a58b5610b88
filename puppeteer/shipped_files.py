"""Where the shipped environments and configs are: inside the package once installed, beside it in a checkout."""

from pathlib import Path


def shipped(folder: str) -> Path:
    package = Path(__file__).parent
    return (package / "shipped" if (package / "shipped").is_dir() else package.parent) / folder
