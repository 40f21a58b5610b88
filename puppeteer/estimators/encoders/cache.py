"""Each distinct text is encoded once. Vectors are kept in SQLite, under hashes of their texts.

A file belongs to one model, length and precision. Each chunk is a transaction, so a kill loses only the last.
"""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from tqdm import tqdm

from puppeteer.router.errors import PuppeteerError
from puppeteer.router.policy.encoder import Encoder

# Yields the indices of some of the texts with their vectors, until all are done.
Encode = Callable[[Sequence[str]], Iterator[tuple[np.ndarray, np.ndarray]]]

_CHUNK = 500  # keys in one query, and texts in one transaction of a router's encoder


def cache_folder(identity: str) -> Path:
    root = os.environ.get("PUPPETEER_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "puppeteer"
    folder = Path(root).expanduser() / identity
    with _advice(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)  # a vector tells much of its text
    return folder


def encoded_once(encode: Encode, width: int, texts: Sequence[str], path: Path | None) -> np.ndarray:
    """[texts, width]. Without a path, nothing is kept."""
    places: dict[str, int] = {}
    place = np.array([places.setdefault(text, len(places)) for text in texts], np.intp)
    distinct, vectors = list(places), np.empty((len(places), width), np.float32)
    keys = [hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).digest() for text in distinct]
    missing = _fill(path, keys, vectors) if path else np.arange(len(keys))
    with (
        ThreadPoolExecutor(1) as writer,  # so that the device goes on meanwhile
        tqdm(total=len(missing), desc="Encoding", unit="text", disable=None, delay=3, leave=False) as bar,
    ):
        writing: Future[None] = writer.submit(lambda: None)
        for at, found in encode([distinct[index] for index in missing]):
            vectors[missing[at]] = found
            if path:
                writing.result()
                writing = writer.submit(_put, path, [keys[index] for index in missing[at]], found)
            bar.update(len(at))
        writing.result()
    return vectors[place]


def vectors_in_use(encoder: Encoder, texts: Sequence[str]) -> np.ndarray:
    """What a saved router's encoder gives, through the cache."""

    def encode(new: Sequence[str]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        for start in range(0, len(new), _CHUNK):
            some = new[start : start + _CHUNK]
            yield start + np.arange(len(some)), encoder(some)

    identity = hashlib.sha256(json.dumps(encoder.described(), sort_keys=True).encode()).hexdigest()[:32]
    return encoded_once(encode, encoder([""]).size, texts, cache_folder(identity) / "vectors-fp32.sqlite")


def _fill(path: Path, keys: list[bytes], vectors: np.ndarray) -> np.ndarray:
    """Copy in the vectors that the file has, and return the indices of the others."""
    missing = {key: index for index, key in enumerate(keys)}
    with _opened(path) as file:
        for start in range(0, len(keys), _CHUNK):
            some = keys[start : start + _CHUNK]
            for key, vector in file.execute(f"SELECT * FROM vectors WHERE key IN ({','.join('?' * len(some))})", some):
                vectors[missing.pop(key)] = np.frombuffer(vector, "<f4")
    return np.array(list(missing.values()), np.intp)


def _put(path: Path, keys: list[bytes], vectors: np.ndarray) -> None:
    rows = zip(keys, map(np.ndarray.tobytes, vectors.astype("<f4")), strict=True)
    with _opened(path) as file, file:
        file.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)


@contextmanager
def _opened(path: Path) -> Iterator[sqlite3.Connection]:
    with _advice(path), closing(sqlite3.connect(path, timeout=600)) as file:  # the runs of a sweep share it
        file.execute("CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB NOT NULL)")
        yield file


@contextmanager
def _advice(path: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error, ValueError) as error:
        raise PuppeteerError(
            f"cannot use the cache {path}: {error}; delete it, or set PUPPETEER_CACHE to another folder"
        ) from error
