"""The `search` tool: BM25 over the passages of one folder's text files. The index is built at the first query."""

import asyncio
import logging
import re
from collections.abc import Iterator

import bm25s
import numpy as np

from puppeteer.models.types import Reply, Request
from puppeteer.router.answers.vocabulary import JOINED, UNSPACED, folded, is_joined
from puppeteer.router.errors import PuppeteerError
from puppeteer.tools.folder import Folder
from puppeteer.tools.spec import SearchSpec

logging.getLogger("bm25s").setLevel(logging.WARNING)  # it turns on its own debugging messages

_WORD = re.compile(rf"[{UNSPACED}]|[^\s{UNSPACED}]{{1,100}}")
_TERM = re.compile(rf"[{JOINED}]|[^\W{JOINED}]+")
_PAIR = re.compile(rf"(?=([{JOINED}]{{2}}))")


def _terms(text: str) -> list[str]:
    """The words. Where no space shows a word's end, characters and their pairs stand in: pairs tell 京都 from 東京."""
    text = folded(text)
    return _TERM.findall(text) + (_PAIR.findall(text) if is_joined(text) else [])


def passages(text: str, most_words: int) -> Iterator[str]:
    """Paragraphs, with long ones cut into pieces."""
    for paragraph in re.split(r"\n[ \t\r]*\n", text):
        words = list(_WORD.finditer(paragraph))
        for start in range(0, len(words), most_words):
            yield paragraph[words[start].start() : words[min(start + most_words, len(words)) - 1].end()]


class SearchTool:
    def __init__(self, label: str, folder: Folder, spec: SearchSpec) -> None:
        self.label, self.folder, self.spec = label, folder, spec
        self._passages: list[str] = []
        self._index: bm25s.BM25 | None = None
        self._turn = asyncio.Lock()

    async def complete(self, request: Request) -> Reply:
        async with self._turn:
            return await asyncio.to_thread(self._search, request.messages[-1]["content"])

    def _search(self, query: str) -> Reply:
        self._index = self._index or self._build()
        scores = self._index.get_scores(terms) if (terms := _terms(query)) else np.zeros(0)
        matches = np.flatnonzero(scores > 0)
        best = matches[np.argsort(-scores[matches], kind="stable")[: self.spec.top_k]]
        if not len(best):
            return Reply("No passage matches.", finish="error")
        return Reply("\n\n".join(self._passages[row] for row in best))

    def _build(self) -> bm25s.BM25:
        self._passages = [
            f"[{name}] {passage}"
            for name in self.folder.files
            for passage in passages(self.folder.text(name) or "", self.spec.passage_words)
        ]
        if not self._passages:
            raise PuppeteerError(f"{self.label}: {self.spec.folder} holds no text; convert its files to plain text")
        index = bm25s.BM25()
        index.index([_terms(passage) for passage in self._passages], show_progress=False)
        return index

    async def aclose(self) -> None:
        self._index = None
