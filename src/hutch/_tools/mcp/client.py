"""The tools of MCP servers, for blocking code."""

from __future__ import annotations

import atexit
import functools
import threading
from collections.abc import Coroutine, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from hutch._control.threads import schedule, wait
from hutch._tools.mcp.server import McpServerConfig
from hutch._tools.mcp.tool import MCPTool
from hutch._tools.names import identifier
from hutch._tools.tool import Tool
from hutch._values.extras import require

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from hutch._tools.mcp.connection import McpConnection

T = TypeVar("T")

_DEFAULT_SECONDS = 60
_ADAPTER_OPTIONS = ("connect_timeout", "client_session_timeout_seconds")
_RESERVED = (
    *("final_answer", "parallel", "help", "print", "__builtins__"),
    # A tool would hide the built-in of its name, and little code does without these.
    *("bool", "dict", "float", "int", "len", "list", "range", "set", "str", "tuple"),
)


class MCPClient:
    """Connects at once to one or more MCP servers. As a context manager it gives their tools.

    Args:
        server_parameters: `mcp.StdioServerParameters`, a dict with `command` (and `args`, `env`, `cwd`), a
            dict with `url` (and `transport`, `headers`), or a list of these.
        adapter_kwargs: `connect_timeout`, and `client_session_timeout_seconds` as another name for `timeout`.
        structured_output: False gives the server's text where it would give Python values.
        timeout: The seconds that a call may take, 60 by default. A tool's own `timeout` overrides it.
    """

    def __init__(
        self,
        server_parameters: Any,
        adapter_kwargs: Mapping[str, Any] | None = None,
        structured_output: bool | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        given = server_parameters if isinstance(server_parameters, list | tuple) else [server_parameters]
        self._servers = [McpServerConfig.parse(parameters) for parameters in given]
        options = dict(adapter_kwargs or {})
        if unknown := sorted(options.keys() - _ADAPTER_OPTIONS):
            raise TypeError(f"adapter_kwargs takes {' and '.join(_ADAPTER_OPTIONS)}, not {unknown}.")
        limit = options.get("client_session_timeout_seconds") if timeout is None else timeout
        self._timeout = _as_seconds(limit, "timeout")
        self._connect_timeout = _as_seconds(options.get("connect_timeout"), "connect_timeout")
        self._structured = structured_output is not False
        self._lock = threading.RLock()
        self._loop: AbstractEventLoop | None = None
        self._connections: list[McpConnection] = []
        self._tools: list[Tool] | None = None
        self.connect()

    def connect(self) -> None:
        """Connect, unless already connected. Tools from before a `disconnect` work again."""
        require("mcp", extra="mcp", feature="MCPClient")
        from hutch._tools.mcp.connection import McpConnection

        with self._lock:
            if self._loop is not None:
                return
            self._loop = _start_loop()
            self._connections = [McpConnection(server, self._connect_timeout) for server in self._servers]
            atexit.register(self.disconnect)
            try:
                listings = self._run(_together([one.list_tools() for one in self._connections]))
                self._tools = self._make_tools(listings)
            except BaseException:
                self.disconnect()
                raise

    def disconnect(
        self, exc_type: object = None, exc_value: object = None, exc_traceback: object = None
    ) -> None:
        """Close the connections, and end the servers that this client started."""
        with self._lock:
            loop, self._loop, self._tools = self._loop, None, None
            if loop is None:
                return
            atexit.unregister(self.disconnect)
            try:
                schedule(_shut_down(self._connections), loop).result()  # Even in a cancelled run.
            finally:
                loop.call_soon_threadsafe(loop.stop)

    def get_tools(self) -> list[Tool]:
        """The tools that the servers had when the client connected."""
        if self._tools is None:
            raise ValueError("This MCPClient is disconnected. Call its connect() first.")
        return self._tools

    def __enter__(self) -> list[Tool]:
        self.connect()
        return self.get_tools()

    def __exit__(self, *exc_info: object) -> None:
        self.disconnect()

    def _make_tools(self, listings: Sequence[Sequence[Any]]) -> list[Tool]:
        declared = [(position, tool) for position, listing in enumerate(listings) for tool in listing]
        names: dict[int, str] = {}
        taken = set(_RESERVED)
        # A name that is fit for Python as it stands has the first claim.
        for index in sorted(
            range(len(declared)), key=lambda i: identifier(declared[i][1].name) != declared[i][1].name
        ):
            position, tool = declared[index]
            prefix = self._servers[position].name if identifier(tool.name) in taken else ""
            names[index] = identifier(f"{prefix}_{tool.name}" if prefix else tool.name, taken)
            taken.add(names[index])
        return [
            MCPTool(names[index], tool, functools.partial(self._call, position), self._structured)
            for index, (position, tool) in enumerate(declared)
        ]

    def _call(self, position: int, name: str, arguments: dict[str, Any], timeout: float | None) -> Any:
        connection = self._connections[position]
        server = connection.server
        result = self._run(connection.call(name, arguments, timeout or server.timeout or self._timeout))
        for block in result.content if result.is_error else ():
            if block.type == "text":
                block.text = server.redact(block.text)
        return result

    def _run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        from concurrent.futures import CancelledError

        with self._lock:
            if self._loop is None:
                coroutine.close()
                raise ConnectionError(
                    "This tool's MCPClient is disconnected. Use the tools inside its `with` block, "
                    "or call its connect()."
                )
            future = schedule(coroutine, self._loop)
        try:
            return wait(future)
        except CancelledError:
            raise ConnectionError("The MCPClient was disconnected during the call.") from None


def _as_seconds(value: Any, name: str) -> float:
    seconds = _DEFAULT_SECONDS if value is None else getattr(value, "total_seconds", lambda: value)()
    if not isinstance(seconds, int | float) or not seconds > 0:
        raise ValueError(f"{name} must be a number of seconds above 0, not {value!r}.")
    return seconds


def _start_loop() -> AbstractEventLoop:
    """A loop of the client's own: on a shared one, an async tool that calls an MCP tool would deadlock."""
    import asyncio

    loop = asyncio.new_event_loop()

    def serve() -> None:
        try:
            loop.run_forever()
        finally:
            loop.close()

    threading.Thread(target=serve, name="hutch-mcp", daemon=True).start()
    return loop


async def _together(coroutines: Sequence[Coroutine[Any, Any, T]]) -> list[T]:
    import asyncio

    return await asyncio.gather(*coroutines)


async def _shut_down(connections: Sequence[McpConnection]) -> None:
    """Close the sessions, then end whatever is left on the loop."""
    import asyncio

    await asyncio.gather(*(connection.close() for connection in connections))
    if others := asyncio.all_tasks() - {asyncio.current_task()}:
        for task in others:
            task.cancel()
        await asyncio.wait(others, timeout=5)
    await asyncio.get_running_loop().shutdown_asyncgens()
