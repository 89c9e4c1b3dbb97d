"""The part of a `Browser` that lives on the shared loop: Chromium, and a session for each conversation."""

from __future__ import annotations

import asyncio
import base64
import re
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

from playwright.async_api import Error, Page
from playwright.async_api import TimeoutError as WaitedTooLong

from hutch._builtin_tools.browser import actions, snapshot
from hutch._builtin_tools.browser.chromium import BrowserError, Chromium
from hutch._builtin_tools.browser.session import BrowserSession

_WAITS_IN_AN_ACTION = 2
"""An action may wait for an element and then for a page. Some of Playwright's calls have no timeout."""
_EMPTY_FRAME_MILLISECONDS = 1_000
_CAUSE = re.compile(r"- ([^\n]*(?:intercepts pointer events|element is not \w+))")


class BrowserDriver:
    def __init__(self, chromium: Chromium, new_session: Callable[[], BrowserSession]) -> None:
        self._chromium = chromium
        self._new_session = new_session
        self._sessions: dict[object, BrowserSession] = {}

    async def act(self, key: object, name: str, *args: Any) -> str:
        if key not in self._sessions:
            self._sessions[key] = self._new_session()
        session = self._sessions[key]
        if name == "go_to":
            await self._chromium.running()  # However long that takes, it is not the page's doing.
        async with self._turn(session):
            result: str = await getattr(actions, name)(session, *args)
            return result

    async def look(self, key: object, length: int, with_screenshot: bool) -> tuple[str, bytes | None] | None:
        """The page in words and as a PNG, or None if this conversation has none open."""
        session = self._sessions.get(key)
        if session is None or not session.has_page:
            return None
        try:
            async with self._turn(session):
                page = session.page
                tree = snapshot.bounded(
                    await _accessibility_tree(page), length, await page.evaluate("innerHeight")
                )
                screenshot = await _screenshot(session) if with_screenshot else None
                if popups := len(session.popups):
                    session.note(f"Pop-up windows open behind this page: {popups}.")
                return "\n".join([await actions.whereabouts(page), *session.take_notes(), tree]), screenshot
        except BrowserError as error:
            return f"The page cannot be shown. {error}", None

    async def release(self, key: object) -> None:
        if session := self._sessions.pop(key, None):
            async with session.turn:
                await session.close()

    async def close(self) -> None:
        sessions, self._sessions = self._sessions, {}
        await asyncio.gather(*(session.close() for session in sessions.values()))
        await self._chromium.stop()

    @asynccontextmanager
    async def _turn(self, session: BrowserSession) -> AsyncIterator[None]:
        async with session.turn:
            try:
                async with asyncio.timeout(_WAITS_IN_AN_ACTION * session.timeout_seconds):
                    yield
            except (TimeoutError, WaitedTooLong) as error:
                if not await session.recover():
                    raise BrowserError("The page stopped responding, and was closed.") from None
                raise BrowserError(_brief(str(error)) or "The page took too long.") from None
            except Error as error:
                raise BrowserError(_brief(error.message)) from None


async def _accessibility_tree(page: Page) -> str:
    # Playwright spends its whole timeout on a frame that has not loaded, a lazy one say, and then skips it.
    if not all(frame.url for frame in page.frames):
        with suppress(WaitedTooLong):
            return await page.aria_snapshot(mode="ai", boxes=True, timeout=_EMPTY_FRAME_MILLISECONDS)
    return await page.aria_snapshot(mode="ai", boxes=True)


async def _screenshot(session: BrowserSession) -> bytes:
    """Playwright's own method fails while any font is still loading."""
    return base64.b64decode((await session.devtools.send("Page.captureScreenshot"))["data"])


def _brief(message: str) -> str:
    """Playwright's message without its long call log, except for the last thing that stood in the way."""
    headline = re.sub(r"^\w+\.\w+: (Error: )?", "", message.partition("\n")[0])
    causes = _CAUSE.findall(message)
    if not causes:
        return headline[:500]
    advice = " Try close_popups()." if "intercepts" in causes[-1] else ""
    return f"{headline} {causes[-1][:500]}.{advice}"
