"""Open connections, kept for the next model call. They are used on the models' loop only."""

from __future__ import annotations

import contextvars
import functools
import time
from collections import deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

_KEEP_SECONDS = 30


class HttpClientPool:
    """Lends each request a client of its own.

    One shared client would poll all its idle connections at every request, which with hundreds of runs
    costs more than the requests do.
    """

    def __init__(self) -> None:
        import httpx2

        self._tls = httpx2.create_ssl_context()
        self._idle: deque[tuple[float, Any]] = deque()
        self._sweep: object | None = None
        """The timer, and then the task, that closes those which have been idle for too long."""

    @asynccontextmanager
    async def borrowed(self) -> AsyncIterator[Any]:
        client = self._idle.pop()[1] if self._idle else self._new()
        try:
            yield client
        finally:
            self._idle.append((time.monotonic() + _KEEP_SECONDS, client))
            if self._sweep is None:
                self._plan_sweep()

    def _plan_sweep(self) -> None:
        import asyncio

        def start() -> None:
            self._sweep = asyncio.create_task(self._close_expired())

        # A timer, since a sleeping task complains at exit; an empty context, so that it keeps no run alive.
        delay = self._idle[0][0] - time.monotonic()
        self._sweep = asyncio.get_running_loop().call_later(delay, start, context=contextvars.Context())

    async def _close_expired(self) -> None:
        while self._idle and self._idle[0][0] <= time.monotonic():
            with suppress(Exception):
                await self._idle.popleft()[1].aclose()
        self._sweep = None
        if self._idle:
            self._plan_sweep()

    def _new(self) -> Any:
        from http.cookiejar import CookieJar, DefaultCookiePolicy

        import httpx2

        return httpx2.AsyncClient(
            verify=self._tls,
            limits=httpx2.Limits(keepalive_expiry=_KEEP_SECONDS),
            cookies=CookieJar(DefaultCookiePolicy(allowed_domains=[])),  # Models with other keys borrow it.
        )


@functools.cache
def clients_of(_process: int) -> HttpClientPool:
    return HttpClientPool()
