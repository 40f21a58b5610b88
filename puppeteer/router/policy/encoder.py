"""A transformer in use: a tokenizer and an ONNX graph that turn a text into a vector, with no torch.

Stored routers hold weights for these vectors, so a change here is a change of the router format.
"""

import asyncio
import hashlib
import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import PuppeteerError
from ..files import replacing
from .onnx_network import session

GRAPH, GRAPH_WEIGHTS, TOKENIZER = FILES = ("encoder.onnx", "encoder.onnx.data", "tokenizer.json")
INPUT, OUTPUT = "tokens", "vector"

_CHARACTERS = 32  # a token is hardly ever longer, so the rest of a long text need not be tokenised
_REMEMBERED = 4096  # vectors; an episode that is resumed reads its texts again
# One is enough, as the graph uses every core. asyncio's own threads may all be waiting for agents.
_THREAD = ThreadPoolExecutor(1, thread_name_prefix="encoder")


class Tokenizer:
    """Of a text with too many tokens, it keeps the first and the last: a reply's answer is at its end."""

    def __init__(self, definition: str, max_tokens: int) -> None:
        try:
            import tokenizers
        except ImportError as error:
            raise PuppeteerError("this router reads text with a transformer: pip install tokenizers") from error
        self.definition, self.max_tokens = definition, max_tokens
        self._tokenizer = tokenizers.Tokenizer.from_str(definition)
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = True  # so that "[SEP]" in a reply stays text

    def __call__(self, texts: Sequence[str]) -> list[list[int]]:
        most = self.max_tokens
        valid = [_ends(text, _CHARACTERS * most).encode(errors="replace").decode() for text in texts]
        return [_ends(found.ids, most) or [0] for found in self._tokenizer.encode_batch_fast(valid)]


class Encoder:
    """The files in a folder. It reads one text at a time, so a vector depends on nothing else. Threads can share it."""

    def __init__(self, folder: Path, name: str, max_tokens: int, sha256: Mapping[str, str] | None = None) -> None:
        self.folder, self.name = folder.resolve(), name
        try:
            self.sha256 = {file: _digest(folder / file) for file in FILES}
        except OSError as error:
            raise PuppeteerError(f"cannot read the encoder in {folder}: {error}; copy the whole router") from error
        if sha256 not in (None, self.sha256):
            raise PuppeteerError(f"the encoder in {folder} was damaged or edited after it was saved; copy it again")
        self.tokenizer = Tokenizer((folder / TOKENIZER).read_text("utf-8"), max_tokens)
        graph = session(str(folder / GRAPH), threads=0)

        @lru_cache(_REMEMBERED)
        def run(tokens: tuple[int, ...]) -> np.ndarray:
            return graph.run([OUTPUT], {INPUT: np.array([tokens], np.int64)})[0][0]

        self._run = run

    def __call__(self, texts: Sequence[str]) -> np.ndarray:
        """[texts, width], each of length 1."""
        return np.array([self._run(tuple(tokens)) for tokens in self.tokenizer(texts)])

    def described(self) -> dict[str, Any]:
        """With the folder, the arguments that give this encoder again."""
        return {"name": self.name, "max_tokens": self.tokenizer.max_tokens, "sha256": self.sha256}

    def copy_to(self, folder: Path) -> None:
        for file in FILES:
            with (self.folder / file).open("rb") as source, replacing(folder / file) as copy:
                shutil.copyfileobj(source, copy)


async def in_background(read: Callable[..., object], *arguments: object) -> None:
    await asyncio.get_running_loop().run_in_executor(_THREAD, read, *arguments)


def _ends(sequence: Any, most: int) -> Any:
    return sequence if len(sequence) <= most else sequence[: most // 2] + sequence[most // 2 - most :]


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
