"""The `mcpServers` file that MCP clients share."""

from __future__ import annotations

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hutch._tools.mcp.client import MCPClient
from hutch._tools.mcp.server import McpServerConfig
from hutch._tools.tool import Tool
from hutch._values.decoding import DecodingError, decode

logger = logging.getLogger("hutch")

_MAX_BYTES = 8 * 2**20
_KEYS = {"command", "args", "env", "cwd", "url", "headers", "transport", "oauth"}
_OTHER_SPELLINGS = {"type": "transport", "transporttype": "transport", "serverurl": "url", "httpurl": "url"}
_STRING = r'("(?:[^"\\\n]|\\.)*")'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?\*/", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])")
_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^}]*))?\}")


@contextmanager
def load_mcp_config(path: str | os.PathLike[str]) -> Iterator[list[Tool]]:
    """Start or reach every server in the file, and give all of their tools for the `with` block."""
    with MCPClient(read_servers(Path(path))) as tools:
        yield tools


def read_servers(path: Path) -> list[McpServerConfig]:
    entries = _server_entries(_read_json(path))
    if not isinstance(entries, dict) or not entries:
        raise ValueError(
            f'{path} lists no servers. It should hold {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.'
        )
    servers = []
    for name, entry in entries.items():
        try:
            if server := _read_server(name, entry):
                servers.append(server)
        except ValueError as error:
            raise ValueError(f"{path}, server {name!r}: {error}") from None
    return servers


def _read_json(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise type(error)(f"The MCP configuration {path} cannot be read: {error.strerror}.") from None
    if len(content) > _MAX_BYTES:
        raise ValueError(
            f"{path} is larger than {_MAX_BYTES // 2**20} MB, too large for an MCP configuration."
        )
    try:
        text = decode(content)
        # Editors allow comments and trailing commas. Line breaks stay, so that an error's line is right.
        text = _COMMENT.sub(lambda match: match[1] or "\n" * match[0].count("\n"), text)
        return json.loads(_TRAILING_COMMA.sub(lambda match: match[1] or "", text))
    except DecodingError as error:
        raise ValueError(f"{path} cannot be read: {error}. Save it as UTF-8.") from None
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not valid JSON: {error.msg}, on line {error.lineno}.") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply to be an MCP configuration.") from None


def _folded(mapping: dict[str, Any]) -> dict[str, Any]:
    return {re.sub(r"[-_ ]", "", key).lower(): value for key, value in mapping.items()}


def _server_entries(document: Any) -> Any:
    if not isinstance(document, dict):
        return None
    keys = _folded(document)
    return keys.get("mcpservers") or keys.get("servers") or _server_entries(keys.get("mcp"))


def _read_server(name: str, entry: Any) -> McpServerConfig | None:
    if not isinstance(entry, dict):
        raise ValueError('it must be an object with "command" or "url".')
    options = {_OTHER_SPELLINGS.get(key, key): value for key, value in _folded(entry).items()}
    if options.pop("disabled", False) is True or options.pop("enabled", True) is False:
        return None
    timeout = options.pop("timeout", None)
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise ValueError('"timeout" must be a number of seconds above 0.')
    if options.get("oauth") == {}:
        options["oauth"] = True
    if unknown := sorted(
        key for key, value in options.items() if key not in {*_KEYS, "description"} and value
    ):
        logger.warning("MCP server %r: hutch does not use the settings %s.", name, unknown)
    given = {key: _expand(value) for key, value in options.items() if key in _KEYS and value}
    return McpServerConfig.parse(given, name, timeout)


def _expand(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expand(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_expand(item) for item in value]
    if isinstance(value, str) and "${input:" in value:
        raise ValueError("${input:...} asks an editor for a value. Use an environment variable: ${NAME}.")
    return _VARIABLE.sub(_variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    name, default = match.groups()
    if name not in os.environ and default is None:
        raise ValueError(f"it uses the environment variable {name}, which is not set.")
    return os.environ.get(name) or default or ""
