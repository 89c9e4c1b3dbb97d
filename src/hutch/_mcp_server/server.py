"""One blocking function as the only tool of an MCP server, on standard input and output."""

from __future__ import annotations

import base64
import json
from collections.abc import Callable, Sequence
from concurrent import futures
from dataclasses import dataclass
from typing import Any, TextIO

from hutch._control import threads
from hutch._control.cancel import CancelToken, Stop, using_token
from hutch._values.extras import require
from hutch._values.text import error_text
from hutch._worker.png import encode_png

Progress = Callable[[str], object]

_SECONDS_TO_STOP = 10


@dataclass(frozen=True)
class McpReply:
    """`images` are PIL images. `data` is the same result as JSON data, for clients that read it."""

    text: str
    is_error: bool = False
    images: Sequence[Any] = ()
    data: dict[str, Any] | None = None


@dataclass(frozen=True)
class ServedTool:
    """A tool of one text parameter. `answer` runs on a thread, and stops on `current_token()`."""

    name: str
    description: str
    parameter: str
    parameter_description: str
    answer: Callable[[str, Progress], McpReply]


def require_sdk() -> None:
    require("mcp", extra="mcp", feature="hutch mcp")


def serve(tool: ServedTool, stdout: TextIO) -> None:
    """Serve until the client leaves. Calls that are still under way are then cancelled."""
    import asyncio

    server = _McpServer(tool)
    try:
        # Reading standard input cannot be interrupted, so the main thread stays out of it, free for signals.
        threads.wait(threads.spawn(asyncio.run, server.run(stdout)))
    finally:
        server.stop_calls()


class _McpServer:
    def __init__(self, tool: ServedTool) -> None:
        self._tool = tool
        self._calls: dict[futures.Future[McpReply], CancelToken] = {}

    async def run(self, stdout: TextIO) -> None:
        from importlib.metadata import version

        import anyio
        from mcp.server.lowlevel import Server
        from mcp.server.stdio import stdio_server

        server = Server("hutch", version=version("hutch"), on_list_tools=self._list, on_call_tool=self._call)
        wire = open(stdout.fileno(), "w", encoding="utf-8", newline="\n", closefd=False)  # noqa: SIM115
        async with stdio_server(stdout=anyio.wrap_file(wire)) as (reader, writer):
            await server.run(reader, writer, server.create_initialization_options())

    def stop_calls(self) -> None:
        calls = self._calls.copy()
        for token in calls.values():
            token.cancel()
        futures.wait(calls, _SECONDS_TO_STOP)

    async def _list(self, context: Any, params: Any) -> Any:
        from mcp import types

        tool = self._tool
        schema = {
            "type": "object",
            "properties": {tool.parameter: {"type": "string", "description": tool.parameter_description}},
            "required": [tool.parameter],
            "additionalProperties": False,
        }
        listed = types.Tool(name=tool.name, description=tool.description, input_schema=schema)
        return types.ListToolsResult(tools=[listed])

    async def _call(self, context: Any, params: Any) -> Any:
        tool, arguments = self._tool, params.arguments or {}
        text = arguments.get(tool.parameter)
        if params.name != tool.name:
            return _result(McpReply(f"There is no tool {params.name!r}. Call {tool.name}.", is_error=True))
        if len(arguments) != 1 or not isinstance(text, str) or not text.strip():
            usage = f"{tool.name} takes one argument, {tool.parameter}, which is text and not empty."
            return _result(McpReply(usage, is_error=True))
        return _result(await self._answer(text, context.session))

    async def _answer(self, text: str, session: Any) -> McpReply:
        import asyncio
        import itertools

        loop, token, count = asyncio.get_running_loop(), CancelToken(), itertools.count(1)

        def progress(message: str) -> None:
            if not token.cancelled:
                threads.schedule(session.report_progress(next(count), message=message), loop)

        def answer() -> McpReply:
            try:
                with using_token(token):
                    return self._tool.answer(text, progress)
            except Stop:
                return McpReply("The call was cancelled.", is_error=True)
            except Exception as error:
                return McpReply(error_text(error), is_error=True)

        call = threads.spawn(answer)
        self._calls[call] = token
        call.add_done_callback(self._calls.pop)
        try:
            return await asyncio.wrap_future(call)
        except asyncio.CancelledError:
            token.cancel()
            raise


def _result(reply: McpReply) -> Any:
    from mcp import types

    content: list[Any] = [types.TextContent(type="text", text=_well_formed(reply.text))]
    content += [
        types.ImageContent(
            type="image", data=base64.b64encode(encode_png(one)).decode(), mime_type="image/png"
        )
        for one in reply.images
    ]
    if reply.data is None:
        return types.CallToolResult(content=content, is_error=reply.is_error)
    data = json.loads(_well_formed(json.dumps(reply.data, ensure_ascii=False)))
    return types.CallToolResult(content=content, is_error=reply.is_error, structured_content=data)


def _well_formed(text: str) -> str:
    """Python text may hold half of a surrogate pair, which the wire cannot."""
    return text.encode(errors="replace").decode()
