"""Where an MCP server is, and how to reach it."""

from __future__ import annotations

import datetime
import itertools
import os
import re
import shutil
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import IO, Any
from urllib.parse import urlsplit

from hutch._tools.mcp.oauth_settings import SIGN_IN_SECONDS, OAuthSettings
from hutch._values.secrets import HIDDEN, redact, secrets_of

_TRANSPORTS = {"stdio": "stdio", "sse": "sse", "http": "streamable-http", "streamablehttp": "streamable-http"}
_OPTIONS = {
    "stdio": {"command", "args", "env", "cwd", "encoding", "encoding_error_handler"},
    "sse": {"url", "headers", "auth", "oauth", "timeout", "sse_read_timeout"},
    "streamable-http": {
        "url",
        "headers",
        "auth",
        "oauth",
        "timeout",
        "sse_read_timeout",
        "terminate_on_close",
    },
}
_MAX_EVENT_BYTES = 64 * 2**20  # The SDK's 1 MB is less than a screenshot.
_LOST_SESSION = re.compile(rb"valid session|session not found|server not initialized", re.I)


@dataclass(frozen=True)
class McpServerConfig:
    """`name` is the server's key in a configuration file; `timeout` its own limit for a call."""

    transport: str
    options: dict[str, Any] = field(repr=False)
    name: str = ""
    timeout: float | None = None

    @classmethod
    def parse(cls, parameters: Any, name: str = "", timeout: float | None = None) -> McpServerConfig:
        """From `StdioServerParameters`, a dict with `command` or `url`, or a URL."""
        if isinstance(parameters, McpServerConfig):
            return parameters
        if isinstance(parameters, str):
            parameters = {"url": parameters}
        elif hasattr(parameters, "model_dump"):
            parameters = parameters.model_dump(exclude_unset=True)
        if not isinstance(parameters, Mapping):
            raise TypeError(
                "An MCP server is given as StdioServerParameters, or a dict with 'command' or 'url', "
                f"not {type(parameters).__name__}."
            )
        options = {key: value for key, value in parameters.items() if value is not None}
        transport = _transport_of(options.pop("transport", None), options)
        if unknown := sorted(options.keys() - _OPTIONS[transport]):
            raise ValueError(
                f"An MCP server over {transport} takes {sorted(_OPTIONS[transport])}, not {unknown}."
            )
        _check_options(transport, options)
        return cls(transport, options, name, timeout)

    @property
    def label(self) -> str:
        """What messages call the server. Arguments, paths and queries are left out, as they may hold keys."""
        if self.name or self.transport == "stdio":
            return f"MCP server '{self.name or os.path.basename(self.options['command'])}'"
        return f"MCP server at {urlsplit(self.options['url']).netloc.rpartition('@')[2]}"

    @property
    def sign_in_seconds(self) -> float:
        """How much longer connecting may take, since it may wait for a person."""
        return SIGN_IN_SECONDS if "oauth" in self.options else 0

    def redact(self, text: str) -> str:
        """`text` without the keys that the server was given."""
        url = self.options.get("url", "")
        arguments = self.options.get("args", [])
        named = [
            *self.options.get("env", {}).items(),
            *self.options.get("headers", {}).items(),
            ("url", url),
            *itertools.pairwise(arguments),
            *(argument.partition("=")[::2] for argument in arguments),
        ]
        text = text.replace(url, HIDDEN) if url else text
        tokens = tuple(self.options["oauth"].secrets) if "oauth" in self.options else ()
        return redact(text, [*tokens, *(key for name, value in named for key in secrets_of(name, value))])

    @asynccontextmanager
    async def streams(self, stderr: IO[str]) -> AsyncIterator[Any]:
        import httpx2
        from mcp.client.sse import sse_client
        from mcp.client.stdio import StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        options = self.options
        if self.transport == "stdio":
            async with stdio_client(StdioServerParameters(**options), stderr) as streams:  # type: ignore[arg-type]
                yield streams
            return
        url, headers, auth = options["url"], options.get("headers"), options.get("auth")
        if "oauth" in options:
            from hutch._tools.mcp.oauth import provider_for

            auth = provider_for(url, self.label, options["oauth"])
        # A quiet stream is no fault: each call has a limit of its own.
        connect, read = _seconds(options.get("timeout", 30)), _seconds(options.get("sse_read_timeout"))
        if self.transport == "sse":
            async with sse_client(
                url, headers, connect, read, auth=auth, max_sse_event_size=_MAX_EVENT_BYTES
            ) as streams:
                yield streams
            return
        async with (
            httpx2.AsyncClient(
                headers=headers,
                auth=auth,
                timeout=httpx2.Timeout(connect, read=read),
                limits=httpx2.Limits(max_connections=None),
                event_hooks={
                    "response": [_notice_lost_session] if auth else [_notice_lost_session, _check_access]
                },
            ) as http,
            streamable_http_client(
                url,
                http_client=http,
                terminate_on_close=options.get("terminate_on_close", True),
                max_sse_event_size=_MAX_EVENT_BYTES,
            ) as streams,
        ):
            yield streams


async def _notice_lost_session(response: Any) -> None:
    # After a restart, servers built on the TypeScript SDK answer 400 where the protocol says 404.
    is_refused = response.status_code == 400 and "mcp-session-id" in response.request.headers
    if is_refused and _LOST_SESSION.search(await response.aread()):
        response.status_code = 404


async def _check_access(response: Any) -> None:
    # The SDK reports this as an unspecified error of the server.
    if response.status_code == 401:
        raise PermissionError(
            "it answered 401 Unauthorized: check the key in its 'headers', or set 'oauth' to true to sign in"
        )


def _seconds(value: Any) -> Any:
    return value.total_seconds() if isinstance(value, datetime.timedelta) else value


def _transport_of(given: Any, options: Mapping[str, Any]) -> str:
    if given is None:
        if "command" in options:
            return "stdio"
        is_sse = urlsplit(str(options.get("url", ""))).path.rstrip("/").endswith("/sse")
        return "sse" if is_sse else "streamable-http"
    try:
        return _TRANSPORTS[str(given).lower().replace("-", "").replace("_", "")]
    except KeyError:
        raise ValueError(
            f"Unsupported transport {given!r}. Use 'stdio', 'streamable-http' or 'sse'."
        ) from None


def _check_options(transport: str, options: dict[str, Any]) -> None:
    if transport == "stdio":
        if not isinstance(options.get("command"), str | os.PathLike) or not options["command"]:
            raise ValueError("An MCP server over stdio needs a 'command': the program to start.")
        if not isinstance(options.get("args", []), list | tuple):
            raise ValueError("An MCP server's 'args' must be a list, with one item for each argument.")
        if _is_command_line(os.fspath(options["command"])):
            raise ValueError("An MCP server's 'command' is the program alone. Put its arguments in 'args'.")
        options.update(command=os.fspath(options["command"]), args=list(map(str, options.get("args", ()))))
    elif not str(options.get("url")).lower().startswith(("http://", "https://")):
        raise ValueError("An MCP server needs a 'command', or a 'url' that starts with http:// or https://.")
    if (oauth := options.pop("oauth", False)) is not False:
        if "auth" in options:
            raise ValueError("An MCP server takes 'auth' or 'oauth', not both.")
        options["oauth"] = OAuthSettings.parse(oauth, options["url"])
    for key in options.keys() & {"env", "headers"}:
        if not isinstance(options[key], Mapping):
            raise ValueError(f"An MCP server's '{key}' must map names to values.")
        options[key] = {name: _as_text(value) for name, value in options[key].items()}


def _is_command_line(command: str) -> bool:
    return " " in command and not shutil.which(command) and bool(shutil.which(command.partition(" ")[0]))


def _as_text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
