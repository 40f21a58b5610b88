"""Where torch works, and what to say when that place runs out of memory."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from puppeteer.router.errors import PuppeteerError


def chosen_device(device: str, encoder: bool = False) -> str:
    """`auto` is a GPU for an encoder, but not for the network: a round's transfers would outlast its arithmetic."""
    if device == "auto":
        return "cuda" if encoder and torch.cuda.is_available() else "cpu"
    if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
        raise PuppeteerError(f"device={device}, but torch finds {torch.cuda.device_count()} GPUs; use device=cpu")
    return device


def has_bf16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def free_bytes(device: torch.device) -> int | None:
    """What a GPU has left for this process, as a model server or another run may share it. None for the CPU."""
    if device.type != "cuda":
        return None
    torch.cuda.empty_cache()
    return torch.cuda.mem_get_info(device)[0]


@contextmanager
def memory_for(work: str, fix: str) -> Iterator[None]:
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        # Only torch's GPU allocator has an error class of its own; cuBLAS and the CPU's say so in words.
        said = any(words in str(error) for words in ("out of memory", "ALLOC_FAILED", "can't allocate memory"))
        if not said and not isinstance(error, torch.OutOfMemoryError | MemoryError):
            raise
        raise PuppeteerError(f"out of memory while {work}; {fix}") from error


@contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)
