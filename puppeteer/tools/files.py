"""The `files` tool: replies with the text of the named file of one folder."""

import asyncio
import difflib

from puppeteer.models.types import Reply, Request
from puppeteer.tools.folder import Folder


class FilesTool:
    def __init__(self, folder: Folder, max_characters: int) -> None:
        self.folder, self.max_characters = folder, max_characters

    async def complete(self, request: Request) -> Reply:
        return await asyncio.to_thread(self._read, request.messages[-1]["content"])

    def _read(self, written: str) -> Reply:
        name = written.strip().strip("`'\"").removeprefix("./")
        if name not in self.folder.files:
            nearest = difflib.get_close_matches(name[:200], self.folder.files, n=20, cutoff=0)
            return Reply(f"There is no such file. The nearest names: {', '.join(nearest)}", finish="error")
        text = self.folder.text(name, 4 * self.max_characters + 8)  # a character takes at most four bytes
        if text is None:
            return Reply(f"{name} is not a text file.", finish="error")
        return Reply(text[: self.max_characters], finish="length" if len(text) > self.max_characters else "stop")

    async def aclose(self) -> None:
        pass
