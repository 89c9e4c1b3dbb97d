"""The tools that `--tools` and `--mcp` name."""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from typing import Any

from hutch._cli import user_code
from hutch._cli.exit_status import UsageError, as_usage_error
from hutch._tools.spec import as_tool
from hutch._tools.tool import Tool


def load_tools(args: argparse.Namespace, held: ExitStack) -> dict[str, Any]:
    """The tools by name. `held` keeps their MCP servers running."""
    tools: dict[str, Any] = {}
    sources: dict[str, str] = {}
    for source, tool in _each_tool(args, held):
        if tools.setdefault(tool.name, tool) is not tool:
            raise UsageError(f"Both {sources[tool.name]} and {source} have a tool named {tool.name}.")
        sources[tool.name] = source
    return tools


def _each_tool(args: argparse.Namespace, held: ExitStack) -> Iterator[tuple[str, Any]]:
    for word in dict.fromkeys(args.tools or ()):
        with as_usage_error("--tools"):
            tools = _tools_for(word)
        yield from ((word, tool) for tool in tools)
    for path in dict.fromkeys(args.mcp or ()):
        from hutch._tools.mcp.config import load_mcp_config

        try:
            with as_usage_error("--mcp"):
                tools = held.enter_context(load_mcp_config(path))
        except ConnectionError as error:
            raise UsageError(f"--mcp: {error}") from error
        yield from ((path, tool) for tool in tools)


def _tools_for(word: str) -> list[Any]:
    if user_code.is_reference(word):
        return _users_tools(word)
    if "/" in word:
        name = re.sub(r"\W", "_", word.rstrip("/").rpartition("/")[2].lower())
        name = name if name.isidentifier() else f"space_{name}"
        return [Tool.from_space(word, name, f"Calls the Hugging Face Space {word}.")]
    from hutch._builtin_tools.registry import tools_named

    return [tool for name in word.replace(",", " ").split() for tool in tools_named(name)]


def _users_tools(reference: str) -> list[Any]:
    """A function, a tool, a `Tool` subclass, or a list, dict or collection of these."""
    found = user_code.load(user_code.absolute_reference(reference), "--tools")
    if isinstance(found, Mapping):
        return [as_tool(_made(one, reference), name) for name, one in found.items()]
    group = found if callable(found) else getattr(found, "tools", found)
    return [as_tool(_made(one, reference)) for one in (group if isinstance(group, list | tuple) else [group])]


def _made(candidate: Any, reference: str) -> Any:
    if not (isinstance(candidate, type) and hasattr(candidate, "forward")):
        return candidate
    with user_code.running(reference, "--tools"):
        return candidate()
