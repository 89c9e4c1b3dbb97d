"""What a server offers: its instructions, its tools, and two more tools for its resources."""

from __future__ import annotations

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

from mcp import Client
from mcp.shared.exceptions import MCPError
from mcp_types import METHOD_NOT_FOUND, CallToolResult, EmbeddedResource, TextContent, Tool, ToolAnnotations
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

logger = logging.getLogger("hutch")

_MAX_PAGES = 1000
_PEEK_SECONDS = 5
_DISPENSABLE = ("outputSchema", "icons", "execution", "_meta")
_READ_ONLY = ToolAnnotations(read_only_hint=True)

LIST_RESOURCES = Tool(
    name="list_resources",
    description="Lists the documents and data that the server offers. Each has a `uri`, or a `uri_template` "
    "to fill in.",
    input_schema={"type": "object"},
    annotations=_READ_ONLY,
)
READ_RESOURCE = Tool(
    name="read_resource",
    description="Reads one of the server's resources, by a `uri` from their list or from a tool's result.",
    input_schema={"type": "object", "properties": {"uri": {"type": "string"}}, "required": ["uri"]},
    annotations=_READ_ONLY,
)


class Listing(NamedTuple):
    instructions: str
    tools: list[Tool]
    resource_tools: list[Tool]


async def read_listing(client: Client) -> Listing:
    has_tools = client.server_capabilities.tools is not None
    return Listing(
        (client.instructions or "").strip(),
        await _all_pages(client.list_tools, "tools") if has_tools else [],
        [LIST_RESOURCES, READ_RESOURCE] if await _has_resources(client) else [],
    )


async def call_tool(
    client: Client, tool: Tool, arguments: dict[str, Any], on_progress: Any
) -> CallToolResult:
    if tool is READ_RESOURCE:
        contents = (await client.read_resource(arguments["uri"])).contents
        return CallToolResult(content=[EmbeddedResource(resource=one) for one in contents])
    if tool is LIST_RESOURCES:
        keys = {"uri", "uri_template", "name", "title", "description", "mime_type", "size"}
        found = [one.model_dump(include=keys, exclude_none=True) for one in await _resources(client)]
        return CallToolResult(content=[TextContent(text=json.dumps(found, ensure_ascii=False))])
    return await client.call_tool(tool.name, arguments, progress_callback=on_progress)


def mend_tools(page: dict[str, Any], version: str, label: str) -> None:
    """Make a page of `tools/list` acceptable to the SDK, which refuses it whole for one tool's fault."""

    def fault(tool: Any) -> str | None:
        try:
            validate_server_result("tools/list", version, {**page, "tools": [tool]})
        except ValidationError as error:
            first = error.errors()[0]
            is_the_tools = first["loc"][:1] == ("tools",)
            return f"{'.'.join(map(str, first['loc'][2:]))}: {first['msg']}" if is_the_tools else None
        return None

    kept = []
    for tool in page["tools"]:
        if isinstance(tool, dict) and isinstance(schema := tool.get("inputSchema") or {}, dict):
            tool = {**tool, "inputSchema": {**schema, "type": schema.get("type") or "object"}}
            if fault(tool):
                tool = {key: value for key, value in tool.items() if key not in _DISPENSABLE}
        if problem := fault(tool):
            name = tool.get("name") if isinstance(tool, dict) else None
            logger.warning("%s declares the tool %r wrongly, so it is left out. %s", label, name, problem)
        else:
            kept.append(tool)
    page["tools"] = kept


async def _has_resources(client: Client) -> bool:
    """The SDK's servers claim the capability even when they have none."""
    if client.server_capabilities.resources is None:
        return False
    try:
        async with asyncio.timeout(_PEEK_SECONDS):
            page = await client.list_resources()
            return bool(page.resources or page.next_cursor or await _templates(client))
    except Exception as error:  # That is no reason to lose its tools.
        return isinstance(error, TimeoutError)  # A slow list is likely a long one.


async def _resources(client: Client) -> list[Any]:
    return [*await _all_pages(client.list_resources, "resources"), *await _templates(client)]


async def _templates(client: Client) -> list[Any]:
    try:
        return await _all_pages(client.list_resource_templates, "resource_templates")
    except MCPError as error:
        if error.code != METHOD_NOT_FOUND:
            raise
        return []


async def _all_pages(fetch: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
    items: list[Any] = []
    cursor = None
    for _ in range(_MAX_PAGES):
        page = await fetch(cursor=cursor)
        items += getattr(page, field)
        if not (cursor := page.next_cursor):
            return items
    raise RuntimeError(f"its list of {field} has over {_MAX_PAGES} pages")
