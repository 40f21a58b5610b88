"""The `mcp` tool: one named tool of an MCP server, given the agent's text as one string argument."""

import asyncio
import os
import shutil
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from puppeteer.models import supervisor
from puppeteer.models.failures import Transient
from puppeteer.models.keys import is_local, quotable, read_key
from puppeteer.models.types import Reply, Request
from puppeteer.router.errors import PuppeteerError
from puppeteer.tools.spec import McpSpec


class McpTool:
    """Connects at the first call, and again after the connection is lost."""

    def __init__(self, label: str, spec: McpSpec, folder: Path) -> None:
        self.label, self.spec, self.folder = label, spec, folder
        self._passed = {name: read_key(name, label) for name in spec.pass_env}
        self._key = read_key(spec.api_key_env, label) if spec.api_key_env else None
        self._refused = False
        self._connection: tuple[asyncio.Future[Client], asyncio.Event] | None = None
        self._holders: set[asyncio.Task[None]] = set()

    async def complete(self, request: Request) -> Reply:
        connected, hang_up = connection = self._connection = self._connection or self._connect()
        arguments = {**self.spec.arguments, self.spec.argument: request.messages[-1]["content"]}
        try:
            async with asyncio.timeout(self.spec.timeout):
                client = await asyncio.shield(connected)
                result = await client.call_tool(self.spec.tool, arguments)
        except PuppeteerError:
            raise
        except TimeoutError:
            raise Transient(f"no result in {self.spec.timeout:g} s", maybe_billed=True) from None
        except Exception as error:  # the client raises its transports' errors as they come
            if self._refused:
                raise PuppeteerError(f"{self.label} refused the key; check api_key_env and its variable") from None
            if self.spec.command and isinstance(error, FileNotFoundError | PermissionError):
                raise PuppeteerError(
                    f"{self.label}: cannot start {self.spec.command[0]}: {error.strerror}; correct `command`"
                ) from None
            hang_up.set()
            if self._connection is connection:
                self._connection = None
            raise Transient(self._quotable(error), maybe_billed=not connected.exception()) from None
        text = "\n".join(part.text for part in result.content if part.type == "text")
        for key in filter(None, (self._key, *self._passed.values())):
            text = text.replace(key, "[key]") if len(key) >= 8 else text  # a short value is a setting, not a key
        if result.is_error and self.spec.errors == "retry":
            raise Transient(f"the tool reported an error: {quotable(text)}")
        most = self.spec.max_characters
        return Reply(text[:most], finish="error" if result.is_error else "length" if len(text) > most else "stop")

    def _connect(self) -> tuple["asyncio.Future[Client]", asyncio.Event]:
        connected: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        hang_up = asyncio.Event()

        async def hold() -> None:  # the client must be entered and left by one task
            try:
                async with self._client() as client:
                    if mistake := await self._mismatch(client):
                        connected.set_exception(mistake)
                    else:
                        connected.set_result(client)
                    await hang_up.wait()
            except Exception as error:
                if not connected.done():
                    connected.set_exception(error)

        holder = asyncio.create_task(hold())
        self._holders.add(holder)
        holder.add_done_callback(self._holders.discard)
        return connected, hang_up

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[Client]:
        async with AsyncExitStack() as stack:
            if self.spec.command:
                program, *args = self._supervised(self.spec.command)
                client = Client(StdioServerParameters(command=program, args=args, env=self._passed, cwd=self.folder))
            else:
                assert self.spec.url
                http = httpx2.AsyncClient(
                    headers={"authorization": f"Bearer {self._key}"} if self._key else {},
                    timeout=None,
                    trust_env=not is_local(self.spec.url),
                    event_hooks={"response": [self._note_refusal]},
                )
                await stack.enter_async_context(http)
                client = Client(streamable_http_client(self.spec.url, http_client=http))
            yield await stack.enter_async_context(client)

    def _supervised(self, command: Sequence[str]) -> Sequence[str]:
        """A server that is busy, or that ignores the end of its input, must still end when this process does."""
        program = str(self.folder / command[0]) if os.sep in command[0] else command[0]
        if os.name != "posix" or not shutil.which(program):  # starting a missing program directly names the cause
            return command
        return [sys.executable, "-I", supervisor.__file__, "--stdio", *command]

    async def _note_refusal(self, response: httpx2.Response) -> None:
        self._refused |= response.status_code in (401, 403)

    async def _mismatch(self, client: Client) -> PuppeteerError | None:
        page = await client.list_tools()
        tools = {tool.name: tool for tool in page.tools}
        while page.next_cursor:
            page = await client.list_tools(cursor=page.next_cursor)
            tools |= {tool.name: tool for tool in page.tools}
        if self.spec.tool not in tools:
            return PuppeteerError(f'{self.label}: the server has no tool "{self.spec.tool}"; it has {", ".join(tools)}')
        schema = tools[self.spec.tool].input_schema
        given, taken = {self.spec.argument, *self.spec.arguments}, schema.get("properties") or {}
        if (taken and given - set(taken)) or set(schema.get("required") or ()) - given:
            return PuppeteerError(
                f"{self.label}: {self.spec.tool} takes {', '.join(taken)} and requires "
                f"{', '.join(schema.get('required') or ['none'])}; correct `argument` and `arguments`"
            )
        return None

    def _quotable(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        return quotable(f"{type(error).__name__}: {error}", self._key, *self._passed.values())

    async def aclose(self) -> None:
        if self._connection:
            connected, hang_up = self._connection
            hang_up.set()
            if not connected.done():
                for holder in self._holders:
                    holder.cancel()
        await asyncio.gather(*self._holders, return_exceptions=True)
