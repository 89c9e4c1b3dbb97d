"""A connection to one MCP server that mends itself. All of it runs on one event loop."""

from __future__ import annotations

import asyncio
import os
import tempfile
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import IO, Any, TypeVar

import anyio
import httpx2
from mcp import Client
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from hutch._tools.mcp.server import McpServerConfig
from hutch._values.text import printable

T = TypeVar("T")

_PROBE_SECONDS = 3
_CLOSE_SECONDS = 8
_STDERR_BYTES = 600
_MAX_PAGES = 1000


class _Undelivered(ConnectionError):
    """The server did not act on a request, so it is safe to send again."""


class _McpSession:
    """One life of a connection. A single task holds it open, since the SDK's task groups demand that."""

    def __init__(self, server: McpServerConfig) -> None:
        self._server = server
        self._ready: asyncio.Future[Client] = asyncio.get_running_loop().create_future()
        self._ending = asyncio.Event()
        self._error: BaseException | None = None
        self._last_words = ""
        self._task = asyncio.create_task(self._hold())

    @property
    def is_over(self) -> bool:
        return self._ending.is_set()

    async def _hold(self) -> None:
        with tempfile.TemporaryFile("w+", errors="replace") as stderr:
            try:
                transport = self._watched_streams(stderr)
                async with Client(transport, cache=None, validate_tool_results=False) as client:
                    self._ready.set_result(client)
                    await self._ending.wait()
            except Exception as error:
                self._error = _first_cause(error)
            finally:
                self._ending.set()
                stderr.seek(max(0, os.fstat(stderr.fileno()).st_size - 8 * _STDERR_BYTES))
                self._last_words = self._server.redact(stderr.read())[-_STDERR_BYTES:].strip()

    @asynccontextmanager
    async def _watched_streams(self, stderr: IO[str]) -> AsyncIterator[Any]:
        """The server's streams, relayed so that its death is noticed between calls too."""
        send, receive = anyio.create_memory_object_stream[Any]()

        async def relay(source: Any) -> None:
            with send:
                try:
                    async for message in source:
                        await send.send(message)
                except (anyio.ClosedResourceError, anyio.BrokenResourceError):
                    pass  # The session is closing.
                finally:
                    self._ending.set()

        async with self._server.streams(stderr) as (read, write), anyio.create_task_group() as group:
            group.start_soon(relay, read)
            with receive:
                yield receive, write
            group.cancel_scope.cancel()

    async def started(self) -> None:
        either: list[asyncio.Future[Any]] = [self._ready, self._task]
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if not self._ready.done():
            raise ConnectionError(f"{self._server.label} cannot be reached: {self._cause()}")

    async def request(self, send: Callable[[Client], Coroutine[Any, Any, T]]) -> T:
        call = asyncio.create_task(send(self._ready.result()))
        try:
            await asyncio.wait([call, self._task], return_when=asyncio.FIRST_COMPLETED)
        finally:
            call.cancel()
        error = call.exception() if call.done() else ConnectionError()
        if error is None:
            return call.result()
        is_forgotten = isinstance(error, SessionNotFoundError)
        if not is_forgotten and not isinstance(error, ConnectionClosedError | ConnectionError):
            raise RuntimeError(f"{self._server.label} failed: {self._server.redact(str(error))}")
        await self.close()
        if is_forgotten or isinstance(self._error, httpx2.ConnectError):
            raise _Undelivered(f"{self._server.label} cannot be reached: {self._cause()}")
        raise ConnectionError(
            f"{self._server.label} was lost during the call, which may or may not have taken effect. "
            f"The next call reconnects. Cause: {self._cause()}"
        )

    async def close(self) -> None:
        self._ending.set()
        if not self._ready.done():
            self._task.cancel()
        if (await asyncio.wait([self._task], timeout=_CLOSE_SECONDS))[1]:
            self._task.cancel()

    def _cause(self) -> str:
        error = self._error
        text = (
            self._server.redact(str(error) or type(error).__name__) if error else "it closed the connection"
        )
        if isinstance(error, FileNotFoundError):
            text += ". Install the program, or give its full path as 'command'"
        return printable(f"{text}. It last wrote: {self._last_words}" if self._last_words else f"{text}.")


def _first_cause(error: BaseException) -> BaseException:
    return _first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


class McpConnection:
    def __init__(self, server: McpServerConfig, connect_timeout: float) -> None:
        self.server = server
        self._connect_timeout = connect_timeout
        self._session: _McpSession | None = None
        self._lock = asyncio.Lock()
        self._is_closed = False
        self._is_suspect = False
        """Whether the last call was given up on."""

    async def list_tools(self) -> list[Any]:
        try:
            return await self._request(_all_tools, self._connect_timeout)
        except TimeoutError:
            raise ConnectionError(f"{self.server.label} did not list its tools in time.") from None

    async def call(self, name: str, arguments: dict[str, Any], timeout: float) -> Any:
        try:
            return await self._request(lambda client: client.call_tool(name, arguments), timeout)
        except TimeoutError:
            raise TimeoutError(
                f"{self.server.label} gave no answer to {name} within {timeout:g} seconds. The call may or "
                "may not take effect. If the server is stuck, the next call reconnects."
            ) from None

    async def close(self) -> None:
        self._is_closed = True
        if self._session is not None:
            await self._session.close()

    async def _request(self, send: Callable[[Client], Coroutine[Any, Any, T]], timeout: float) -> T:
        try:
            return await self._attempt(send, timeout)
        except _Undelivered:
            return await self._attempt(send, timeout)

    async def _attempt(self, send: Callable[[Client], Coroutine[Any, Any, T]], timeout: float) -> T:
        session = await self._live_session()
        try:
            result = await asyncio.wait_for(session.request(send), timeout)
        except (TimeoutError, asyncio.CancelledError):
            self._is_suspect = True
            raise
        self._is_suspect = False
        return result

    async def _live_session(self) -> _McpSession:
        async with self._lock:
            if self._session is not None and (self._session.is_over or await self._is_stuck(self._session)):
                await self._session.close()
                self._session = None
            if self._is_closed:
                raise ConnectionError(f"{self.server.label} was disconnected.")
            if self._session is None:
                self._session, self._is_suspect = _McpSession(self.server), False
            try:
                await asyncio.wait_for(self._session.started(), self._connect_timeout)
            except TimeoutError:
                await self._session.close()
                raise ConnectionError(
                    f"{self.server.label} did not answer within {self._connect_timeout:g} seconds. "
                    "Check that it speaks MCP, or raise adapter_kwargs={'connect_timeout': ...}."
                ) from None
            return self._session

    async def _is_stuck(self, session: _McpSession) -> bool:
        """One slow tool is no reason to lose the server's state, so ask it something easy first."""
        if not self._is_suspect:
            return False
        try:
            await asyncio.wait_for(session.request(lambda client: client.list_tools()), _PROBE_SECONDS)
        except (OSError, RuntimeError):
            return True
        return False


async def _all_tools(client: Client) -> list[Any]:
    if client.server_capabilities.tools is None:
        return []
    tools: list[Any] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await client.list_tools(cursor=cursor)
        tools += page.tools
        if not (cursor := page.next_cursor):
            return tools
    raise RuntimeError(f"its list of tools has over {_MAX_PAGES} pages")
