"""Signing in to a server with OAuth. The SDK speaks the protocol; here are the browser and the token file."""

from __future__ import annotations

import asyncio
import hashlib
import os
import socket
import sys
import tempfile
import threading
import webbrowser
from collections.abc import AsyncGenerator
from contextlib import aclosing, closing, suppress
from pathlib import Path
from urllib.parse import parse_qsl, urlsplit

import httpx2
import platformdirs
from mcp.client.auth import OAuthClientProvider
from mcp.shared.auth import (
    AuthorizationCodeResult,
    OAuthClientInformationFull,
    OAuthClientMetadata,
    OAuthToken,
)
from pydantic import AnyUrl, BaseModel, ValidationError

from hutch._tools.mcp.oauth_settings import SIGN_IN_SECONDS, OAuthSettings
from hutch._values.text import printable

_PAGE = b"HTTP/1.1 %s\r\nContent-Type: text/plain\r\nConnection: close\r\n\r\n%s"


def provider_for(url: str, label: str, settings: OAuthSettings) -> OAuthClientProvider:
    tokens = _TokenFile(url, settings)
    sign_in = _BrowserSignIn(
        label, settings.callback_port or tokens.registered_port or _free_port(), tokens.path
    )
    metadata = OAuthClientMetadata(
        client_name="hutch", redirect_uris=[AnyUrl(sign_in.redirect_uri)], token_endpoint_auth_method="none"
    )

    async def chosen_scopes(offered: list[str]) -> list[str]:
        return settings.scope.split()

    select = chosen_scopes if settings.scope else None
    return _ConcurrentProvider(url, metadata, tokens, sign_in.ask, sign_in.answer, select_scopes=select)


class _ConcurrentProvider(OAuthClientProvider):
    """The SDK's flow holds a lock until the answer comes, so a request enters it only if it needs a token."""

    async def async_auth_flow(
        self, request: httpx2.Request
    ) -> AsyncGenerator[httpx2.Request, httpx2.Response]:
        if (tokens := self.context.current_tokens) and self.context.is_token_valid():
            request.headers["Authorization"] = f"Bearer {tokens.access_token}"
            response = yield request
            challenge = response.headers.get("WWW-Authenticate", "") if response.status_code == 403 else ""
            if response.status_code != 401 and "insufficient_scope" not in challenge:
                return
        async with aclosing(super().async_auth_flow(request)) as flow:
            with suppress(StopAsyncIteration):
                outgoing = await anext(flow)
                while True:
                    outgoing = await flow.asend((yield outgoing))


class _Saved(BaseModel):
    version: int = 1
    client: OAuthClientInformationFull | None = None
    tokens: OAuthToken | None = None


class _TokenFile:
    """The SDK's `TokenStorage`: a file for each server and its settings, which only the user can read."""

    def __init__(self, url: str, settings: OAuthSettings) -> None:
        self._settings = settings
        key = repr((url, settings.client_id, settings.scope, settings.callback_port))
        name = f"{urlsplit(url).hostname}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"
        self.path = (
            platformdirs.user_data_path("hutch", appauthor=False) / "mcp-tokens" / name.replace(":", "_")
        )

    @property
    def registered_port(self) -> int | None:
        """A registration holds only for the address that it named."""
        client = self._read().client
        return client.redirect_uris[0].port if client and client.redirect_uris else None

    async def get_tokens(self) -> OAuthToken | None:
        return self._read().tokens

    async def set_tokens(self, tokens: OAuthToken) -> None:
        self._write(_Saved(client=self._read().client, tokens=tokens))

    async def get_client_info(self) -> OAuthClientInformationFull | None:
        if not self._settings.client_id:
            return self._read().client
        return OAuthClientInformationFull(
            client_id=self._settings.client_id,
            client_secret=self._settings.client_secret or None,
            token_endpoint_auth_method="client_secret_basic" if self._settings.client_secret else "none",
        )

    async def set_client_info(self, client_info: OAuthClientInformationFull) -> None:
        self._write(_Saved(client=client_info))

    def _read(self) -> _Saved:
        try:
            return self._noted(_Saved.model_validate_json(self.path.read_bytes()))
        except (FileNotFoundError, ValidationError):  # Signing in makes it anew.
            return _Saved()

    def _write(self, saved: _Saved) -> None:
        self.path.parent.mkdir(0o700, parents=True, exist_ok=True)
        descriptor, draft = tempfile.mkstemp(dir=self.path.parent)  # Its mode is 600.
        with open(descriptor, "w", encoding="utf-8") as file:
            file.write(self._noted(saved).model_dump_json(exclude_none=True))
        os.replace(draft, self.path)

    def _noted(self, saved: _Saved) -> _Saved:
        """Have its secrets hidden in whatever the server says."""
        tokens = (saved.tokens.access_token, saved.tokens.refresh_token) if saved.tokens else ()
        secret = saved.client.client_secret if saved.client else None
        self._settings.secrets.update(filter(None, (*tokens, secret)))
        return saved


class _BrowserSignIn:
    """Sends the user to the sign-in page, and listens on loopback for the browser to come back."""

    def __init__(self, label: str, port: int, token_file: Path) -> None:
        self._label, self._port, self._token_file = label, port, token_file
        self.redirect_uri = f"http://127.0.0.1:{port}/callback"
        self._page = ""

    async def ask(self, page: str) -> None:
        self._page = page  # It is opened only once something listens.

    async def answer(self) -> AuthorizationCodeResult:
        try:
            reply = await asyncio.wait_for(self._reply(), SIGN_IN_SECONDS)
        except TimeoutError:
            raise PermissionError(
                f"nobody signed in within {SIGN_IN_SECONDS:g} seconds. If the page did not know the client, "
                f"delete {self._token_file}"
            ) from None
        if "code" not in reply:
            reason = reply.get("error_description") or reply.get("error")
            raise PermissionError(f"the sign-in was refused: {reason}")
        return AuthorizationCodeResult(code=reply["code"], state=reply["state"], iss=reply.get("iss"))

    async def _reply(self) -> dict[str, str]:
        state = _query(self._page.rpartition("#")[2])["state"]
        replies: asyncio.Queue[dict[str, str]] = asyncio.Queue()

        async def receive(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            with closing(writer), suppress(OSError, EOFError, IndexError, asyncio.LimitOverrunError):
                reply = _query((await reader.readuntil(b"\r\n\r\n")).split()[1].decode("latin-1"))
                if reply.get("state") == state:
                    writer.write(_PAGE % (b"200 OK", b"hutch has your answer. You can close this page."))
                    replies.put_nowait(reply)
                else:  # Such as a request for an icon, or a page left from an earlier try.
                    writer.write(_PAGE % (b"404 Not Found", b"This is not the sign-in that hutch waits for."))

        try:
            listener = await asyncio.start_server(receive, "127.0.0.1", self._port)
        except OSError:
            raise PermissionError(
                f"signing in needs port {self._port}, which is in use. Free it, or set another as "
                "'callbackPort' under 'oauth'"
            ) from None
        with closing(listener):
            print(printable(f"To sign in to {self._label}, open: {self._page}"), file=sys.stderr, flush=True)
            threading.Thread(target=webbrowser.open, args=(self._page,), daemon=True).start()  # It may block.
            return await replies.get()


def _query(url: str) -> dict[str, str]:
    return dict(parse_qsl(url.partition("?")[2]))


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
