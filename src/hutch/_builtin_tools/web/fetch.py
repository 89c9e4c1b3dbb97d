"""One HTTP exchange, bounded in size and time, that ends when the run is cancelled.

It uses httpx2's transport and not its client, which logs every URL with any key in it, reads the whole
body of a redirect, and would look names up again.
"""

from __future__ import annotations

import base64
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, aclosing, asynccontextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from hutch._builtin_tools.web.addresses import AddressRule
from hutch._builtin_tools.web.urls import proxy_for, web_url
from hutch._control.cancel import current_token
from hutch._control.threads import schedule, shared_loop, wait

if TYPE_CHECKING:
    from httpx2 import URL, Request, Response

MAX_REDIRECTS = 10
SECONDS_PER_ADDRESS = 4
"""How long to try one of a name's addresses while there is another to try."""

_HEADERS = {"User-Agent": "Mozilla/5.0 (compatible; hutch)", "Accept": "*/*", "Accept-Encoding": "gzip"}


class FetchError(ConnectionError):
    """The server could not be reached, or its reply could not be used."""


@dataclass(frozen=True)
class HttpReply:
    url: str = field(repr=False)
    status: int
    reason: str
    media_type: str
    charset: str | None
    body: bytes = field(repr=False)


@dataclass(frozen=True)
class Fetcher:
    rule: AddressRule
    timeout_seconds: float
    max_bytes: int
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    leaves_origin: bool = True
    """Whether a redirect may lead to another server. Not if the request holds a key."""

    def fetch(self, url: URL, json: Any = None) -> HttpReply:
        """GET `url`, or POST `json` to it."""
        current_token().check()
        return wait(schedule(self._in_time(url, json), shared_loop()))

    async def _in_time(self, url: URL, json: Any) -> HttpReply:
        import asyncio

        import httpx2

        try:
            async with asyncio.timeout(self.timeout_seconds):
                return await self._follow_redirects(url, json)
        except TimeoutError:
            problem = f"The request to {url.host} timed out after {self.timeout_seconds:g} seconds."
        except (httpx2.HTTPError, httpx2.InvalidURL) as error:
            problem = f"The request to {url.host} failed: {str(error) or type(error).__name__}"
        except ConnectionError as error:
            problem = str(error)
        raise FetchError(problem)  # Outside the handler, so that it holds no request with a key.

    async def _follow_redirects(self, url: URL, json: Any) -> HttpReply:
        import httpx2

        cookies = httpx2.Cookies()
        for _ in range(MAX_REDIRECTS + 1):
            request = httpx2.Request("GET" if json is None else "POST", url, json=json, headers=_HEADERS)
            request.headers.update({**_credentials(url), **self.headers})
            cookies.set_cookie_header(request)
            async with self._send(request) as response:
                if not response.has_redirect_location:
                    return await self._read(response)
                cookies.extract_cookies(response)
            url = self._redirected(url, response.headers["Location"])
        raise FetchError(f"{url.host} redirected more than {MAX_REDIRECTS} times.")

    def _redirected(self, url: URL, location: str) -> URL:
        try:
            target = web_url(str(url.join(location)))
        except ValueError as error:
            raise FetchError(f"{url.host} sent a redirect that cannot be followed. {error}") from None
        if not self.leaves_origin and (target.scheme, target.netloc) != (url.scheme, url.netloc):
            raise FetchError(f"{url.host} redirected to another server, which is not sent the key.")
        return target

    @asynccontextmanager
    async def _send(self, request: Request) -> AsyncIterator[Response]:
        """Send to a checked address. The name stays in the Host header and the certificate check."""
        import httpx2

        url, host = request.url, request.url.raw_host.decode("ascii")
        destinations = await self.rule.destinations(host)
        async with AsyncExitStack() as stack:
            transport = httpx2.AsyncHTTPTransport(proxy=proxy_for(url.scheme, host, url.port))
            await stack.enter_async_context(transport)
            for destination in destinations:
                is_last = destination == destinations[-1]
                pinned = httpx2.Request(
                    request.method,
                    url.copy_with(host=destination),
                    headers=request.headers,
                    stream=request.stream,
                    extensions={
                        "sni_hostname": host,
                        "timeout": {"connect": None if is_last else SECONDS_PER_ADDRESS},
                    },
                )
                try:
                    response = await transport.handle_async_request(pinned)
                    break
                except (httpx2.ConnectError, httpx2.ConnectTimeout, httpx2.ProxyError):
                    if is_last:
                        raise
            response.request = request
            yield await stack.enter_async_context(aclosing(response))

    async def _read(self, response: Response) -> HttpReply:
        body = bytearray()
        declared = response.headers.get("Content-Length", "")
        self._check_size(int(declared) if declared.isdecimal() else 0)
        async for chunk in response.aiter_bytes():  # Decompressed, a bounded piece at a time.
            body += chunk
            self._check_size(len(body))
        return HttpReply(
            url=str(response.url.copy_with(username=None, password=None)),
            status=response.status_code,
            reason=response.reason_phrase,
            media_type=response.headers.get("Content-Type", "")
            .partition(";")[0]
            .partition(",")[0]
            .strip()
            .lower(),
            charset=response.charset_encoding,
            body=bytes(body),
        )

    def _check_size(self, size: int) -> None:
        if size > self.max_bytes:
            raise FetchError(f"The reply is larger than the limit of {self.max_bytes:,} bytes (max_bytes).")


def _credentials(url: URL) -> dict[str, str]:
    return {"Authorization": basic_credentials(url)} if url.userinfo else {}


def basic_credentials(url: URL) -> str:
    return "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
