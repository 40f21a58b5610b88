"""The `vllm` back end: starts a server at the first call, waits until it is healthy, and stops it on every exit."""

import asyncio
import logging
import os
import re
import secrets
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import httpx2

from puppeteer.models.failures import Transient
from puppeteer.models.keys import quotable
from puppeteer.models.remote import RemoteModel
from puppeteer.models.spec import VllmModel
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError

log = logging.getLogger(__name__)

_RAISED = re.compile(r"\b\w*(?:Error|Exception): .+")


class LaunchedModel:
    """`turn` is shared by a pool's servers: vLLM measures free GPU memory as it starts, so they start one by one."""

    def __init__(self, label: str, spec: VllmModel, folder: Path, turn: asyncio.Lock) -> None:
        self.label, self.spec, self.folder, self._turn = label, spec, folder, turn
        self._key = secrets.token_urlsafe()  # other users of the machine can reach the port
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 (closed in aclose)
        self._explained = ""
        self._supervisor: subprocess.Popen[bytes] | None = None
        self._starting: asyncio.Task[str] | None = None
        self._remote: RemoteModel | None = None

    async def complete(self, request: Request) -> Reply:
        url = await self.start()
        self._remote = self._remote or RemoteModel(self.label, self.spec.name, [url], self._key, self.spec.timeout)
        try:
            return await self._remote.complete(request)
        except Transient:
            self._require_running()
            raise

    async def start(self) -> str:
        """The server's address, once it is healthy."""
        self._starting = self._starting or asyncio.create_task(self._start())
        return await asyncio.shield(self._starting)

    async def _start(self) -> str:
        async with self._turn:
            with socket.create_server(("127.0.0.1", 0)) as probe:
                port = probe.getsockname()[1]
            command = [
                part.replace("{port}", str(port)).replace("{name}", self.spec.name)
                for part in (*self.spec.command, *self.spec.args)
            ]
            log.info("Starting %s for %s", command[0], self.label)
            self._supervisor = subprocess.Popen(
                [sys.executable, "-I", str(Path(__file__).with_name("supervisor.py")), *command],
                stdin=subprocess.PIPE,
                stdout=self._output,
                stderr=subprocess.STDOUT,
                cwd=self.folder,
                env={**os.environ, "VLLM_NO_USAGE_STATS": "1", **self.spec.env, "VLLM_API_KEY": self._key},
                start_new_session=True,  # Ctrl-C must not reach it while calls in flight are finishing
            )
            await self._until_healthy(f"http://127.0.0.1:{port}/health")
        return f"http://127.0.0.1:{port}/v1"

    async def _until_healthy(self, url: str) -> None:
        deadline = time.monotonic() + self.spec.startup_timeout
        async with httpx2.AsyncClient(trust_env=False) as client:
            while time.monotonic() < deadline:
                self._require_running()
                with suppress(httpx2.HTTPError):
                    if (await client.get(url)).status_code == 200:
                        return
                await asyncio.sleep(0.2)
        raise PuppeteerError(
            f"{self.label}: the server was not ready after {self.spec.startup_timeout:g} s; "
            f"raise startup_timeout if it was still loading. {self._explanation()}"
        )

    def _require_running(self) -> None:
        if self._supervisor and self._supervisor.poll() is not None:
            raise PuppeteerError(
                f"{self.label}: the server stopped; check its `command` and `args`. {self._explanation()}"
            )

    def _explanation(self) -> str:
        """The errors that the server logged, and where its whole log is kept."""
        if not self._explained:
            file = self._output.fileno()  # read in place, as the server may still write at the file's position
            output = os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace").replace(self._key, "[key]")
            # vLLM ends with a long traceback that only says to look above, so the cause is seldom in the last lines.
            causes = list(dict.fromkeys(_RAISED.findall(output)))[-5:]
            lines = [quotable(line) for line in (*causes, *output.splitlines()[-3 if causes else -20 :])]
            self._explained = "It wrote:" + "".join(f"\n  {line}" for line in dict.fromkeys(lines))
            with (
                suppress(OSError),  # a full disk must not hide the cause
                tempfile.NamedTemporaryFile(prefix="puppeteer-server-", suffix=".log", delete=False) as kept,
            ):
                kept.write(output.encode())
                self._explained += f"\nIts whole log is in {kept.name}"
        return self._explained

    async def aclose(self) -> None:
        if self._starting:
            self._starting.cancel()
        if self._supervisor and self._supervisor.stdin:
            self._supervisor.stdin.close()
            await asyncio.to_thread(self._supervisor.wait)
        if self._remote:
            await self._remote.aclose()
        self._output.close()
