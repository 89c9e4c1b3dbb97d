"""One conversation's share of the browser: its cookies, its tabs and its gateway."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

from playwright.async_api import (
    BrowserContext,
    CDPSession,
    Dialog,
    Download,
    Error,
    Frame,
    Page,
    Request,
    Response,
)
from playwright.async_api import TimeoutError as WaitedTooLong

from hutch._builtin_tools.browser.chromium import BrowserError, Chromium
from hutch._builtin_tools.browser.gateway import Gateway
from hutch._builtin_tools.web.addresses import AddressRule, RefusedAddressError

_MAX_TABS = 10
_MAX_NOTES = 10
_NOTE_LENGTH = 400
_QUIET_SECONDS = 0.15
_SETTLE_SECONDS = 2
_ANSWER_SECONDS = 5
_TICK_SECONDS = 0.02


class BrowserSession:
    """Lives on the shared loop. `turn` lets one action run at a time."""

    def __init__(
        self, chromium: Chromium, rule: AddressRule, options: Mapping[str, Any], timeout_seconds: float
    ) -> None:
        self.turn = asyncio.Lock()
        self.timeout_seconds = timeout_seconds
        self.tabs: list[Page] = []
        """The tabs that the agent went to, in order. Any other page of the context is a pop-up."""
        self.failed_load: tuple[str, str] | None = None
        """The URL that the current action failed to load, and Chromium's reason."""
        self._chromium = chromium
        self._options = options
        self._gateway = Gateway(rule, self._on_connection_failure)
        self._proxy: str | None = None
        self._context: BrowserContext | None = None
        self._devtools: dict[Page, CDPSession] = {}
        self._failures: dict[str, OSError] = {}
        self._notes: dict[str, None] = {}
        self._loading: set[Request] = set()
        self._navigation: Request | None = None
        """The request for a page that is not yet shown, be it only Chromium's error page."""
        self._last_activity = 0.0
        self._accepts_dialogs = False
        self._follows_new_tabs = False
        self._awaits_tab = False

    @property
    def has_page(self) -> bool:
        self.tabs = [tab for tab in self.tabs if not tab.is_closed()]
        return bool(self.tabs)

    @property
    def page(self) -> Page:
        if not self.has_page:
            raise BrowserError("No page is open. Call go_to(url) first.")
        return self.tabs[-1]

    @property
    def devtools(self) -> CDPSession:
        return self._devtools[self.page]

    @property
    def popups(self) -> list[Page]:
        return [page for page in self.page.context.pages if page not in self.tabs]

    async def open_tab(self) -> None:
        browser = await self._chromium.running()
        if self._context is None or self._context.browser is not browser:
            self._proxy = self._proxy or await self._gateway.start()
            options = {"accept_downloads": False, **self._options}
            # Without that bypass rule, Chromium would reach loopback and link-local addresses directly.
            self._context = await browser.new_context(
                proxy={"server": self._proxy, "bypass": "<-loopback>"}, **options
            )
            self._watch_context(self._context)
        await self._adopt(await self._context.new_page())

    async def close(self) -> None:
        if self._proxy:
            self._gateway.close()
        if self._context:
            with suppress(Error):
                await self._context.close()

    @asynccontextmanager
    async def acting(self, *, opens_tabs: bool = False, accept_dialog: bool = False) -> AsyncIterator[None]:
        """Wait for the effects of what the block does. Raise if a page that it led to did not load."""
        self.failed_load = self._navigation = None
        self._failures.clear()
        self._loading.clear()
        self._follows_new_tabs, self._accepts_dialogs = opens_tabs, accept_dialog
        before = set(self.popups)
        try:
            yield
            await self._settle()
            if opens_tabs and (opened := [page for page in self.popups if page not in before]):
                await self._adopt(opened[-1])
                self.note("It opened in a new tab. go_back() returns to the earlier one.")
                await self._settle()
        except WaitedTooLong:
            raise
        except Error:
            await self._settle()  # Chromium's error page is on its way, and would cut off the next action.
            if self.failed_load is None:
                raise
        finally:
            self._follows_new_tabs = self._accepts_dialogs = self._awaits_tab = False
        if self.failed_load:
            raise self._load_error(*self.failed_load)

    async def recover(self) -> bool:
        """After a timeout, stop the page loading. If it still does not answer, close it and say False."""
        if not self.has_page:
            return True
        page = self.page
        try:
            async with asyncio.timeout(min(self.timeout_seconds, _ANSWER_SECONDS)):
                with suppress(Error):
                    await self.devtools.send("Page.stopLoading")
                    await page.evaluate("1")
        except TimeoutError:
            with suppress(Error):
                await page.close()
            return False
        return True

    def note(self, text: str) -> None:
        if len(self._notes) < _MAX_NOTES:
            self._notes[text[:_NOTE_LENGTH]] = None

    def take_notes(self) -> list[str]:
        notes, self._notes = list(self._notes), {}
        return notes

    async def _settle(self) -> None:
        """Wait until the network has been quiet for a moment, but not long for a page that never is."""
        started = arrived = self._last_activity = time.monotonic()
        while self.has_page and (now := time.monotonic()) - started < self.timeout_seconds:
            if self._is_navigating(now) or self._awaits_tab:
                arrived = now
            elif now - arrived > _SETTLE_SECONDS or self._is_quiet(now):
                return
            await asyncio.sleep(_TICK_SECONDS)

    def _is_navigating(self, now: float) -> bool:
        # News of a request may come after that of its page, so the wait for an error page has an end.
        gave_up = self.failed_load and now - self._last_activity > _SETTLE_SECONDS
        return self._navigation is not None and not gave_up

    def _is_quiet(self, now: float) -> bool:
        return not self._loading and now - self._last_activity > _QUIET_SECONDS

    async def _adopt(self, page: Page) -> None:
        devtools = await page.context.new_cdp_session(page)
        self._devtools = {tab: self._devtools[tab] for tab in self.tabs} | {page: devtools}
        self.tabs.append(page)
        page.on("framenavigated", self._on_navigated)
        # Playwright announces a new tab only once it has begun to load. This event comes with the click.
        devtools.on("Page.windowOpen", self._on_window_open)
        await devtools.send("Page.enable")

    def _watch_context(self, context: BrowserContext) -> None:
        context.set_default_timeout(self.timeout_seconds * 1000)
        context.on("page", self._on_page)
        context.on("dialog", self._on_dialog)
        context.on("request", self._on_request)
        context.on("response", self._on_response)
        context.on("requestfinished", self._on_request_end)
        context.on("requestfailed", self._on_request_end)

    async def _on_page(self, page: Page) -> None:
        self._awaits_tab = False
        page.on("crash", self._on_crash)
        page.on("download", self._on_download)
        if len(pages := page.context.pages) > _MAX_TABS:
            spare = [other for other in pages if other not in self.tabs and other is not page]
            with suppress(Error):
                await (spare or pages)[0].close()

    def _on_window_open(self, event: dict[str, Any]) -> None:
        self._awaits_tab = self._follows_new_tabs

    async def _on_crash(self, page: Page) -> None:
        with suppress(Error):
            await page.close()

    def _on_download(self, download: Download) -> None:
        self._awaits_tab = False
        self.note(f"{download.url} is a file to download, which the browser does not show.")

    async def _on_dialog(self, dialog: Dialog) -> None:
        is_question = dialog.type in ("confirm", "prompt")
        accepts = self._accepts_dialogs or not is_question
        if not is_question:
            self.note(f"The page said: {dialog.message!r}")
        else:
            outcome = "Accepted." if accepts else "Declined. To agree, click with accept_dialog=True."
            self.note(f"The page asked: {dialog.message[:250]!r} {outcome}")
        with suppress(Error):
            await (dialog.accept(dialog.default_value) if accepts else dialog.dismiss())

    def _on_request(self, request: Request) -> None:
        self._loading.add(request)
        if self._loads_the_page(request):
            self._navigation = request

    def _on_navigated(self, frame: Frame) -> None:
        if self.has_page and frame is self.page.main_frame:
            self._navigation = None

    def _on_response(self, response: Response) -> None:
        if response.status >= 400 and self._loads_the_page(response.request):
            self.note(f"The server answered {response.status} {response.status_text}.")

    def _on_request_end(self, request: Request) -> None:
        self._loading.discard(request)
        self._last_activity = time.monotonic()
        # A load is "aborted" when another replaces it, and when it turns out to be a download.
        if request.failure and "ERR_ABORTED" not in request.failure and self._loads_the_page(request):
            self.failed_load = request.url, request.failure
        elif request is self._navigation:
            self._navigation = None

    def _loads_the_page(self, request: Request) -> bool:
        with suppress(Error):  # The first request of a new tab has no frame yet.
            return request.is_navigation_request() and self.has_page and request.frame is self.page.main_frame
        return False

    def _on_connection_failure(self, host: str, error: OSError) -> None:
        self._failures[host] = error
        if isinstance(error, RefusedAddressError):
            self.note(str(error))

    def _load_error(self, url: str, reason: str) -> Exception:
        """All that Chromium knows is that its proxy failed. The gateway knows why."""
        failure = self._failures.get(urlsplit(url).hostname or "")
        if isinstance(failure, RefusedAddressError):
            self._notes.pop(str(failure)[:_NOTE_LENGTH], None)
            return RefusedAddressError(str(failure))
        return BrowserError(f"{url} did not load: {failure or reason}")
